/* System V shared memory without a key, which MPI asks for. The kernel's would outlive the run,
   and its numbers lead to other programs' memory. So each segment is a file of the run's. */
#include "guard.h"

#include <sys/mman.h>
#include <sys/shm.h>

enum { FIRST_NUMBER = 1 << 30, MOST_ATTACHED = 4096 };

static struct {
    void *start;
    size_t size;
} attached[MOST_ATTACHED];

static long open_segment(int number, int flags) {
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/segment-%d", settings.memory, number);
    long file = REAL(open, path, flags | O_CLOEXEC, 0600);
    return file == -ENOENT ? -EINVAL : file;
}

static long make_segment(size_t size, int flags) {
    static int number = FIRST_NUMBER;
    if (!size || flags & SHM_HUGETLB) return size ? -ENOMEM : -EINVAL;
    long file;
    while ((file = open_segment(++number, O_RDWR | O_CREAT | O_EXCL)) == -EEXIST) continue;
    long error = REAL(ftruncate, TRY(file), size);
    REAL(close, file);
    return error ?: number;
}

static long size_of(int number) {
    int file = TRY(open_segment(number, O_RDONLY));
    long size = REAL(lseek, file, 0, SEEK_END);
    REAL(close, file);
    return size;
}

static int place_of(const void *start) {
    for (int place = 0; place < MOST_ATTACHED; place++)
        if (attached[place].start == start) return place;
    return start ? -EINVAL : -EMFILE;
}

static long attach(int number, void *wanted, int flags) {
    int place = TRY(place_of(NULL));
    size_t size = TRY(size_of(number));
    int file = TRY(open_segment(number, O_RDWR));
    void *start = mmap(wanted, size, PROT_READ | (flags & SHM_RDONLY ? 0 : PROT_WRITE),
                       MAP_SHARED | (wanted ? MAP_FIXED_NOREPLACE : 0), file, 0);
    REAL(close, file);
    if (start == MAP_FAILED) return wanted ? -EINVAL : -ENOMEM;
    attached[place].start = start, attached[place].size = size;
    return (long)start;
}

static long detach(void *start) {
    int place = TRY(start ? place_of(start) : -EINVAL);
    attached[place].start = NULL;
    return REAL(munmap, start, attached[place].size);
}

/* A segment that is marked for removal can still be attached, so its file stays. */
static long control(int number, int command, struct shmid_ds *status) {
    size_t size = TRY(size_of(number));
    if (command == IPC_STAT)
        *status = (struct shmid_ds){
            .shm_perm = {.uid = geteuid(), .cuid = geteuid(), .mode = 0600}, .shm_segsz = size};
    return command == IPC_STAT || command == IPC_RMID || command == IPC_SET ? 0 : -EINVAL;
}

/* The lock must be held. */
long use_segment(long number, long a[5]) {
    switch (number) {
    case SYS_shmget: return make_segment(a[1], a[2]);
    case SYS_shmat: return attach(a[0], (void *)a[1], a[2]);
    case SYS_shmdt: return detach((void *)a[0]);
    default: return control(a[0], a[1], (void *)a[2]);
    }
}
