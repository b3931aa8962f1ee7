#include <condition_variable>
#include <thread>
#include <vector>
class Pool {
    std::mutex mutex;
    std::condition_variable changed;
    std::vector<std::thread> workers;
    void work() {
        std::unique_lock<std::mutex> lock(mutex);
        changed.wait(lock, [] { return false; }); // CAUSE
    }
public:
    Pool() { for (int at = 0; at < 4; at++) workers.emplace_back(&Pool::work, this); }
    ~Pool() { for (auto &each : workers) each.join(); } // ALSO
};
static Pool pool;
int main() {}
// NAMES: condition variable | Pool::~Pool
