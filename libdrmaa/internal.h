/* What the library's files share. None of it is exported. */
#ifndef NOSTRAY_INTERNAL_H
#define NOSTRAY_INTERNAL_H

#include <stdbool.h>
#include <sys/types.h>

#include "drmaa.h"

#pragma GCC visibility push(hidden)

/* The caller's buffer for the explanation of a failure. */
struct diagnosis {
    char *text;
    size_t size;
};

/* Every public function gives these two parameters the same names. */
#define DIAGNOSIS ((struct diagnosis){diagnosis, diagnosis_size})

/* Strings laid end to end, each with its NUL: a call, its answer, or a list for the caller.
 * Zeroed, it is empty. */
struct words {
    char *bytes;
    size_t size, capacity;
    size_t next;        /* where words_take goes on */
    bool out_of_memory; /* an addition failed */
};

/* words.c */
void words_add(struct words *words, const char *word);
void words_add_all(struct words *words, const char *const *list);
void words_add_number(struct words *words, long number);
const char *words_take(struct words *words); /* "" after the last */
int words_left(const struct words *words);
void words_free(struct words *words);
int words_send(const struct words *words, int socket); /* these two return 0 or an errno */
int words_receive(struct words *words, int socket);
void copy_text(char *buffer, size_t size, const char *text);
int fail(struct diagnosis diagnosis, int code, const char *format, ...)
    __attribute__((format(printf, 3, 4)));
int null_argument(struct diagnosis diagnosis);

/* spawn.c */
int open_socket_pair(int ends[2]); /* 0 or an errno */
int spawn_helper(int socket, pid_t *pid, struct diagnosis diagnosis);

/* session.c. Frees `request`. Only after a success does `answer`, which may be NULL, hold words. */
int call_helper(struct words *request, struct words *answer, struct diagnosis diagnosis);

#pragma GCC visibility pop

#endif
