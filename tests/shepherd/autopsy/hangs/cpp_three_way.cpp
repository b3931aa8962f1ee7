// FLAGS: -O2 -std=c++20
#include <latch>
#include <mutex>
#include <thread>
#include <vector>
namespace table {
std::mutex forks[3];
std::latch seated(3);
template <int Seats> void dine(int seat) {
    std::unique_lock left(forks[seat]);
    seated.arrive_and_wait();
    std::scoped_lock right(forks[(seat + 1) % Seats]); // CAUSE
}
}
int main() {
    std::vector<std::jthread> guests;
    for (int seat = 0; seat < 3; seat++) guests.emplace_back(table::dine<3>, seat);
}
// NAMES: deadlock | mutex held by
