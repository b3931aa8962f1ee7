#include <omp.h>
static omp_lock_t lock;
static void count(int item) {
    omp_set_lock(&lock); // CAUSE
    if (item != 8) omp_unset_lock(&lock);
}
int main(void) {
    omp_init_lock(&lock);
    #pragma omp parallel num_threads(3)
    if (omp_get_thread_num() == 2) for (int item = 0; item < 20; item++) count(item);
}
// FLAGS: -fopenmp
// NAMES: an OpenMP lock
