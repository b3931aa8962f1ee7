#include <mutex>
#include <thread>
#include <unistd.h>
#include <atomic>
struct Engine {
  std::mutex m; std::thread worker; std::atomic<bool> stop{false};
  Engine() { worker = std::thread([this] { while (!stop) usleep(10000); std::lock_guard<std::mutex> g(m); }); }
  ~Engine() { std::lock_guard<std::mutex> g(m); stop = true; worker.join(); }
} engine;
