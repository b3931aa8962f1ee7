#include <pthread.h>
static pthread_rwlock_t table = PTHREAD_RWLOCK_INITIALIZER;
static void *look_up(void *unused) {
    pthread_rwlock_rdlock(&table); // CAUSE
    return unused;
}
int main(void) {
    pthread_t helper;
    pthread_rwlock_wrlock(&table);
    pthread_create(&helper, 0, look_up, 0);
    pthread_join(helper, 0); // CAUSE
}
// NAMES: deadlock | read-write lock held by
