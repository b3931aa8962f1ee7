#include <sys/wait.h>
#include <unistd.h>
static void drain(int fd) {
    char byte;
    while (read(fd, &byte, 1) > 0) {} // CAUSE
}
int main(void) {
    int ends[2];
    pipe(ends);
    if (!fork()) { drain(ends[0]); return 0; }
    write(ends[1], "data", 4);
    close(ends[1]);
    wait(0);
}
// NAMES: drain | pipe
