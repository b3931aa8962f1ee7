// FLAGS: -fopenmp -O2
#include <omp.h>
#include <unistd.h>
int main(void) { int e[2]; char c; if (pipe(e)) return 1;
#pragma omp parallel num_threads(4)
  { if (omp_get_thread_num() == 2 && read(e[0], &c, 1)) c = 0; // CAUSE
#pragma omp barrier
    c++; }
  return c; }
// NAMES: OpenMP team | pipe
