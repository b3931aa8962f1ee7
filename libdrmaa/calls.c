/* Templates, lists and jobs. Each call goes to the method of its name in cli/drmaa/calls.py. */
#define _GNU_SOURCE
#include <stdatomic.h>
#include <stdlib.h>
#include <unistd.h>

#include "internal.h"

/* The helper holds the attributes. A number is never used again, even in a later session. */
struct drmaa_job_template_s {
    long number;
};

/* What drmaa_attr_names_t, drmaa_attr_values_t and drmaa_job_ids_t all point to. */
struct list {
    struct words words;
    int count;
};

static struct words new_call(const char *name)
{
    struct words request = {0};
    words_add(&request, name);
    return request;
}

static struct words template_call(const char *name, const drmaa_job_template_t *jt)
{
    struct words request = new_call(name);
    words_add_number(&request, jt->number);
    return request;
}

/* A submission depends on where the host is now, and on its environment now. */
static void add_surroundings(struct words *request)
{
    char *directory = getcwd(NULL, 0);
    words_add(request, directory ? directory : "");
    free(directory);
    words_add_all(request, (const char *const *)environ);
}

static int call_for_text(struct words *request, char *text, size_t size, struct diagnosis diagnosis)
{
    struct words answer = {0};
    int code = call_helper(request, &answer, diagnosis);
    if (!code)
        copy_text(text, size, words_take(&answer));
    words_free(&answer);
    return code;
}

/* The list is allocated first, so that a call that took effect never loses its answer. */
static void *call_for_list(struct words *request, int *code, struct diagnosis diagnosis)
{
    struct list *list = calloc(1, sizeof *list);
    request->out_of_memory |= !list;
    *code = call_helper(request, list ? &list->words : NULL, diagnosis);
    if (*code) {
        free(list);
        return NULL;
    }
    list->count = words_left(&list->words);
    return list;
}

static int next_in(void *opaque, char *text, size_t size)
{
    struct list *list = opaque;
    if (!list)
        return DRMAA_ERRNO_INVALID_ARGUMENT;
    if (list->words.next >= list->words.size)
        return DRMAA_ERRNO_NO_MORE_ELEMENTS;
    copy_text(text, size, words_take(&list->words));
    return DRMAA_ERRNO_SUCCESS;
}

static int count_of(void *opaque, int *count)
{
    if (!opaque || !count)
        return DRMAA_ERRNO_INVALID_ARGUMENT;
    *count = ((struct list *)opaque)->count;
    return DRMAA_ERRNO_SUCCESS;
}

static void release(void *opaque)
{
    if (opaque)
        words_free(&((struct list *)opaque)->words);
    free(opaque);
}

#define LIST_FUNCTIONS(item)                                                                       \
    int drmaa_get_next_##item(drmaa_##item##s_t *list, char *text, size_t size)                    \
    {                                                                                              \
        return next_in(list, text, size);                                                          \
    }                                                                                              \
    int drmaa_get_num_##item##s(drmaa_##item##s_t *list, int *count)                               \
    {                                                                                              \
        return count_of(list, count);                                                              \
    }                                                                                              \
    void drmaa_release_##item##s(drmaa_##item##s_t *list)                                          \
    {                                                                                              \
        release(list);                                                                             \
    }

LIST_FUNCTIONS(attr_name)
LIST_FUNCTIONS(attr_value)
LIST_FUNCTIONS(job_id)

int drmaa_allocate_job_template(drmaa_job_template_t **jt, char *diagnosis, size_t diagnosis_size)
{
    static atomic_long made;
    if (!jt)
        return null_argument(DIAGNOSIS);
    if (!(*jt = malloc(sizeof **jt)))
        return fail(DIAGNOSIS, DRMAA_ERRNO_NO_MEMORY, "out of memory");
    (*jt)->number = ++made;
    struct words request = template_call("allocate_job_template", *jt);
    int code = call_helper(&request, NULL, DIAGNOSIS);
    if (code) {
        free(*jt);
        *jt = NULL;
    }
    return code;
}

int drmaa_delete_job_template(drmaa_job_template_t *jt, char *diagnosis, size_t diagnosis_size)
{
    if (!jt)
        return null_argument(DIAGNOSIS);
    struct words request = template_call("delete_job_template", jt);
    free(jt);
    /* If this fails, the helper's part has gone with its session, or will. */
    call_helper(&request, NULL, (struct diagnosis){0});
    return DRMAA_ERRNO_SUCCESS;
}

int drmaa_set_attribute(drmaa_job_template_t *jt, const char *name, const char *value,
                        char *diagnosis, size_t diagnosis_size)
{
    if (!jt || !name || !value)
        return null_argument(DIAGNOSIS);
    struct words request = template_call("set_attribute", jt);
    words_add(&request, name);
    words_add(&request, value);
    return call_helper(&request, NULL, DIAGNOSIS);
}

