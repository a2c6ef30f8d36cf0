/* Follows a path through both layers, a name at a time, as the kernel would through one. */
#include "guard.h"

enum { MOST_LINKS = 40 };

/* Shared memory stays in memory, so /dev/shm has an upper layer of its own. */
char *upper_path(const char *path, char *buffer) {
    const char *root = below(path, "/dev/shm") ? settings.memory : settings.run;
    stpcpy(stpcpy(stpcpy(buffer, root), "/files"), path);
    return buffer;
}

const char *as_job_sees(const char *physical) {
    const char *rest = below(physical, settings.run) ?: below(physical, settings.memory);
    rest = rest ? below(rest, "/files") : NULL;
    return !rest ? physical : *rest ? rest : "/";
}

bool is_in_place(const struct entry *entry) {
    return *entry->lower && !strcmp(entry->lower + 1, entry->path);
}

/* A real directory keeps its inode when the job writes in it: tools that walk trees check. */
const char *physical_path(const struct entry *entry, char *buffer) {
    return entry->upper != OWN || is_in_place(entry) ? entry->lower
                                                     : upper_path(entry->path, buffer);
}

bool is_let_through(const struct entry *entry) {
    if (settings.is_trial || entry->upper != ABSENT || !is_in_place(entry)) return false;
    for (const char *folder = settings.allowed; *folder; folder += strlen(folder) + 1)
        if (below(entry->path, folder)) return true;
    const char *process = below(entry->path, "/proc");
    return process && *process && atol(process + 1) > 0 && !check_process(atol(process + 1), "");
}

static int read_link(const char *path, char *target) {
    target[TRY(REAL(readlink, path, target, PATH_MAX - 1))] = '\0';
    return 0;
}

int path_of_descriptor(int descriptor, char *path) {
    if (descriptor == AT_FDCWD) return TRY(REAL(getcwd, path, PATH_MAX)), 0;
    char link[32];
    snprintf(link, sizeof link, "/proc/self/fd/%d", descriptor);
    return read_link(link, path) ? -EBADF : 0;
}

/* Directories that were looked up since the last change to any. Nothing here may wait: the caller
   can be a signal handler, or a child forked while another thread was in the middle. */

enum { REMEMBERED = 4096, LONGEST_REMEMBERED = 256 };
static struct memory {
    _Atomic bool busy;
    bool upper;
    uint64_t generation;
    char text[LONGEST_REMEMBERED], path[LONGEST_REMEMBERED], lower[LONGEST_REMEMBERED];
} memories[REMEMBERED];

static struct memory *claim(const char *text, size_t length) {
    uint32_t hash = 5381;
    for (size_t i = 0; i < length; i++) hash = hash * 33 + (unsigned char)text[i];
    struct memory *memory = &memories[hash * 2654435761u >> 20];
    bool taken =
        length >= LONGEST_REMEMBERED || __atomic_test_and_set(&memory->busy, __ATOMIC_ACQUIRE);
    return taken ? NULL : memory;
}

struct walk {
    uint64_t generation;
    int links;
    bool through_proc; /* where the same text means another thing in each process */
};

static bool recall(const char *text, size_t length, struct entry *entry, const struct walk *walk) {
    struct memory *memory = claim(text, length);
    if (!memory) return false;
    bool known = memory->generation == walk->generation && !memory->text[length] &&
                 !memcmp(memory->text, text, length);
    if (known) {
        strcpy(entry->path, memory->path);
        strcpy(entry->lower, memory->lower);
        entry->type = S_IFDIR;
        entry->upper = memory->upper ? OWN : ABSENT;
    }
    memory->busy = false;
    return known;
}

static void remember(const char *text, size_t length, const struct entry *entry,
                     const struct walk *walk) {
    if (strlen(entry->path) >= LONGEST_REMEMBERED || strlen(entry->lower) >= LONGEST_REMEMBERED)
        return;
    struct memory *memory = claim(text, length);
    if (!memory) return;
    *(char *)mempcpy(memory->text, text, length) = '\0';
    strcpy(memory->path, entry->path);
    strcpy(memory->lower, entry->lower);
    memory->upper = entry->upper == OWN;
    memory->generation = walk->generation;
    memory->busy = false;
}

/* Leaves room for the upper layer's own prefix. */
static int append(char *path, const char *name, size_t length) {
    size_t used = strlen(path);
    if (used + length + strlen(settings.run) + strlen(settings.memory) + 16 > PATH_MAX)
        return -ENAMETOOLONG;
    path[used] = '/';
    *(char *)mempcpy(path + used + 1, name, length) = '\0';
    return 0;
}

__attribute__((noinline)) static int look_in_upper(struct entry *entry) {
    char upper[PATH_MAX], target[PATH_MAX];
    struct stat status;
    int error = REAL(lstat, upper_path(entry->path, upper), &status);
    if (error) return error == -ENOENT ? 0 : error;
    if (S_ISLNK(status.st_mode) && !read_link(upper, target) && *target == MARK) {
        entry->upper = MARKED;
        strcpy(entry->lower, target + 1);
        return 0;
    }
    entry->upper = OWN;
    entry->type = status.st_mode & S_IFMT;
    if (!S_ISDIR(entry->type) || read_link(lower_record(&status, upper), entry->lower))
        *entry->lower = '\0';
    return 0;
}

