/* The session, which is one helper process, and calls to it.
 *
 * Each call has a socket to itself, so one that blocks delays no other. One socket is kept for the
 * next call; for any more, one end of a new pair goes over the control socket. The helper exits
 * when the control socket closes.
 */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "internal.h"

#define PROTOCOL 2 /* as in cli/drmaa/helper.py */
#define EXIT_MILLISECONDS 5000

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; /* over `session` */
static struct {
    bool active;
    unsigned long number; /* counts the sessions that have ended */
    int control;
    ino_t inode; /* of `control`, whose number the host may close and reuse */
    int idle;    /* the socket that is kept */
    ino_t idle_inode; /* 0 while there is none */
    pid_t helper, host;
    uid_t user;
    char contact[DRMAA_CONTACT_BUFFER];
} session;

/* A thread that was cancelled in a call would keep the lock, or lose a job's ending. */
static int forbid_cancellation(void)
{
    int before;
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &before);
    return before;
}

static void take_lock(void)
{
    pthread_mutex_lock(&lock);
}

static void drop_lock(void)
{
    pthread_mutex_unlock(&lock);
}

static ino_t socket_inode(int descriptor)
{
    struct stat status;
    return !fstat(descriptor, &status) && S_ISSOCK(status.st_mode) ? status.st_ino : 0;
}

static bool control_is_ours(void)
{
    return socket_inode(session.control) == session.inode;
}

/* -1 if there is none. */
static int take_idle(ino_t *inode)
{
    *inode = session.idle_inode;
    session.idle_inode = 0;
    return *inode && socket_inode(session.idle) == *inode ? session.idle : -1;
}

static void forget_session(void)
{
    int idle = take_idle(&(ino_t){0});
    if (idle >= 0)
        close(idle);
    if (session.active && control_is_ours())
        close(session.control);
    session.active = false;
    session.number++;
}

/* _Fork and clone run no handlers. Their child must not take its parent's answers. */
static void enter_session(void)
{
    take_lock();
    if (session.active && session.host != getpid())
        forget_session();
}

/* A child that held the control socket would keep the helper alive after its host. */
static void after_fork_in_child(void)
{
    int cancellation = forbid_cancellation();
    forget_session();
    drop_lock();
    pthread_setcancelstate(cancellation, NULL);
}

__attribute__((constructor)) static void watch_forks(void)
{
    pthread_atfork(take_lock, drop_lock, after_fork_in_child);
}

static int no_session(struct diagnosis diagnosis)
{
    return fail(diagnosis, DRMAA_ERRNO_NO_ACTIVE_SESSION,
                "this process has no session; call drmaa_init");
}

static int send_descriptor(int socket, int descriptor)
{
    union {
        struct cmsghdr header;
        char bytes[CMSG_SPACE(sizeof descriptor)];
    } rights;
    memset(&rights, 0, sizeof rights);
    rights.header.cmsg_len = CMSG_LEN(sizeof descriptor);
    rights.header.cmsg_level = SOL_SOCKET;
    rights.header.cmsg_type = SCM_RIGHTS;
    memcpy(CMSG_DATA(&rights.header), &descriptor, sizeof descriptor);
    char byte = 0;
    struct iovec part = {&byte, 1};
    struct msghdr message = {
        .msg_iov = &part, .msg_iovlen = 1, .msg_control = &rights, .msg_controllen = sizeof rights};
    while (sendmsg(socket, &message, MSG_NOSIGNAL) < 0)
        if (errno != EINTR)
            return errno;
    return 0;
}

/* Under the lock, so that no fork copies the helper's end, which would hide the helper's death. */
static int open_call(int *socket)
{
    int ends[2];
    int error = control_is_ours() ? open_socket_pair(ends) : EBADF;
    if (error)
        return error;
    error = send_descriptor(session.control, ends[1]);
    close(ends[1]);
    if (error)
        close(ends[0]);
    *socket = ends[0];
    return error;
}

