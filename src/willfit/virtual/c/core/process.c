/* Keeps every process of the job on the virtual card, and away from a real one. */
#undef _FORTIFY_SOURCE /* its inline open() would clash with ours */
#include "virtual.h"

#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <spawn.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define NEXT(name)                                                                                 \
    ({                                                                                             \
        static __typeof__(name) *_Atomic next;                                                     \
        if (!next) next = dlsym(RTLD_NEXT, #name);                                                 \
        next;                                                                                      \
    })

/* A driver loaded by its full path gets past the preload, but not past its device files. */

static bool is_real_gpu(const char *path) {
    bool real = path && (!strncmp(path, "/dev/nvidia", 11) || !strcmp(path, "/dev/dxg"));
    if (real) errno = ENODEV;
    return real;
}

#define MODE_AFTER(flags)                                                                          \
    ({                                                                                             \
        va_list rest;                                                                              \
        va_start(rest, flags);                                                                     \
        mode_t mode = __OPEN_NEEDS_MODE(flags) ? va_arg(rest, mode_t) : 0;                         \
        va_end(rest);                                                                              \
        mode;                                                                                      \
    })

int open(const char *path, int flags, ...) {
    return is_real_gpu(path) ? -1 : NEXT(open)(path, flags, MODE_AFTER(flags));
}

int openat(int directory, const char *path, int flags, ...) {
    return is_real_gpu(path) ? -1 : NEXT(openat)(directory, path, flags, MODE_AFTER(flags));
}

int __open_2(const char *path, int flags) { return open(path, flags); }
SAME_AS(open, open64);
SAME_AS(openat, openat64);
SAME_AS(__open_2, __open64_2);

/* A child that is given a fresh environment would run unseen, so these entries are put back at
   the front of their lists. Only the stack is used, because the caller may be a vfork child. */

static char preload[2 * PATH_MAX + 32];
static const struct {
    const char *prefix, *first;
} entries[] = {
    {"LD_PRELOAD=", preload}, {"LD_LIBRARY_PATH=", run_directory}, {"PYTHONPATH=", run_directory}};
enum { ENTRIES = sizeof entries / sizeof *entries };

__attribute__((constructor)) static void list_libraries(void) {
    char *end = preload + sprintf(preload, "%s/libcuda.so.1", run_directory);
    sprintf(end, ":%s/libguard.so", run_directory);
    int saved = errno;
    if (access(end + 1, F_OK)) *end = '\0';
    errno = saved;
}

static bool starts_with(const char *text, const char *start) {
    return !strncmp(text, start, strlen(start));
}

static size_t count(char *const variables[]) {
    size_t total = 0;
    while (variables && variables[total]) total++;
    return total;
}

static size_t text_needed(char *const variables[]) {
    size_t total = ENTRIES * (strlen(preload) + 20);
    for (size_t i = count(variables); i--;)
        for (int entry = 0; entry < ENTRIES; entry++)
            if (starts_with(variables[i], entries[entry].prefix)) total += strlen(variables[i]);
    return total;
}

static char **mend(char *const variables[], char *mended[], char *text) {
    size_t total = count(variables);
    for (size_t i = 0; i < total; i++) mended[i] = variables[i];
    for (int entry = 0; entry < ENTRIES && *run_directory; entry++) {
        const char *prefix = entries[entry].prefix;
        size_t i = 0;
        while (i < total && !starts_with(mended[i], prefix)) i++;
        const char *old = i < total ? mended[i] + strlen(prefix) : "";
        if (starts_with(old, entries[entry].first)) continue;
        if (i == total) total++;
        mended[i] = text;
        text += 1 + sprintf(text, "%s%s%s%s", prefix, entries[entry].first, *old ? ":" : "", old);
    }
    mended[total] = NULL;
    return mended;
}

#define MENDED(variables)                                                                          \
    mend(variables, alloca((count(variables) + ENTRIES + 1) * sizeof(char *)),                     \
         alloca(text_needed(variables)))

int execve(const char *path, char *const arguments[], char *const variables[]) {
    journal_exit(0);
    return NEXT(execve)(path, arguments, MENDED(variables));
}

int execvpe(const char *file, char *const arguments[], char *const variables[]) {
    journal_exit(0);
    return NEXT(execvpe)(file, arguments, MENDED(variables));
}

int execv(const char *path, char *const arguments[]) { return execve(path, arguments, environ); }
int execvp(const char *file, char *const arguments[]) { return execvpe(file, arguments, environ); }

#define SPAWN(name)                                                                                \
    int name(pid_t *child, const char *path, const posix_spawn_file_actions_t *actions,            \
             const posix_spawnattr_t *attributes, char *const arguments[],                         \
             char *const variables[]) {                                                            \
        return NEXT(name)(child, path, actions, attributes, arguments, MENDED(variables));         \
    }
SPAWN(posix_spawn)
SPAWN(posix_spawnp)

/* The C library starts the shell without passing through the calls above. */
int system(const char *command) {
    for (char **variable = MENDED(environ); *variable; variable++)
        if (starts_with(*variable, entries[0].prefix))
            setenv("LD_PRELOAD", *variable + strlen(entries[0].prefix), true);
    return NEXT(system)(command);
}

/* os._exit() and multiprocessing's children skip the exit handlers. */
void _exit(int status) {
    journal_exit(status);
    NEXT(_exit)(status);
    __builtin_unreachable();
}
