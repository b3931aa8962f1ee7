#include <pthread.h>
#include <unistd.h>
static void *serve(void *unused) {
    pause(); // CAUSE
    return unused;
}
int main(void) {
    pthread_t server;
    pthread_create(&server, 0, serve, 0);
    pthread_exit(0);
}
// NAMES: main thread | waiting for a signal
