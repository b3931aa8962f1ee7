#include <unistd.h>
int main(void) {
    int requests[2], replies[2];
    char byte;
    pipe(requests), pipe(replies);
    if (fork() == 0)
        return read(requests[0], &byte, 1); // CAUSE
    return read(replies[0], &byte, 1); // CAUSE
}
// NAMES: deadlock | read from a pipe
