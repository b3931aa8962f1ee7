/* scale_submit COUNT [CONTACT]: submits held jobs one by one, and prints the contact and the
 * seconds that took. For each line on stdin, it releases the session and prints the error code
 * and the seconds. It links with any libdrmaa. */
#include <drmaa.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

static char diagnosis[DRMAA_ERROR_STRING_BUFFER];
#define WHY diagnosis, sizeof diagnosis

static void check(int code)
{
    if (code) {
        fprintf(stderr, "scale_submit: error %d: %s\n", code, diagnosis);
        exit(1);
    }
}

static double now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + (double)time.tv_nsec / 1e9;
}

int main(int count, char **words)
{
    char text[DRMAA_CONTACT_BUFFER];
    drmaa_job_template_t *jt;
    if (count < 2)
        return 2;
    check(drmaa_init(words[2], WHY));
    check(drmaa_allocate_job_template(&jt, WHY));
    check(drmaa_set_attribute(jt, DRMAA_REMOTE_COMMAND, "/bin/true", WHY));
    check(drmaa_set_attribute(jt, DRMAA_NATIVE_SPECIFICATION,
                              "-o /dev/null -h -j y -v n -b y -shell n", WHY));
    double began = now();
    for (int left = atoi(words[1]); left > 0; left--)
        check(drmaa_run_job(text, sizeof text, jt, WHY));
    check(drmaa_get_contact(text, sizeof text, WHY));
    printf("%s %f\n", text, now() - began);
    while (!fflush(stdout) && fgets(text, sizeof text, stdin)) {
        began = now();
        int code = drmaa_control(DRMAA_JOB_IDS_SESSION_ALL, DRMAA_CONTROL_RELEASE, WHY);
        printf("%d %f\n", code, now() - began);
    }
    return 0;
}
