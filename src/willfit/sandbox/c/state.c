/* What the processes of a run share: its settings, one lock, and a log. */
#include "guard.h"

#include <pthread.h>
#include <sys/mman.h>
#include <sys/uio.h>

struct settings settings;

/* The file `guard`, which sandbox/guard.py writes: zeros, then the settings as strings. */
enum { SETTINGS_OFFSET = 128 };
static struct shared {
    pthread_mutex_t lock;
    _Atomic uint64_t generation;
    _Atomic int readiness;
} *shared;
_Static_assert(sizeof *shared <= SETTINGS_OFFSET, "the settings would overlap");
_Static_assert(__builtin_offsetof(struct shared, generation) == 40,
               "sandbox/guard.py counts on it");

/* The filter knows this library's calls by a sixth argument, which none of them takes. It is wiped
   at once, so that no later call passes by accident. */
long real_call(long number, const long arguments[5]) {
    register long fourth __asm__("r10") = arguments[3], fifth __asm__("r8") = arguments[4];
    __asm__ volatile("movl $0x77666974, %%r9d; syscall; xorl %%r9d, %%r9d"
                     : "+a"(number)
                     : "D"(arguments[0]), "S"(arguments[1]), "d"(arguments[2]), "r"(fourth),
                       "r"(fifth)
                     : "rcx", "r9", "r11", "memory");
    return number;
}

long as_libc(long outcome) {
    if (outcome >= 0) return outcome;
    errno = -outcome;
    return -1;
}

static void make_lock(void) {
    enum { UNMADE, BEING_MADE, MADE };
    if (__atomic_compare_exchange_n((int *)&shared->readiness, &(int){UNMADE}, BEING_MADE, false,
                                    __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST)) {
        pthread_mutexattr_t kind;
        pthread_mutexattr_init(&kind);
        pthread_mutexattr_setpshared(&kind, PTHREAD_PROCESS_SHARED);
        pthread_mutexattr_setrobust(&kind, PTHREAD_MUTEX_ROBUST); /* its holder may be killed */
        pthread_mutexattr_settype(&kind, PTHREAD_MUTEX_RECURSIVE);
        pthread_mutex_init(&shared->lock, &kind);
        shared->readiness = MADE;
    }
    while (shared->readiness != MADE) REAL(sched_yield, 0);
}

/* For a fork's own copy, which another process may have held. */
void make_lock_anew(void) {
    shared->readiness = 0;
    make_lock();
}

static void read_settings(void) {
    Dl_info self;
    if (!dladdr(&settings, &self) || !strrchr(self.dli_fname, '/')) return;
    char path[PATH_MAX];
    int length = strrchr(self.dli_fname, '/') - self.dli_fname;
    snprintf(path, sizeof path, "%.*s/guard", length, self.dli_fname);
    int file = REAL(open, path, O_RDWR | O_CLOEXEC);
    if (file < 0) return;
    void *start = mmap(NULL, lseek(file, 0, SEEK_END), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    close(file);
    if (start == MAP_FAILED) return;
    shared = start;
    make_lock();
    const char *flags = (char *)start + SETTINGS_OFFSET;
    settings.run = flags + strlen(flags) + 1;
    settings.memory = settings.run + strlen(settings.run) + 1;
    settings.allowed = settings.memory + strlen(settings.memory) + 1;
    settings.files = strchr(flags, 'f');
    settings.network = strchr(flags, 'n');
    settings.offline = strchr(flags, 'o');
}

/* Another library's constructor may need files before ours has run. */
bool is_guarded(void) {
    static bool has_read;
    if (!has_read) has_read = true, read_settings();
    return settings.run;
}

bool guarding_files(void) { return is_guarded() && settings.files; }
bool guarding_network(void) { return is_guarded() && settings.network; }

/* The rest of the path, if it is the folder or inside it. */
const char *below(const char *path, const char *folder) {
    size_t length = strlen(folder);
    return !strncmp(path, folder, length) && (!path[length] || path[length] == '/') ? path + length
                                                                                    : NULL;
}

void lock(void) {
    if (pthread_mutex_lock(&shared->lock) == EOWNERDEAD) pthread_mutex_consistent(&shared->lock);
}

void unlock(void) { pthread_mutex_unlock(&shared->lock); }
uint64_t generation(void) { return shared->generation + 1; }
void forget_directories(void) { shared->generation++; }

/* Two strings, each ended by NUL, for sandbox/guard.py. */
void note(const char *kind, const char *subject) {
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/notes", settings.run);
    struct iovec parts[] = {{(void *)kind, strlen(kind) + 1},
                            {(void *)subject, strlen(subject) + 1}};
    int file = REAL(open, path, O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC, 0600);
    if (file < 0) return;
    REAL(writev, file, parts, 2);
    REAL(close, file);
}
