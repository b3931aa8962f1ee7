// FLAGS: -O2
#include <pthread.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>
struct ring { int items[512], n; pthread_mutex_t m; pthread_cond_t filled; };
static struct ring *ring;
static int ends[2];
__attribute__((noinline)) static void push(int v) {
    pthread_mutex_lock(&ring->m); ring->items[ring->n++] = v;
    pthread_cond_signal(&ring->filled); pthread_mutex_unlock(&ring->m);
}
static void *receive(void *unused) {
    int v;
    while (recv(ends[0], &v, sizeof v, MSG_WAITALL) > 0) push(v); // CAUSE
    return 0;
}
int main(void) {
    pthread_t t;
    ring = calloc(1, sizeof *ring);
    socketpair(AF_UNIX, SOCK_STREAM, 0, ends);
    write(ends[1], "ab", 2);
    pthread_create(&t, 0, receive, 0);
    pthread_mutex_lock(&ring->m);
    while (!ring->n) pthread_cond_wait(&ring->filled, &ring->m); // ALSO
}
// NAMES: socket