static int descend(struct entry *entry, const char *name, size_t length) {
    bool may_be_upper = entry->upper == OWN;
    TRY(append(entry->path, name, length));
    if (*entry->lower) TRY(append(entry->lower, name, length));
    entry->type = 0;
    entry->upper = ABSENT;
    if (may_be_upper) TRY(look_in_upper(entry));
    if (entry->upper == OWN || !*entry->lower) return 0;
    struct stat status;
    int error = REAL(lstat, entry->lower, &status);
    if (error) return error == -ENOENT ? 0 : error;
    entry->type = status.st_mode & S_IFMT;
    if (!S_ISDIR(entry->type) || is_in_place(entry)) return 0;
    /* A descriptor of a moved directory must tell where it is now, and only an upper one does. */
    lock();
    error = copy_up(entry, false);
    unlock();
    return error;
}

static int walk_to(const char *text, size_t length, enum last, struct entry *, struct walk *);

__attribute__((noinline)) static int follow_link(struct entry *entry, struct walk *walk) {
    if (++walk->links > MOST_LINKS) return -ELOOP;
    char target[PATH_MAX];
    TRY(read_link(entry->upper == OWN ? upper_path(entry->path, target) : entry->lower, target));
    /* Only the kernel can follow a descriptor's link to a pipe, a socket or a nameless file. */
    struct stat status;
    if (below(entry->path, "/proc") && !REAL(stat, entry->lower, &status) &&
        (*target == '/' ? !status.st_nlink : strchr(target, ':') != NULL)) {
        entry->type = status.st_mode & S_IFMT;
        return 0;
    }
    size_t parent = *target == '/' ? 0 : strrchr(entry->path, '/') + 1 - entry->path;
    char text[parent + strlen(target) + 1];
    strcpy(mempcpy(text, entry->path, parent), as_job_sees(target));
    return walk_to(text, strlen(text), FOLLOW_LINK, entry, walk);
}

static int walk_to(const char *text, size_t length, enum last last, struct entry *entry,
                   struct walk *walk) {
    bool follow = last == FOLLOW_LINK;
    while (length && text[length - 1] == '/') length--;
    /* The run's directory is there even if the job has deleted a folder above it. */
    if (!length || (!strncmp(text, settings.run, length) && !settings.run[length])) {
        *(char *)mempcpy(entry->path, text, length) = '\0';
        strcpy(stpcpy(entry->lower, "/"), entry->path);
        entry->type = S_IFDIR;
        entry->upper = length ? ABSENT : OWN;
        return 0;
    }
    if (follow && recall(text, length, entry, walk)) return 0;
    const char *name = (char *)memrchr(text, '/', length) + 1;
    size_t name_length = text + length - name;
    TRY(walk_to(text, name - text, FOLLOW_LINK, entry, walk));
    if (!S_ISDIR(entry->type)) return entry->type ? -ENOTDIR : -ENOENT;
    if (name_length == 2 && !memcmp(name, "..", 2)) {
        char *parent = strdupa(entry->path);
        TRY(walk_to(parent, *parent ? strrchr(parent, '/') - parent : 0, FOLLOW_LINK, entry, walk));
    } else if (name_length != 1 || *name != '.') {
        TRY(descend(entry, name, name_length));
    }
    walk->through_proc |= below(entry->path, "/proc") != NULL;
    if (follow && S_ISLNK(entry->type)) TRY(follow_link(entry, walk));
    if (follow && S_ISDIR(entry->type) && !walk->through_proc) remember(text, length, entry, walk);
    return 0;
}

/* A missing last name is no error: its entry has no type. */
int look_up(int directory, const char *path, enum last last, struct entry *entry) {
    if (!path) return -EFAULT;
    size_t length = strlen(path);
    if (!length || length >= PATH_MAX) return length ? -ENAMETOOLONG : -ENOENT;
    char joined[2 * PATH_MAX];
    if (*path != '/') {
        TRY(path_of_descriptor(directory, joined));
        struct stat status;
        if (directory != AT_FDCWD && !REAL(fstat, directory, &status) && !S_ISDIR(status.st_mode))
            return -ENOTDIR;
        if (*joined != '/') return -ENOENT;
        path = strcat(strcat(joined, "/"), path);
    }
    path = as_job_sees(path);
    size_t end = length = strlen(path);
    TRY(walk_to(path, length, last, entry, &(struct walk){.generation = generation()}));
    while (end && path[end - 1] == '/') end--;
    entry->slashed = end < length;
    entry->dotted = !end || (end > 1 && !memcmp(path + end - 2, "/.", 2)) ||
                    (end > 2 && !memcmp(path + end - 3, "/..", 3));
    return 0;
}

int require_existing(const struct entry *entry) {
    return !entry->type ? -ENOENT : entry->slashed && !S_ISDIR(entry->type) ? -ENOTDIR : 0;
}

int look_up_parent(const struct entry *entry, struct entry *parent) {
    size_t length = *entry->path ? strrchr(entry->path, '/') - entry->path : 0;
    return walk_to(entry->path, length, FOLLOW_LINK, parent,
                   &(struct walk){.generation = generation()});
}
