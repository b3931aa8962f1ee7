// FLAGS: -O2
#include <condition_variable>
#include <functional>
#include <iostream>
#include <memory>
#include <mutex>
#include <thread>
#include <unistd.h>
struct Listener { virtual void on_data() = 0; virtual ~Listener() = default; };
struct Session : Listener {
    char buffer[8192]; std::mutex m; std::condition_variable cv; bool ready = false;
    void on_data() override { std::lock_guard<std::mutex> l(m); ready = true; cv.notify_all(); }
    void await() { std::unique_lock<std::mutex> l(m); cv.wait(l, [&] { return ready; }); } // ALSO
};
struct Reader {
    std::function<void()> callback;
    __attribute__((noinline)) void run() {
        char c;
        while (read(0, &c, 1) > 0) callback(); // CAUSE
    }
};
int main() {
    auto session = std::make_shared<Session>();
    auto reader = std::make_unique<Reader>();
    reader->callback = [l = std::shared_ptr<Listener>(session)] { l->on_data(); };
    std::thread t([&] { reader->run(); });
    session->await();
    t.join();
}
// NAMES: standard input
