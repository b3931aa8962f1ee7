// FLAGS: -O2
#include <pthread.h>
#include <signal.h>
#include <unistd.h>
static pthread_mutex_t outer = PTHREAD_MUTEX_INITIALIZER, inner = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t filled = PTHREAD_COND_INITIALIZER;
static int count;
static void *fill(void *unused) {
    usleep(100000);
    pthread_mutex_lock(&outer); // CAUSE
    count++, pthread_cond_signal(&filled);
    return unused;
}
static void *catcher(void *unused) { sigset_t s; int n; sigemptyset(&s); sigwait(&s, &n); return 0; }
static void *flusher(void *unused) { for (;;) sleep(2); } // INNOCENT
int main(void) {
    pthread_t t;
    pthread_create(&t, 0, fill, 0), pthread_create(&t, 0, catcher, 0), pthread_create(&t, 0, flusher, 0);
    pthread_mutex_lock(&outer), pthread_mutex_lock(&inner);
    while (!count) pthread_cond_wait(&filled, &inner); // CAUSE
}
// NAMES: held by the main thread
