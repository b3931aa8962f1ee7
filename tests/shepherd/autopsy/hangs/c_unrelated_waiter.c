#include <pthread.h>
#include <semaphore.h>
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t finished = PTHREAD_COND_INITIALIZER;
static sem_t reload, start;
static void announce(void) { pthread_cond_signal(&finished); }
static void *reread_settings(void *unused) {
    for (;;) sem_wait(&reload); // INNOCENT
}
static void *solve(void *unused) {
    sem_wait(&start); // CAUSE
    announce();
    return 0;
}
int main(void) {
    pthread_t thread;
    sem_init(&reload, 0, 0), sem_init(&start, 0, 0);
    pthread_create(&thread, 0, reread_settings, 0), pthread_create(&thread, 0, solve, 0);
    pthread_mutex_lock(&lock);
    pthread_cond_wait(&finished, &lock); // CAUSE
}
// NAMES: solve | condition variable
