#include <pthread.h>
#include <semaphore.h>
static sem_t work;
static void *serve(void *unused) {
    for (;;) sem_wait(&work); // INNOCENT
}
int main(void) {
    pthread_t pool[3];
    sem_init(&work, 0, 0);
    for (int n = 0; n < 3; n++) pthread_create(&pool[n], 0, serve, 0);
    for (volatile float t = 1e8; t < 2e8; t += 1); // CAUSE
}
// NAMES: spinning
