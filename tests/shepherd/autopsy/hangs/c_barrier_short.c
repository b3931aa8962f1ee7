#include <pthread.h>
static pthread_barrier_t step;
static void *relax(void *unused) {
    pthread_barrier_wait(&step); // CAUSE
    return unused;
}
int main(void) {
    pthread_t threads[3];
    pthread_barrier_init(&step, 0, 4);
    for (int n = 0; n < 3; n++) pthread_create(&threads[n], 0, relax, 0);
    for (int n = 0; n < 3; n++) pthread_join(threads[n], 0);
}
// NAMES: relax | barrier
