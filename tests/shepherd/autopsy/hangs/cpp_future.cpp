// FLAGS: -O2
#include <condition_variable>
#include <future>
#include <thread>
#include <unistd.h>
std::mutex mutex; std::condition_variable more; int ends[2];
void write_log() { std::unique_lock<std::mutex> lock(mutex); for (;;) more.wait(lock); }
void sample() { for (;;) std::this_thread::sleep_for(std::chrono::seconds(2)); }
void load(std::promise<int> *size) {
    char byte;
    size->set_value(read(ends[0], &byte, 1)); // CAUSE
}
int main() {
    std::promise<int> size;
    if (pipe(ends)) return 1;
    std::thread logger(write_log), sampler(sample), loader(load, &size);
    return size.get_future().get(); // ALSO
}
// NAMES: future | pipe
