#include <fcntl.h>
#include <sys/wait.h>
#include <unistd.h>
int main(void) {
    int ledger = open("ledger", O_RDWR | O_CREAT, 0600);
    lockf(ledger, F_LOCK, 0);
    if (fork() == 0)
        return lockf(ledger, F_LOCK, 0); // CAUSE
    wait(0); // CAUSE
}
// NAMES: lock on | ledger, held by process
