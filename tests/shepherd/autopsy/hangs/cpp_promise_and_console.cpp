#include <future>
#include <iostream>
#include <map>
#include <string>
#include <thread>
std::map<int, std::promise<int>> pending;
void console() {
    std::string line;
    while (std::getline(std::cin, line)) std::cout << "unknown command\n"; // INNOCENT
}
void serve(int id) { if (id != 7) pending[id].set_value(1); }
int main() {
    std::thread(console).detach();
    auto reply = pending[7].get_future();
    std::thread(serve, 7).join();
    return reply.get(); // CAUSE
}
// NAMES: future
