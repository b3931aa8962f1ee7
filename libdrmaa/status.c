/* The functions that need no session: statuses, error texts and the system's name. */
#define _GNU_SOURCE
#include <signal.h>
#include <stdio.h>

#include "internal.h"

/* Tools choose their native specifications by this name. */
#define SYSTEM_NAME "SGE 8.1.9"

/* A status is these flags plus an exit code or a signal, as cli/drmaa/status.py makes it. */
enum { NUMBER = 0xff, EXITED = 0x100, SIGNALED = 0x200, CORE_DUMPED = 0x400, ABORTED = 0x800 };

#define LENGTH(array) ((int)(sizeof array / sizeof *array))
#define NAMED(signal) [signal] = #signal

static const char *const signal_names[] = {
    NAMED(SIGABRT), NAMED(SIGALRM),   NAMED(SIGBUS),   NAMED(SIGCHLD), NAMED(SIGCONT),
    NAMED(SIGFPE),  NAMED(SIGHUP),    NAMED(SIGILL),   NAMED(SIGINT),  NAMED(SIGIO),
    NAMED(SIGKILL), NAMED(SIGPIPE),   NAMED(SIGPROF),  NAMED(SIGPWR),  NAMED(SIGQUIT),
    NAMED(SIGSEGV), NAMED(SIGSTOP),   NAMED(SIGSYS),   NAMED(SIGTERM), NAMED(SIGTRAP),
    NAMED(SIGTSTP), NAMED(SIGTTIN),   NAMED(SIGTTOU),  NAMED(SIGURG),  NAMED(SIGUSR1),
    NAMED(SIGUSR2), NAMED(SIGVTALRM), NAMED(SIGWINCH), NAMED(SIGXCPU), NAMED(SIGXFSZ),
};

static const char *const error_texts[] = {
    [DRMAA_ERRNO_SUCCESS] = "success",
    [DRMAA_ERRNO_INTERNAL_ERROR] = "a fault in nostray's DRMAA library",
    [DRMAA_ERRNO_DRM_COMMUNICATION_FAILURE] = "the cluster does not answer",
    [DRMAA_ERRNO_AUTH_FAILURE] = "this user may not do that",
    [DRMAA_ERRNO_INVALID_ARGUMENT] = "an argument is not valid",
    [DRMAA_ERRNO_NO_ACTIVE_SESSION] = "there is no session",
    [DRMAA_ERRNO_NO_MEMORY] = "out of memory",
    [DRMAA_ERRNO_INVALID_CONTACT_STRING] = "the contact string is not valid",
    [DRMAA_ERRNO_DEFAULT_CONTACT_STRING_ERROR] = "the default contact string does not work",
    [DRMAA_ERRNO_NO_DEFAULT_CONTACT_STRING_SELECTED] = "a contact string must be given",
    [DRMAA_ERRNO_DRMS_INIT_FAILED] = "the session could not start",
    [DRMAA_ERRNO_ALREADY_ACTIVE_SESSION] = "there is a session already",
    [DRMAA_ERRNO_DRMS_EXIT_ERROR] = "the session could not end",
    [DRMAA_ERRNO_INVALID_ATTRIBUTE_FORMAT] = "an attribute's value has the wrong form",
    [DRMAA_ERRNO_INVALID_ATTRIBUTE_VALUE] = "an attribute's value is not allowed",
    [DRMAA_ERRNO_CONFLICTING_ATTRIBUTE_VALUES] = "two attributes contradict each other",
    [DRMAA_ERRNO_TRY_LATER] = "busy; try again later",
    [DRMAA_ERRNO_DENIED_BY_DRM] = "the cluster refuses the job",
    [DRMAA_ERRNO_INVALID_JOB] = "there is no such job",
    [DRMAA_ERRNO_RESUME_INCONSISTENT_STATE] = "the job is not suspended",
    [DRMAA_ERRNO_SUSPEND_INCONSISTENT_STATE] = "the job is not running",
    [DRMAA_ERRNO_HOLD_INCONSISTENT_STATE] = "the job cannot be held now",
    [DRMAA_ERRNO_RELEASE_INCONSISTENT_STATE] = "the job is not held",
    [DRMAA_ERRNO_EXIT_TIMEOUT] = "the time ran out before the job ended",
    [DRMAA_ERRNO_NO_RUSAGE] = "the job is over, but has no usage",
    [DRMAA_ERRNO_NO_MORE_ELEMENTS] = "the list has no more items",
};

static int give_number(int *place, int number, struct diagnosis diagnosis)
{
    if (!place)
        return null_argument(diagnosis);
    *place = number;
    return DRMAA_ERRNO_SUCCESS;
}

static int give_text(char *place, size_t size, const char *text, struct diagnosis diagnosis)
{
    if (!place || !size)
        return null_argument(diagnosis);
    copy_text(place, size, text);
    return DRMAA_ERRNO_SUCCESS;
}

int drmaa_wifexited(int *exited, int status, char *diagnosis, size_t diagnosis_size)
{
    return give_number(exited, !!(status & EXITED), DIAGNOSIS);
}

int drmaa_wifsignaled(int *signaled, int status, char *diagnosis, size_t diagnosis_size)
{
    return give_number(signaled, !!(status & SIGNALED), DIAGNOSIS);
}

int drmaa_wcoredump(int *core_dumped, int status, char *diagnosis, size_t diagnosis_size)
{
    return give_number(core_dumped, !!(status & CORE_DUMPED), DIAGNOSIS);
}

int drmaa_wifaborted(int *aborted, int status, char *diagnosis, size_t diagnosis_size)
{
    return give_number(aborted, !!(status & ABORTED), DIAGNOSIS);
}

/* Some callers ask this of every job and look no further, so only a clean exit gives 0. */
int drmaa_wexitstatus(int *exit_code, int status, char *diagnosis, size_t diagnosis_size)
{
    return give_number(exit_code, (status & NUMBER) + (status & SIGNALED ? 128 : 0), DIAGNOSIS);
}

int drmaa_wtermsig(char *name, size_t name_size, int status, char *diagnosis, size_t diagnosis_size)
{
    int number = status & NUMBER;
    char unnamed[DRMAA_SIGNAL_BUFFER];
    snprintf(unnamed, sizeof unnamed, "SIG%d", number);
    const char *known = number < LENGTH(signal_names) ? signal_names[number] : NULL;
    const char *text = known ? known : unnamed;
    return give_text(name, name_size, status & SIGNALED ? text : "", DIAGNOSIS);
}

const char *drmaa_strerror(int code)
{
    return code >= 0 && code < LENGTH(error_texts) ? error_texts[code] : "not a DRMAA error code";
}

int drmaa_version(unsigned int *major, unsigned int *minor, char *diagnosis, size_t diagnosis_size)
{
    if (!major || !minor)
        return null_argument(DIAGNOSIS);
    *major = 1;
    *minor = 0;
    return DRMAA_ERRNO_SUCCESS;
}

int drmaa_get_DRM_system(char *name, size_t name_size, char *diagnosis, size_t diagnosis_size)
{
    return give_text(name, name_size, SYSTEM_NAME, DIAGNOSIS);
}

int drmaa_get_DRMAA_implementation(char *name, size_t name_size, char *diagnosis,
                                   size_t diagnosis_size)
{
    return give_text(name, name_size, SYSTEM_NAME " (nostray)", DIAGNOSIS);
}
