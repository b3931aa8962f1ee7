#include <pthread.h>
static pthread_mutex_t accounts = PTHREAD_MUTEX_INITIALIZER, journal = PTHREAD_MUTEX_INITIALIZER;
static pthread_barrier_t both;
static void *deposit(void *unused) {
    pthread_mutex_lock(&accounts);
    pthread_barrier_wait(&both);
    pthread_mutex_lock(&journal); // CAUSE
    return unused;
}
static void *audit(void *unused) {
    pthread_mutex_lock(&journal);
    pthread_barrier_wait(&both);
    pthread_mutex_lock(&accounts); // CAUSE
    return unused;
}
int main(void) {
    pthread_t first, second;
    pthread_barrier_init(&both, 0, 2);
    pthread_create(&first, 0, deposit, 0);
    pthread_create(&second, 0, audit, 0);
    pthread_join(first, 0);
}
// NAMES: deadlock | mutex held by
