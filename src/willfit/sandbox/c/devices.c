/* Pipes, terminals, other devices and locks cannot be copied to the upper layer, and others may be
   at their far end. So the job gets only its own, and those that lead nowhere. */
#include "guard.h"

#include <sys/file.h>
#include <sys/ioctl.h>
#include <sys/sysmacros.h>

enum { MEMORY = 1, TERMINAL = 5, FIRST_PSEUDO_TERMINAL = 136, LAST_PSEUDO_TERMINAL = 143 };
#define OWN_TERMINAL makedev(TERMINAL, 0)
#define NEW_TERMINAL makedev(TERMINAL, 2)

/* A terminal's number is used again once it is closed, but not with the same time. */
static char *terminal_record(const struct stat *status, char *buffer) {
    snprintf(buffer, PATH_MAX, "%s/terminal-%lu-%ld.%ld", settings.run, status->st_rdev,
             status->st_ctim.tv_sec, status->st_ctim.tv_nsec);
    return buffer;
}

static void claim_new_terminal(int descriptor) {
    struct stat status;
    unsigned number;
    char path[32];
    if (REAL(ioctl, descriptor, TIOCGPTN, &number)) return;
    snprintf(path, sizeof path, "/dev/pts/%u", number);
    if (!REAL(stat, path, &status)) REAL(mknod, terminal_record(&status, BUFFER), S_IFREG | 0600);
}

static bool is_harmless_device(const struct stat *status) {
    enum { NOTHING = 3, ZERO = 5, FULL = 7, RANDOM = 8, URANDOM = 9 };
    unsigned kind = major(status->st_rdev), unit = minor(status->st_rdev);
    if (!S_ISCHR(status->st_mode)) return false;
    if (kind == MEMORY) return unit == NOTHING || unit == ZERO || (unit >= FULL && unit <= URANDOM);
    if (settings.is_trial) return false;
    if (kind >= FIRST_PSEUDO_TERMINAL && kind <= LAST_PSEUDO_TERMINAL)
        return !REAL(access, terminal_record(status, BUFFER), F_OK);
    return status->st_rdev == OWN_TERMINAL || status->st_rdev == NEW_TERMINAL;
}

static bool is_standard_input(const struct stat *status) {
    struct stat input;
    return !REAL(fstat, STDIN_FILENO, &input) && input.st_dev == status->st_dev &&
           input.st_ino == status->st_ino;
}

/* Even to read: what the job took from a pipe or a terminal would be lost to its real reader. */
int check_conduit(const struct entry *entry) {
    struct stat status;
    if (!S_ISCHR(entry->type) && !S_ISFIFO(entry->type)) return 0;
    if (is_let_through(entry) || (S_ISFIFO(entry->type) && entry->upper == OWN)) return 0;
    TRY(REAL(stat, PHYSICAL(entry), &status));
    if (is_harmless_device(&status) || is_standard_input(&status)) return 0;
    note("conduit", entry->path);
    return -EACCES;
}

long open_conduit(const struct entry *entry, int flags, mode_t mode) {
    TRY(check_conduit(entry));
    int file = TRY(REAL(open, PHYSICAL(entry), flags, mode));
    struct stat status;
    if (!REAL(fstat, file, &status) && status.st_rdev == NEW_TERMINAL) claim_new_terminal(file);
    return file;
}

static bool is_outside(int descriptor) {
    char path[PATH_MAX];
    struct entry entry;
    struct stat status;
    if (REAL(fstat, descriptor, &status) || is_harmless_device(&status)) return false;
    if (path_of_descriptor(descriptor, path)) return true;
    if (*path != '/' || !status.st_nlink || as_job_sees(path) != path) return false;
    return look_up(AT_FDCWD, path, KEEP_LINK, &entry) || !is_let_through(&entry);
}

/* The filter passes the requests that only ask. Others can work through a descriptor that was
   opened for reading, as those of chattr and stty do. */
long control_device(long arguments[5]) {
    unsigned request = arguments[1];
    if (request == FIOSETOWN || request == SIOCSPGRP || is_outside(arguments[0])) return -ENOTTY;
    return real_call(SYS_ioctl, arguments);
}

/* Even a reader's lock on a real file would keep the user's other programs from writing it. */
long lock_file(long number, long arguments[5]) {
    return is_outside(arguments[0]) ? 0 : real_call(number, arguments);
}
