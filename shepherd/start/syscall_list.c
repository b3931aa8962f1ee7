/* Starts a process that shares the caller's memory and makes a prepared list of system calls.
 *
 * That is posix_spawn with any steps at all, and with no wait: the caller runs on even if a step
 * blocks. The child touches nothing but the list and its own stack, not even errno, which is why
 * it cannot use libc. Loaded with ctypes by syscall_list.py; nostray works without it.
 */

#if defined(__x86_64__) && !defined(__ILP32__)

#include <errno.h>
#include <sys/stat.h>

enum { SYS_WRITE = 1, SYS_STAT = 4, SYS_EXIT = 60, SYS_CLONE3 = 435, LINE = 3 };
enum { REFUSE_FIFO = 1 << 20 }; /* no call of the kernel's; its argument is a path */

struct call {
    long number; /* negative ends the list */
    long tolerated; /* an errno value, or 0 */
    long arguments[4];
};

static inline long system_call(long number, long first, long second, long third, long fourth)
{
    register long r10 __asm__("r10") = fourth;
    __asm__ volatile("syscall"
                     : "+a"(number)
                     : "D"(first), "S"(second), "d"(third), "r"(r10)
                     : "rcx", "r11", "memory");
    return number;
}

static long refuse_fifo(long path)
{
    struct stat found; /* on x86-64, libc's layout is the kernel's */
    long result = system_call(SYS_STAT, path, (long)&found, 0, 0);
    return result == 0 && S_ISFIFO(found.st_mode) ? -ESPIPE : result;
}

/* Unless an execve succeeds, says "!" on descriptor LINE and exits. */
static void __attribute__((noreturn)) make_calls(const struct call *call)
{
    for (; call->number >= 0; call++) {
        const long *given = call->arguments;
        long result = call->number == REFUSE_FIFO
                          ? refuse_fifo(given[0])
                          : system_call(call->number, given[0], given[1], given[2], given[3]);
        if (result < 0 && result != -call->tolerated)
            break;
    }
    system_call(SYS_WRITE, LINE, (long)"!", 1, 0);
    for (;;)
        system_call(SYS_EXIT, 1, 0, 0, 0);
}

/* Returns the child's pid, or a negated errno value. `clone_arguments` must give it a stack. */
long start_call_list(void *clone_arguments, long size, const struct call *calls)
{
    long result = SYS_CLONE3;
    __asm__ volatile("syscall\n"
                     "test %%rax, %%rax\n"
                     "jnz 1f\n"
                     "mov %[calls], %%rdi\n"
                     "call *%[child]\n"
                     "1:"
                     : "+a"(result)
                     : "D"(clone_arguments), "S"(size), [calls] "d"(calls), [child] "b"(make_calls)
                     : "rcx", "r11", "cc", "memory");
    return result;
}

#endif
