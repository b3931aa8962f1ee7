// FLAGS: -O2
#include <atomic>
#include <thread>
struct Device {
    std::atomic<bool> ready{false};
    void wait_ready() { while (!ready.load()) {} } // CAUSE
};
int main() {
    Device device;
    std::thread poller([&] { device.wait_ready(); });
    poller.join(); // ALSO
}
// NAMES: spinning | Device::wait_ready
