// FLAGS: -O2 -s
#include <pthread.h>
#include <stdio.h>
static pthread_mutex_t log_lock = PTHREAD_MUTEX_INITIALIZER;
int main(void) {
    pthread_mutex_lock(&log_lock);
    pthread_mutex_lock(&log_lock);
    return puts("never");
}
// NAMES: deadlock | pthread_mutex_lock | c_stripped+0x | held by itself
