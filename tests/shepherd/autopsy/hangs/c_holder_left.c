#include <pthread.h>
static pthread_mutex_t cache = PTHREAD_MUTEX_INITIALIZER;
static void *fill(void *unused) {
    pthread_mutex_lock(&cache);
    return unused;
}
int main(void) {
    pthread_t helper;
    pthread_create(&helper, 0, fill, 0);
    pthread_join(helper, 0);
    pthread_mutex_lock(&cache); // CAUSE
}
// NAMES: mutex whose holder | has ended
