#include <pthread.h>
#include <stdlib.h>
#include <unistd.h>
static pthread_mutex_t journal = PTHREAD_MUTEX_INITIALIZER;
static int commands[2];
static void *writer(void *unused) {
    char byte;
    pthread_mutex_lock(&journal);
    read(commands[0], &byte, 1); // CAUSE
    return unused;
}
static void flush_journal(void) {
    pthread_mutex_lock(&journal); // ALSO
}
int main(void) {
    pthread_t thread;
    pipe(commands);
    atexit(flush_journal);
    pthread_create(&thread, 0, writer, 0);
    usleep(300000);
}
// NAMES: writer | flush_journal | mutex | pipe
