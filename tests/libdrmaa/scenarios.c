/* A user's program: `scenarios NAME` runs one scenario, and exits 0 if every check holds. */
#define _GNU_SOURCE
#include <drmaa.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

static _Thread_local char diagnosis[DRMAA_ERROR_STRING_BUFFER];
#define WHY diagnosis, sizeof diagnosis
#define FOREVER DRMAA_TIMEOUT_WAIT_FOREVER
#define CHECK(condition)                                                                           \
    do                                                                                             \
        if (!(condition)) {                                                                        \
            fprintf(stderr, "line %d: %s (%s)\n", __LINE__, #condition, diagnosis);                \
            _exit(1);                                                                              \
        }                                                                                          \
    while (0)
#define GIVES(code, call) CHECK((call) == DRMAA_ERRNO_##code)
#define OK(call) GIVES(SUCCESS, call)

typedef char job_id[DRMAA_JOBNAME_BUFFER];
static const char *everything[] = {DRMAA_JOB_IDS_SESSION_ALL, NULL};

static drmaa_job_template_t *shell_job(const char *script, const char *options)
{
    drmaa_job_template_t *jt;
    const char *arguments[] = {"-c", script, NULL};
    OK(drmaa_allocate_job_template(&jt, WHY));
    OK(drmaa_set_attribute(jt, DRMAA_REMOTE_COMMAND, "/bin/sh", WHY));
    OK(drmaa_set_vector_attribute(jt, DRMAA_V_ARGV, arguments, WHY));
    OK(drmaa_set_attribute(jt, DRMAA_OUTPUT_PATH, ":/dev/null", WHY));
    OK(drmaa_set_attribute(jt, DRMAA_JOIN_FILES, "y", WHY));
    OK(drmaa_set_attribute(jt, DRMAA_NATIVE_SPECIFICATION, options, WHY));
    return jt;
}

static void submit(job_id id, const char *script, const char *options)
{
    drmaa_job_template_t *jt = shell_job(script, options);
    OK(drmaa_run_job(id, sizeof(job_id), jt, WHY));
    OK(drmaa_delete_job_template(jt, WHY));
}

static int state_of(const char *id)
{
    int state;
    OK(drmaa_job_ps(id, &state, WHY));
    return state;
}

static int status_of(const char *id)
{
    int status;
    OK(drmaa_wait(id, NULL, 0, &status, LONG_MAX, NULL, WHY));
    return status;
}

static int part(int (*take)(int *, int, char *, size_t), int status)
{
    int value;
    OK(take(&value, status, WHY));
    return value;
}

static void templates(void)
{
    char text[8];
    unsigned major, minor;
    int count;
    drmaa_job_template_t *jt;
    drmaa_attr_names_t *names;
    drmaa_attr_values_t *values;
    OK(drmaa_version(&major, &minor, NULL, 0));
    CHECK(major == 1 && minor == 0);
    OK(drmaa_get_DRM_system(text, sizeof text, WHY));
    CHECK(!strcmp(text, "SGE 8.1"));
    OK(drmaa_get_DRMAA_implementation(text, sizeof text, WHY));
    for (int code = -1; code < 30; code++)
        CHECK(*drmaa_strerror(code));
    GIVES(NO_ACTIVE_SESSION, drmaa_allocate_job_template(&jt, WHY));
    GIVES(NO_ACTIVE_SESSION, drmaa_exit(text, sizeof text));
    GIVES(INVALID_CONTACT_STRING, drmaa_init("nonsense", WHY));
    OK(drmaa_init(NULL, WHY));
    GIVES(ALREADY_ACTIVE_SESSION, drmaa_init("", NULL, 0));

    OK(drmaa_get_attribute_names(&names, WHY));
    OK(drmaa_get_num_attr_names(names, &count));
    while (count--)
        OK(drmaa_get_next_attr_name(names, text, sizeof text));
    GIVES(NO_MORE_ELEMENTS, drmaa_get_next_attr_name(names, text, sizeof text));
    drmaa_release_attr_names(names);
    OK(drmaa_get_vector_attribute_names(&names, WHY));
    CHECK(!drmaa_get_num_attr_names(names, &count) && count == 3);
    drmaa_release_attr_names(names);

    size_t size = 3 << 20; /* far more than a socket holds */
    char *large = calloc(size, 1), *back = calloc(size, 1);
    const char *arguments[] = {"", "\xff\n", memset(large, 'x', size - 1), NULL};
    OK(drmaa_allocate_job_template(&jt, WHY));
    OK(drmaa_set_vector_attribute(jt, DRMAA_V_ARGV, arguments, WHY));
    OK(drmaa_get_vector_attribute(jt, DRMAA_V_ARGV, &values, WHY));
    CHECK(!drmaa_get_num_attr_values(values, &count) && count == 3);
    for (int at = 0; at < count; at++)
        CHECK(!drmaa_get_next_attr_value(values, back, size) && !strcmp(back, arguments[at]));
    GIVES(NO_MORE_ELEMENTS, drmaa_get_next_attr_value(values, back, size));
    drmaa_release_attr_values(values);
    free(large);
    free(back);

    OK(drmaa_set_attribute(jt, DRMAA_JOB_NAME, "longer-than-the-buffer", WHY));
    OK(drmaa_get_attribute(jt, DRMAA_JOB_NAME, text, sizeof text, WHY));
    CHECK(!strcmp(text, "longer-"));
    GIVES(INVALID_ARGUMENT, drmaa_set_attribute(jt, "drmaa_colour", "red", WHY));
    GIVES(INVALID_ARGUMENT, drmaa_set_attribute(jt, DRMAA_V_ENV, "A=1", WHY));
    GIVES(INVALID_ARGUMENT, drmaa_set_attribute(jt, DRMAA_WD, NULL, WHY));
    GIVES(INVALID_ARGUMENT, drmaa_run_job(text, sizeof text, NULL, WHY));
    GIVES(INVALID_ARGUMENT, drmaa_get_next_job_id(NULL, text, sizeof text));
    GIVES(INVALID_ATTRIBUTE_VALUE, drmaa_set_attribute(jt, DRMAA_JOIN_FILES, "maybe", WHY));
    GIVES(INVALID_ATTRIBUTE_FORMAT, drmaa_set_attribute(jt, DRMAA_START_TIME, "soon", WHY));
    GIVES(INVALID_ATTRIBUTE_FORMAT, drmaa_set_vector_attribute(jt, DRMAA_V_ENV, everything, WHY));
    GIVES(DENIED_BY_DRM, drmaa_run_job(text, sizeof text, jt, WHY));
    OK(drmaa_exit(WHY));
    OK(drmaa_init(NULL, WHY));
    GIVES(INVALID_ARGUMENT, drmaa_set_attribute(jt, DRMAA_WD, "/", WHY));
    OK(drmaa_exit(WHY));
    OK(drmaa_delete_job_template(jt, WHY));
}

static void jobs(void)
{
    job_id exits, killed, held, id;
    char name[DRMAA_SIGNAL_BUFFER];
    int status, count;
    drmaa_attr_values_t *usage;
    drmaa_job_ids_t *ids;
    OK(drmaa_init(NULL, WHY));
    submit(exits, "exit 3", "");
    submit(killed, "kill -TERM $$", "");
    submit(held, "true", "-h");
    OK(drmaa_wait(exits, id, sizeof id, &status, FOREVER, &usage, WHY));
    CHECK(!strcmp(id, exits) && part(drmaa_wifexited, status));
    CHECK(part(drmaa_wexitstatus, status) == 3 && !part(drmaa_wifaborted, status));
    CHECK(!drmaa_get_next_attr_value(usage, id, sizeof id) && !strncmp(id, "start_time=", 11));
    drmaa_release_attr_values(usage);
    GIVES(INVALID_JOB, drmaa_wait(exits, NULL, 0, NULL, FOREVER, &usage, WHY));
    GIVES(INVALID_JOB, drmaa_control(exits, DRMAA_CONTROL_TERMINATE, WHY));
    CHECK(state_of(exits) == DRMAA_PS_DONE);

    status = status_of(killed);
    OK(drmaa_wtermsig(name, sizeof name, status, WHY));
    CHECK(part(drmaa_wifsignaled, status) && !strcmp(name, "SIGTERM"));
    CHECK(!part(drmaa_wifexited, status) && !part(drmaa_wcoredump, status));

    CHECK(state_of(held) == DRMAA_PS_USER_ON_HOLD);
    GIVES(EXIT_TIMEOUT, drmaa_wait(held, NULL, 0, NULL, DRMAA_TIMEOUT_NO_WAIT, NULL, WHY));
    GIVES(EXIT_TIMEOUT, drmaa_synchronize(everything, DRMAA_TIMEOUT_NO_WAIT, 1, WHY));
    GIVES(SUSPEND_INCONSISTENT_STATE, drmaa_control(held, DRMAA_CONTROL_SUSPEND, WHY));
    GIVES(INVALID_ARGUMENT, drmaa_control(held, 5, WHY));
    GIVES(INVALID_ARGUMENT, drmaa_control("*", DRMAA_CONTROL_TERMINATE, WHY));
    GIVES(INVALID_ARGUMENT, drmaa_wait(held, NULL, 0, NULL, -2, NULL, WHY));
    OK(drmaa_control(held, DRMAA_CONTROL_TERMINATE, WHY));
    GIVES(NO_RUSAGE, drmaa_wait(held, NULL, 0, &status, FOREVER, &usage, WHY));
    CHECK(!usage && part(drmaa_wifaborted, status) && state_of(held) == DRMAA_PS_FAILED);

    drmaa_job_template_t *jt = shell_job("exit $SGE_TASK_ID", "-h");
    GIVES(INVALID_ARGUMENT, drmaa_run_bulk_jobs(&ids, jt, 0, 5, 1, WHY));
    OK(drmaa_run_bulk_jobs(&ids, jt, 1, 6, 2, WHY));
    OK(drmaa_delete_job_template(jt, WHY));
    CHECK(!drmaa_get_num_job_ids(ids, &count) && count == 3);
    OK(drmaa_control(DRMAA_JOB_IDS_SESSION_ALL, DRMAA_CONTROL_RELEASE, WHY));
    OK(drmaa_synchronize(everything, FOREVER, 0, WHY));
    for (int task = 1; task < 6; task += 2) {
        OK(drmaa_get_next_job_id(ids, id, sizeof id));
        CHECK(atoi(strchr(id, '.') + 1) == task && part(drmaa_wexitstatus, status_of(id)) == task);
    }
    GIVES(NO_MORE_ELEMENTS, drmaa_get_next_job_id(ids, id, sizeof id));
    drmaa_release_job_ids(ids);
    submit(id, "true", "");
    OK(drmaa_synchronize(everything, FOREVER, 1, WHY));
    GIVES(INVALID_JOB, drmaa_wait(DRMAA_JOB_IDS_SESSION_ANY, NULL, 0, NULL, FOREVER, NULL, WHY));
    OK(drmaa_exit(WHY));
}

enum { THREADS = 6, JOBS_EACH = 5 };

static void *submit_then_reap_any(void *sum)
{
    job_id id;
    char script[32];
    for (int at = 1; at <= JOBS_EACH; at++) {
        snprintf(script, sizeof script, "exit %d", at);
        submit(id, script, "");
    }
    for (int at = 0; at < JOBS_EACH; at++)
        *(int *)sum += part(drmaa_wexitstatus, status_of(DRMAA_JOB_IDS_SESSION_ANY));
    return NULL;
}

static void *wait_until_the_session_ends(void *id)
{
    GIVES(NO_ACTIVE_SESSION, drmaa_wait(id, NULL, 0, NULL, FOREVER, NULL, WHY));
    return NULL;
}

static void threads(void)
{
    pthread_t waiter, workers[THREADS];
    int sums[THREADS] = {0}, total = 0;
    job_id held;
    OK(drmaa_init(NULL, WHY));
    submit(held, "true", "-h");
    CHECK(!pthread_create(&waiter, NULL, wait_until_the_session_ends, held));
    for (int at = 0; at < THREADS; at++)
        CHECK(!pthread_create(&workers[at], NULL, submit_then_reap_any, &sums[at]));
    for (int at = 0; at < THREADS; at++) {
        CHECK(!pthread_join(workers[at], NULL));
        total += sums[at];
    }
    CHECK(total == THREADS * JOBS_EACH * (JOBS_EACH + 1) / 2);
    OK(drmaa_exit(WHY));
    CHECK(!pthread_join(waiter, NULL));
    OK(drmaa_init(NULL, WHY));
    OK(drmaa_control(held, DRMAA_CONTROL_TERMINATE, WHY));
    OK(drmaa_exit(WHY));
}

static volatile sig_atomic_t arrived[NSIG];

static void count_signal(int number)
{
    arrived[number]++;
}

static int open_descriptors(void)
{
    int count = 0;
    for (int descriptor = 0; descriptor < 256; descriptor++)
        count += fcntl(descriptor, F_GETFD) >= 0;
    return count;
}

static void host_is_undisturbed(void)
{
    int ends[2];
    char byte;
    job_id id;
    sigset_t mask;
    struct sigaction interrupting = {.sa_handler = count_signal};
    struct itimerval often = {{0, 2000}, {0, 2000}}, never = {{0, 0}, {0, 0}};
    CHECK(setsid() > 0 && !pipe(ends) && !close(STDIN_FILENO) && !close(STDOUT_FILENO));
    for (const int *number = (int[]){SIGCHLD, SIGALRM, SIGINT, 0}; *number; number++)
        CHECK(!sigaction(*number, &interrupting, NULL));
    CHECK(!setitimer(ITIMER_REAL, &often, NULL));
    int before = open_descriptors();

    OK(drmaa_init(NULL, WHY));
    CHECK(wait(NULL) < 0 && errno == ECHILD);
    CHECK(fcntl(STDIN_FILENO, F_GETFD) < 0 && fcntl(STDOUT_FILENO, F_GETFD) < 0);
    CHECK(!sigprocmask(SIG_BLOCK, NULL, &mask) && !sigismember(&mask, SIGINT));
    CHECK(!close(ends[1]) && read(ends[0], &byte, 1) == 0); /* nobody else holds the pipe */
    CHECK(!kill(0, SIGINT) && arrived[SIGINT] == 1);        /* as Ctrl-C would */
    submit(id, "exit 7", "");
    CHECK(part(drmaa_wexitstatus, status_of(id)) == 7);
    OK(drmaa_exit(WHY));
    CHECK(arrived[SIGALRM] && !arrived[SIGCHLD] && open_descriptors() == before - 1);
    CHECK(!setitimer(ITIMER_REAL, &never, NULL));
}

static void host_forks_reaps_and_closes(void)
{
    int status;
    job_id id;
    CHECK(!prctl(PR_SET_CHILD_SUBREAPER, 1));
    OK(drmaa_init(NULL, WHY));
    if (!fork()) {
        GIVES(NO_ACTIVE_SESSION, drmaa_exit(WHY));
        OK(drmaa_init(NULL, WHY));
        _exit(0);
    }
    CHECK(wait(&status) > 0 && status == 0);
    CHECK(wait(&status) > 0 && status == 0); /* the child's helper, which we adopted */
    submit(id, "true", "");
    CHECK(part(drmaa_wifexited, status_of(id)));
    OK(drmaa_exit(WHY));
    CHECK(waitpid(-1, NULL, WNOHANG) < 0 && errno == ECHILD);

    OK(drmaa_init(NULL, WHY));
    for (int descriptor = 3; descriptor < 16; descriptor++)
        CHECK(dup2(STDERR_FILENO, descriptor) == descriptor);
    int before = open_descriptors();
    GIVES(DRM_COMMUNICATION_FAILURE, drmaa_job_ps(id, &status, WHY));
    OK(drmaa_exit(WHY));
    CHECK(open_descriptors() == before);
}

static void host_forks_behind_libc(void)
{
    int state, status;
    OK(drmaa_init(NULL, WHY));
    GIVES(INVALID_JOB, drmaa_job_ps("999999", &state, WHY));
    if (!syscall(SYS_clone, SIGCHLD, 0, 0, 0, 0)) {
        GIVES(NO_ACTIVE_SESSION, drmaa_job_ps("999999", &state, WHY));
        GIVES(NO_ACTIVE_SESSION, drmaa_exit(WHY));
        _exit(0);
    }
    CHECK(wait(&status) > 0 && status == 0);
    GIVES(INVALID_JOB, drmaa_job_ps("999999", &state, WHY));
    OK(drmaa_exit(WHY));
}

static void host_reuses_the_kept_descriptor(void)
{
    int state, status, ends[2];
    char byte;
    CHECK(!socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends));
    int before = open_descriptors();
    OK(drmaa_init(NULL, WHY));
    for (int replaced = 0; replaced < 2; replaced++) {
        int kept = dup(ends[0]); /* the lowest free number, which the library takes next */
        CHECK(!close(kept));
        for (int call = 0; call < 3; call++)
            GIVES(INVALID_JOB, drmaa_job_ps("999999", &state, WHY));
        CHECK(fcntl(kept, F_GETFD) == FD_CLOEXEC && open_descriptors() == before + replaced + 2);
        if (!fork())
            _exit(open_descriptors() != before + replaced);
        CHECK(wait(&status) > 0 && status == 0);
        CHECK(dup2(ends[0], kept) == kept);
    }
    OK(drmaa_exit(WHY));
    CHECK(open_descriptors() == before + 2 && read(ends[1], &byte, 1) < 0 && errno == EAGAIN);
}

static void host_changes_user(void)
{
    int state;
    OK(drmaa_init(NULL, WHY));
    CHECK(!seteuid(65534));
    GIVES(AUTH_FAILURE, drmaa_job_ps("1", &state, WHY));
    CHECK(!seteuid(0));
    OK(drmaa_exit(WHY));
}

int main(int count, char **words)
{
#define SCENARIO(name)                                                                             \
    if (count == 2 && !strcmp(words[1], #name))                                                    \
        return name(), 0;
    SCENARIO(templates)
    SCENARIO(jobs)
    SCENARIO(threads)
    SCENARIO(host_is_undisturbed)
    SCENARIO(host_forks_reaps_and_closes)
    SCENARIO(host_forks_behind_libc)
    SCENARIO(host_reuses_the_kept_descriptor)
    SCENARIO(host_changes_user)
    return 2;
}