int drmaa_get_attribute(drmaa_job_template_t *jt, const char *name, char *value, size_t value_size,
                        char *diagnosis, size_t diagnosis_size)
{
    if (!jt || !name || !value || !value_size)
        return null_argument(DIAGNOSIS);
    struct words request = template_call("get_attribute", jt);
    words_add(&request, name);
    return call_for_text(&request, value, value_size, DIAGNOSIS);
}

int drmaa_set_vector_attribute(drmaa_job_template_t *jt, const char *name, const char *values[],
                               char *diagnosis, size_t diagnosis_size)
{
    if (!jt || !name || !values)
        return null_argument(DIAGNOSIS);
    struct words request = template_call("set_vector_attribute", jt);
    words_add(&request, name);
    words_add_all(&request, values);
    return call_helper(&request, NULL, DIAGNOSIS);
}

int drmaa_get_vector_attribute(drmaa_job_template_t *jt, const char *name,
                               drmaa_attr_values_t **values, char *diagnosis, size_t diagnosis_size)
{
    if (!jt || !name || !values)
        return null_argument(DIAGNOSIS);
    struct words request = template_call("get_vector_attribute", jt);
    words_add(&request, name);
    int code;
    *values = call_for_list(&request, &code, DIAGNOSIS);
    return code;
}

static int call_for_names(const char *call, drmaa_attr_names_t **names, struct diagnosis diagnosis)
{
    if (!names)
        return null_argument(diagnosis);
    struct words request = new_call(call);
    int code;
    *names = call_for_list(&request, &code, diagnosis);
    return code;
}

int drmaa_get_attribute_names(drmaa_attr_names_t **names, char *diagnosis, size_t diagnosis_size)
{
    return call_for_names("get_attribute_names", names, DIAGNOSIS);
}

int drmaa_get_vector_attribute_names(drmaa_attr_names_t **names, char *diagnosis,
                                     size_t diagnosis_size)
{
    return call_for_names("get_vector_attribute_names", names, DIAGNOSIS);
}

int drmaa_run_job(char *id, size_t id_size, const drmaa_job_template_t *jt, char *diagnosis,
                  size_t diagnosis_size)
{
    if (!id || !id_size || !jt)
        return null_argument(DIAGNOSIS);
    struct words request = template_call("run_job", jt);
    add_surroundings(&request);
    return call_for_text(&request, id, id_size, DIAGNOSIS);
}

int drmaa_run_bulk_jobs(drmaa_job_ids_t **ids, const drmaa_job_template_t *jt, int first, int last,
                        int step, char *diagnosis, size_t diagnosis_size)
{
    if (!ids || !jt)
        return null_argument(DIAGNOSIS);
    struct words request = template_call("run_bulk_jobs", jt);
    words_add_number(&request, first);
    words_add_number(&request, last);
    words_add_number(&request, step);
    add_surroundings(&request);
    int code;
    *ids = call_for_list(&request, &code, DIAGNOSIS);
    return code;
}

int drmaa_control(const char *id, int action, char *diagnosis, size_t diagnosis_size)
{
    if (!id)
        return null_argument(DIAGNOSIS);
    struct words request = new_call("control");
    words_add(&request, id);
    words_add_number(&request, action);
    return call_helper(&request, NULL, DIAGNOSIS);
}

int drmaa_job_ps(const char *id, int *state, char *diagnosis, size_t diagnosis_size)
{
    if (!id || !state)
        return null_argument(DIAGNOSIS);
    struct words request = new_call("job_ps");
    words_add(&request, id);
    char digits[16] = "0";
    int code = call_for_text(&request, digits, sizeof digits, DIAGNOSIS);
    *state = atoi(digits);
    return code;
}

int drmaa_synchronize(const char *ids[], signed long timeout, int dispose, char *diagnosis,
                      size_t diagnosis_size)
{
    if (!ids)
        return null_argument(DIAGNOSIS);
    struct words request = new_call("synchronize");
    words_add_number(&request, timeout);
    words_add_number(&request, dispose);
    words_add_all(&request, ids);
    return call_helper(&request, NULL, DIAGNOSIS);
}

int drmaa_wait(const char *id, char *ended_id, size_t ended_id_size, int *status,
               signed long timeout, drmaa_attr_values_t **usage, char *diagnosis,
               size_t diagnosis_size)
{
    if (!id)
        return null_argument(DIAGNOSIS);
    struct words request = new_call("wait");
    words_add(&request, id);
    words_add_number(&request, timeout);
    int code;
    struct list *list = call_for_list(&request, &code, DIAGNOSIS);
    if (list) {
        const char *ended = words_take(&list->words);
        int ending = atoi(words_take(&list->words));
        list->count -= 2; /* the rest is the usage */
        copy_text(ended_id, ended_id_size, ended);
        if (status)
            *status = ending;
        if (usage && !list->count)
            code = fail(DIAGNOSIS, DRMAA_ERRNO_NO_RUSAGE,
                        "job %s has no usage: it never started, or its record is gone", ended);
    }
    if (usage)
        *usage = code ? NULL : (drmaa_attr_values_t *)list;
    if (code || !usage)
        release(list);
    return code;
}
