#include <thread>
extern "C" void run_in_thread(void (*callback)()) {
    std::thread(callback).join();
}
