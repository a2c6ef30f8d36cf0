/* Builds the upper layer. Everything is made under a staging name and renamed into place, so that
   a reader, who takes no lock, never sees it half made. */
#include "guard.h"

#include <linux/fs.h>
#include <sys/statfs.h>

char *lower_record_in(const char *run, const struct stat *directory, char *buffer) {
    snprintf(buffer, PATH_MAX, "%s/lower/%lu-%lu", run, directory->st_dev, directory->st_ino);
    return buffer;
}

char *lower_record(const struct stat *directory, char *buffer) {
    return lower_record_in(settings.run, directory, buffer);
}

char *fresh_staging(const struct entry *entry, char *buffer) {
    const char *root = below(entry->path, "/dev/shm") ? settings.memory : settings.run;
    snprintf(buffer, PATH_MAX, "%s/staging", root);
    if (REAL(unlink, buffer) == -EISDIR) REAL(rmdir, buffer);
    return buffer;
}

/* The job's permissions were checked before; these are ours, so they must not stand in the way. */
int place(const char *staging, const struct entry *entry) {
    char *upper = UPPER(entry), *folder = strndupa(upper, strrchr(upper, '/') - upper);
    struct stat staged, parent;
    TRY(REAL(lstat, staging, &staged));
    TRY(REAL(stat, folder, &parent));
    bool is_directory = S_ISDIR(staged.st_mode), is_closed = !(parent.st_mode & S_IWUSR);
    if (is_closed) REAL(chmod, folder, parent.st_mode | S_IWUSR);
    if (is_directory) REAL(chmod, staging, S_IRWXU), REAL(unlink, upper);
    int error = REAL(rename, staging, upper);
    if (is_directory && !error) REAL(chmod, upper, staged.st_mode);
    if (is_closed) REAL(chmod, folder, parent.st_mode);
    return error;
}

int mark(const struct entry *entry, const char *lower) {
    char target[PATH_MAX + 1] = {MARK}, *staging = fresh_staging(entry, BUFFER);
    TRY(REAL(symlink, strcat(target, lower), staging));
    return place(staging, entry);
}

/* The copy is ours, so its owner's permissions must be what we may do with the original. */
static mode_t permissions(const char *lower, const struct stat *status) {
    if (status->st_uid == geteuid() || !geteuid()) return status->st_mode & ALLPERMS;
    mode_t mode = status->st_mode & ALLPERMS & ~S_IRWXU;
    for (int right = X_OK; right <= R_OK; right <<= 1)
        if (!REAL(access, lower, right)) mode |= right << 6;
    return mode;
}

/* Only the stretches that hold data, and only if they leave half the disk free. */
static int copy_contents(int from, int to, const struct stat *status, const char *path) {
    struct statfs disk;
    if (!REAL(ioctl, to, FICLONE, from)) return 0;
    if (!REAL(fstatfs, to, &disk) &&
        status->st_blocks * 512.0 > disk.f_bavail * 0.5 * disk.f_bsize) {
        note("too-large", path);
        return -ENOSPC;
    }
    for (off_t start = 0; (start = REAL(lseek, from, start, SEEK_DATA)) >= 0;) {
        off_t end = TRY(REAL(lseek, from, start, SEEK_HOLE));
        REAL(lseek, to, start, SEEK_SET);
        while (start < end)
            if (!TRY(REAL(sendfile, to, from, &start, end - start))) return 0;
    }
    return 0;
}

static int stage_file(const char *staging, const struct entry *entry, const struct stat *status,
                      bool with_contents) {
    int to = TRY(REAL(open, staging, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600)), error = 0;
    if (with_contents) {
        int from = REAL(open, entry->lower, O_RDONLY | O_CLOEXEC);
        /* An unreadable file has no contents that the job could miss. */
        error = from >= 0         ? copy_contents(from, to, status, entry->path)
                : from == -EACCES ? 0
                                  : from;
        if (!error) error = REAL(ftruncate, to, status->st_size);
        if (from >= 0) REAL(close, from);
    }
    REAL(close, to);
    return error;
}

static int stage_directory(const char *staging, const char *lower) {
    struct stat made;
    TRY(REAL(mkdir, staging, S_IRWXU));
    TRY(REAL(stat, staging, &made));
    char *record = lower_record(&made, BUFFER);
    REAL(unlink, record);
    return REAL(symlink, lower, record);
}

static int copy_up_alone(struct entry *entry, bool with_contents) {
    char *staging = fresh_staging(entry, BUFFER);
    struct stat status;
    /* Another process may have been first. */
    if (S_ISDIR(entry->type) && !REAL(lstat, UPPER(entry), &status)) return entry->upper = OWN, 0;
    TRY(REAL(lstat, entry->lower, &status));
    if (S_ISDIR(entry->type)) {
        TRY(stage_directory(staging, entry->lower));
    } else if (S_ISREG(entry->type)) {
        TRY(stage_file(staging, entry, &status, with_contents));
    } else if (S_ISLNK(entry->type)) {
        char target[PATH_MAX];
        target[TRY(REAL(readlink, entry->lower, target, sizeof target - 1))] = '\0';
        TRY(REAL(symlink, target, staging));
    } else {
        TRY(REAL(mknod, staging, status.st_mode, status.st_rdev));
    }
    if (!geteuid()) REAL(lchown, staging, status.st_uid, status.st_gid);
    if (!S_ISLNK(entry->type)) REAL(chmod, staging, permissions(entry->lower, &status));
    struct timespec times[] = {status.st_atim, status.st_mtim};
    REAL(utimensat, AT_FDCWD, staging, times, AT_SYMLINK_NOFOLLOW);
    TRY(place(staging, entry));
    entry->upper = OWN;
    if (S_ISDIR(entry->type)) forget_directories();
    else *entry->lower = '\0';
    return 0;
}

static int copy_up_ancestors(const struct entry *entry) {
    struct entry ancestor;
    TRY(look_up_parent(entry, &ancestor));
    if (ancestor.upper == OWN) return 0;
    char *path = strdupa(entry->path);
    for (char *slash = path; (slash = strchr(slash + 1, '/')); *slash = '/') {
        *slash = '\0';
        TRY(look_up(AT_FDCWD, path, FOLLOW_LINK, &ancestor));
        if (ancestor.upper != OWN) TRY(copy_up_alone(&ancestor, false));
    }
    return 0;
}

int copy_up(struct entry *entry, bool with_contents) {
    if (entry->upper == OWN) return 0;
    if (below(entry->path, "/proc") || below(entry->path, "/sys")) return -EROFS;
    TRY(copy_up_ancestors(entry));
    return copy_up_alone(entry, with_contents);
}

/* Before a name is added to its directory or taken from it. */
int prepare_parent(const struct entry *entry) {
    struct entry parent;
    TRY(look_up_parent(entry, &parent));
    TRY(copy_up(&parent, false));
    return REAL(access, UPPER(&parent), W_OK | X_OK);
}
