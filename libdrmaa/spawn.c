/* Starts the helper process in a way that the host program cannot notice. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <spawn.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "internal.h"

#define HELPER_NAME "nostray-drmaa"
#define STACK_BYTES (256 * 1024)

/* The thread sanitizer takes every clone() for a fork. glibc has a second name for it. */
extern int __clone(int (*)(void *), void *, int, void *, ...) __attribute__((weak));

static char helper_path[PATH_MAX + sizeof HELPER_NAME];

/* At load time, since the library's path may be relative and the host may change directory. */
__attribute__((constructor)) static void find_helper(void)
{
    Dl_info library;
    int saved_errno = errno;
    if (dladdr(helper_path, &library) && realpath(library.dli_fname, helper_path))
        strcpy(strrchr(helper_path, '/') + 1, HELPER_NAME);
    else
        helper_path[0] = '\0';
    errno = saved_errno;
}

int open_socket_pair(int ends[2])
{
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends))
        return errno;
    /* A host that has closed stdout may still print, or open something to take its place. */
    int error = 0;
    for (int at = 0; at < 2; at++) {
        int low = ends[at];
        if (low <= STDERR_FILENO) {
            if ((ends[at] = fcntl(low, F_DUPFD_CLOEXEC, STDERR_FILENO + 1)) < 0)
                error = errno;
            close(low);
        }
    }
    for (int at = 0; error && at < 2; at++)
        if (ends[at] >= 0)
            close(ends[at]);
    return error;
}

struct launch {
    posix_spawn_file_actions_t actions;
    pid_t pid;
    int error;
};

static int spawn_and_leave(void *argument)
{
    struct launch *launch = argument;
    char *words[] = {helper_path, NULL};
    setsid(); /* the terminal's signals are for the host, which may still have jobs to delete */
    launch->error = posix_spawn(&launch->pid, helper_path, &launch->actions, NULL, words, environ);
    return 0;
}

/* The helper must not be the host's child, or it would raise SIGCHLD there and keep a loop over
 * wait() from ending. So a go-between starts it. That one has no exit signal, which hides it from
 * wait(), and shares our memory, so that a large host is not copied. */
static void spawn_as_orphan(struct launch *launch, char *stack)
{
    sigset_t all, before;
    sigfillset(&all);
    /* No handler may run in the go-between. The helper inherits the mask, and keeps it. */
    pthread_sigmask(SIG_SETMASK, &all, &before);
    pid_t go_between = (__clone ? __clone : clone)(spawn_and_leave, stack + STACK_BYTES,
                                                   CLONE_VM | CLONE_VFORK, launch);
    if (go_between < 0)
        launch->error = errno;
    else
        waitpid(go_between, NULL, __WCLONE);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
}

/* `socket` becomes the helper's stdin, and its stderr until it has started. */
int spawn_helper(int socket, pid_t *pid, struct diagnosis diagnosis)
{
    struct launch launch = {.error = ENOMEM};
    posix_spawn_file_actions_t *actions = &launch.actions;
    char *stack = malloc(STACK_BYTES);
    if (stack && !posix_spawn_file_actions_init(actions)) {
        if (!posix_spawn_file_actions_adddup2(actions, socket, STDIN_FILENO) &&
            !posix_spawn_file_actions_adddup2(actions, socket, STDERR_FILENO) &&
            !posix_spawn_file_actions_addopen(actions, STDOUT_FILENO, "/dev/null", O_WRONLY, 0))
            spawn_as_orphan(&launch, stack);
        posix_spawn_file_actions_destroy(actions);
    }
    free(stack);
    *pid = launch.pid;
    if (!launch.error)
        return DRMAA_ERRNO_SUCCESS;
    errno = launch.error;
    return fail(diagnosis, DRMAA_ERRNO_DRMS_INIT_FAILED,
                "cannot start %s: %m; load the libdrmaa.so in $SGE_ROOT/lib/$ARC, which has "
                "that program beside it",
                helper_path);
}