/* ENOTCONN if the helper did not take the call, so that it is safe to make again. */
static int finish_call(int socket, const struct words *request, struct words *answer)
{
    int error = words_send(request, socket);
    return error == EPIPE ? ENOTCONN : error ? error : words_receive(answer, socket);
}

/* Drops the lock while it waits. */
static int call_on(int socket, ino_t inode, const struct words *request, struct words *answer)
{
    unsigned long number = session.number;
    drop_lock();
    int error = finish_call(socket, request, answer);
    take_lock();
    bool same_session = number == session.number;
    if (same_session && !error && !session.idle_inode) {
        session.idle = socket;
        session.idle_inode = inode;
    } else if (socket_inode(socket) == inode) {
        if (same_session) /* a child forked meanwhile has a copy, which would hide the close */
            shutdown(socket, SHUT_RDWR);
        close(socket);
    }
    return error;
}

/* An answer starts with its code. A failure's goes on with the explanation, and no more.
 * DRMAA has no way to return a warning, so lines that follow the code in its word go to stderr. */
static int take_code(struct words *answer, struct diagnosis diagnosis)
{
    char *warnings;
    int code = (int)strtol(words_take(answer), &warnings, 10);
    if (*warnings)
        fputs(warnings, stderr);
    if (code) {
        fail(diagnosis, code, "%s", words_take(answer));
        words_free(answer);
    }
    return code;
}

static int call_failed(int error, struct diagnosis diagnosis)
{
    errno = error;
    if (error == ENOMEM)
        return fail(diagnosis, DRMAA_ERRNO_NO_MEMORY, "out of memory");
    if (error == EMSGSIZE)
        return fail(diagnosis, DRMAA_ERRNO_INVALID_ARGUMENT, "over 64 MiB; keep data in files");
    if (error == EMFILE || error == ENFILE || error == ETOOMANYREFS)
        return fail(diagnosis, DRMAA_ERRNO_TRY_LATER, "%m; close some, or raise ulimit -n");
    return fail(diagnosis, DRMAA_ERRNO_DRM_COMMUNICATION_FAILURE,
                "lost the session's helper process (%m); the jobs carry on: call drmaa_exit, then "
                "drmaa_init with the contact \"%s\"",
                session.contact);
}

static int exchange(const struct words *request, struct words *answer, struct diagnosis diagnosis)
{
    if (!session.active)
        return no_session(diagnosis);
    if (geteuid() != session.user)
        return fail(diagnosis, DRMAA_ERRNO_AUTH_FAILURE,
                    "the session belongs to user %ld; call drmaa_exit, then drmaa_init",
                    (long)session.user);
    unsigned long number = session.number;
    ino_t inode;
    int socket = take_idle(&inode);
    int error = socket < 0 ? ENOTCONN : call_on(socket, inode, request, answer);
    /* A helper that is short of threads takes no more calls on the kept socket. */
    if (error == ENOTCONN && number == session.number && !(error = open_call(&socket)))
        error = call_on(socket, socket_inode(socket), request, answer);
    if (!error)
        return take_code(answer, diagnosis);
    return number == session.number ? call_failed(error, diagnosis) : no_session(diagnosis);
}

int call_helper(struct words *request, struct words *answer, struct diagnosis diagnosis)
{
    struct words unwanted = {0};
    int cancellation = forbid_cancellation();
    enter_session();
    int code = exchange(request, answer ? answer : &unwanted, diagnosis);
    drop_lock();
    pthread_setcancelstate(cancellation, NULL);
    words_free(request);
    words_free(&unwanted);
    return code;
}

