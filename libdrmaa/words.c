/* Lists of strings, and their form on a socket: a four-byte length, then the strings. */
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <errno.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>

#include "internal.h"

#define LARGEST_MESSAGE ((size_t)64 << 20) /* MAX_MESSAGE_BYTES in common/records.py */

void words_add(struct words *words, const char *word)
{
    size_t size = strlen(word) + 1;
    if (size > words->capacity - words->size) {
        size_t capacity = 2 * (words->size + size) + 256;
        char *bytes = realloc(words->bytes, capacity);
        if (!bytes) {
            words->out_of_memory = true;
            return;
        }
        words->bytes = bytes;
        words->capacity = capacity;
    }
    memcpy(words->bytes + words->size, word, size);
    words->size += size;
}

void words_add_all(struct words *words, const char *const *list)
{
    while (list && *list)
        words_add(words, *list++);
}

void words_add_number(struct words *words, long number)
{
    char digits[24];
    snprintf(digits, sizeof digits, "%ld", number);
    words_add(words, digits);
}

const char *words_take(struct words *words)
{
    if (words->next >= words->size)
        return "";
    const char *word = words->bytes + words->next;
    words->next += strlen(word) + 1;
    return word;
}

int words_left(const struct words *words)
{
    int count = 0;
    for (size_t at = words->next; at < words->size; at++)
        count += words->bytes[at] == '\0';
    return count;
}

void words_free(struct words *words)
{
    free(words->bytes);
    *words = (struct words){0};
}

int words_send(const struct words *words, int socket)
{
    if (words->out_of_memory)
        return ENOMEM;
    if (words->size > LARGEST_MESSAGE)
        return EMSGSIZE;
    uint32_t header = htonl((uint32_t)words->size);
    struct iovec parts[] = {{&header, sizeof header}, {words->bytes, words->size}};
    struct msghdr message = {.msg_iov = parts, .msg_iovlen = 2};
    while (parts[0].iov_len + parts[1].iov_len) {
        ssize_t sent = sendmsg(socket, &message, MSG_NOSIGNAL);
        if (sent < 0 && errno != EINTR)
            return errno;
        for (struct iovec *part = parts; sent > 0; part++) {
            size_t used = (size_t)sent < part->iov_len ? (size_t)sent : part->iov_len;
            *part = (struct iovec){(char *)part->iov_base + used, part->iov_len - used};
            sent -= (ssize_t)used;
        }
    }
    return 0;
}

static int receive_exactly(int socket, void *buffer, size_t size)
{
    for (size_t held = 0; held < size;) {
        ssize_t got = recv(socket, (char *)buffer + held, size - held, 0);
        if (got == 0)
            return EPIPE;
        if (got > 0)
            held += (size_t)got;
        else if (errno != EINTR)
            return errno;
    }
    return 0;
}

int words_receive(struct words *words, int socket)
{
    uint32_t header;
    int error = receive_exactly(socket, &header, sizeof header);
    if (error)
        return error;
    size_t size = ntohl(header);
    *words = (struct words){.bytes = calloc(size + 1, 1), .size = size, .capacity = size};
    error = words->bytes ? receive_exactly(socket, words->bytes, size) : ENOMEM;
    if (error)
        words_free(words);
    return error;
}

void copy_text(char *buffer, size_t size, const char *text)
{
    if (buffer && size) {
        size_t length = strnlen(text, size - 1);
        memcpy(buffer, text, length);
        buffer[length] = '\0';
    }
}

int fail(struct diagnosis diagnosis, int code, const char *format, ...)
{
    if (diagnosis.text && diagnosis.size) {
        va_list arguments;
        va_start(arguments, format);
        vsnprintf(diagnosis.text, diagnosis.size, format, arguments);
        va_end(arguments);
    }
    return code;
}

int null_argument(struct diagnosis diagnosis)
{
    return fail(diagnosis, DRMAA_ERRNO_INVALID_ARGUMENT,
                "an argument is NULL, or a buffer has no room; see drmaa.h");
}