/* Has the helper exit, and waits for that. `said` gets the last line of its stderr. */
static void end_helper(char said[static DRMAA_ERROR_STRING_BUFFER])
{
    struct pollfd control = {.fd = session.control};
    bool was_alive = poll(&control, 1, 0) == 0;
    control.events = POLLIN;
    shutdown(session.control, SHUT_WR);
    for (size_t length = 0;;) {
        char character;
        int ready = poll(&control, 1, EXIT_MILLISECONDS);
        if (ready == 0)
            return;
        ssize_t got = ready < 0 ? -1 : recv(session.control, &character, 1, 0);
        if (got == 0 || (got < 0 && errno != EINTR))
            break;
        if (got > 0 && character == '\n') {
            length = 0;
        } else if (got > 0 && length < DRMAA_ERROR_STRING_BUFFER - 1) {
            said[length++] = character;
            said[length] = '\0';
        }
    }
    /* It is our child only if the host is init or a subreaper. Had it died some time ago, its pid
     * could be another's by now. */
    while (was_alive && waitpid(session.helper, NULL, 0) < 0 && errno == EINTR)
        continue;
}

static int greet_helper(const char *contact, struct diagnosis diagnosis)
{
    struct words request = {0}, answer = {0};
    words_add(&request, "init");
    words_add_number(&request, PROTOCOL);
    words_add(&request, contact ? contact : "");
    int socket = -1, error = open_call(&socket);
    if (!error) {
        error = finish_call(socket, &request, &answer);
        close(socket);
    }
    words_free(&request);
    int code = error ? DRMAA_ERRNO_DRMS_INIT_FAILED : take_code(&answer, diagnosis);
    copy_text(session.contact, sizeof session.contact, words_take(&answer));
    words_free(&answer);
    if (code) {
        char said[DRMAA_ERROR_STRING_BUFFER] = "it gave no reason";
        end_helper(said);
        errno = error;
        if (error)
            fail(diagnosis, code, "nostray's helper did not start (%m): %s; try `nostray doctor`",
                 said);
    }
    return code;
}

static int start_session(const char *contact, struct diagnosis diagnosis)
{
    if (session.active)
        return fail(diagnosis, DRMAA_ERRNO_ALREADY_ACTIVE_SESSION,
                    "this process has a session already; call drmaa_exit first");
    int ends[2];
    if ((errno = open_socket_pair(ends)))
        return fail(diagnosis, DRMAA_ERRNO_DRMS_INIT_FAILED, "cannot make a socket: %m");
    session.control = ends[0];
    session.inode = socket_inode(ends[0]);
    session.user = geteuid();
    session.host = getpid();
    fcntl(ends[1], F_SETFL, O_NONBLOCK); /* nobody reads its stderr while it starts */
    int code = spawn_helper(ends[1], &session.helper, diagnosis);
    close(ends[1]);
    if (!code)
        code = greet_helper(contact, diagnosis);
    if (code)
        close(ends[0]);
    session.active = !code;
    return code;
}

int drmaa_init(const char *contact, char *diagnosis, size_t diagnosis_size)
{
    int cancellation = forbid_cancellation();
    enter_session();
    int code = start_session(contact, DIAGNOSIS);
    drop_lock();
    pthread_setcancelstate(cancellation, NULL);
    return code;
}

int drmaa_exit(char *diagnosis, size_t diagnosis_size)
{
    int cancellation = forbid_cancellation();
    enter_session();
    int code = session.active ? DRMAA_ERRNO_SUCCESS : no_session(DIAGNOSIS);
    if (session.active && control_is_ours())
        end_helper((char[DRMAA_ERROR_STRING_BUFFER]){0});
    forget_session();
    drop_lock();
    pthread_setcancelstate(cancellation, NULL);
    return code;
}

int drmaa_get_contact(char *contact, size_t contact_size, char *diagnosis, size_t diagnosis_size)
{
    if (!contact || !contact_size)
        return null_argument(DIAGNOSIS);
    enter_session();
    copy_text(contact, contact_size, session.active ? session.contact : "");
    drop_lock();
    return DRMAA_ERRNO_SUCCESS;
}
