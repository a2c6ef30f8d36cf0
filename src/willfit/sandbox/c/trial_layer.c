/* Gives a side trial an upper layer of its own, so that it can read back the checkpoint that it
   saves. The job's files show in it through marks, and so are copied before they are changed. */
#include "guard.h"

static int join(char *path, const char *folder, const char *name) {
    return snprintf(path, PATH_MAX, "%s/%s", folder, name) < PATH_MAX ? 0 : -ENAMETOOLONG;
}

static int mirror(const char *from, const char *to, const char *run);

static int mirror_directory(const char *from, const struct stat *status, const char *to,
                            const char *run) {
    char *record = BUFFER, *lower = BUFFER, *inner_from = BUFFER, *inner_to = BUFFER;
    struct stat made;
    TRY(REAL(mkdir, to, S_IRWXU));
    TRY(REAL(stat, to, &made));
    long length = REAL(readlink, lower_record(status, record), lower, PATH_MAX - 1);
    if (length >= 0) {
        lower[length] = '\0';
        TRY(REAL(symlink, lower, lower_record_in(run, &made, record)));
    }
    struct listing listing = {0};
    int error = read_records(from, &listing);
    EACH_RECORD (each, listing) {
        if (error || is_dots(each->d_name)) continue;
        error = join(inner_from, from, each->d_name) ?: join(inner_to, to, each->d_name);
        error = error ?: mirror(inner_from, inner_to, run);
    }
    free_listing(&listing);
    return error ?: REAL(chmod, to, status->st_mode);
}

static int mirror(const char *from, const char *to, const char *run) {
    struct stat status;
    int error = REAL(lstat, from, &status);
    if (error) return error == -ENOENT ? 0 : error; /* a loader's worker may be at work */
    if (S_ISDIR(status.st_mode)) return mirror_directory(from, &status, to, run);
    char target[PATH_MAX + 2] = {MARK, '/'};
    if (S_ISLNK(status.st_mode)) target[TRY(REAL(readlink, from, target, PATH_MAX))] = '\0';
    else strcpy(target + 2, from);
    return REAL(symlink, target, to);
}

static int start_layer(char *root, const char *jobs_root, const char *run) {
    char *from = BUFFER, *to = BUFFER;
    TRY(join(from, jobs_root, "files"));
    TRY(join(to, root, "files"));
    return mirror(from, to, run);
}

static int make_root(char *root, const char *jobs_root) {
    snprintf(root, PATH_MAX, "%s/trial-%ld", jobs_root, REAL(getpid, 0));
    return REAL(mkdir, root, S_IRWXU);
}

/* In the fork, once it shares no memory. If it succeeds, nothing is let through any more. */
bool willfit_start_trial_layer(void) {
    char run[PATH_MAX], memory[PATH_MAX], records[PATH_MAX];
    if (!guarding_files() || make_root(run, settings.run) || make_root(memory, settings.memory) ||
        join(records, run, "lower") || REAL(mkdir, records, S_IRWXU) ||
        start_layer(run, settings.run, run) || start_layer(memory, settings.memory, run))
        return false;
    settings.run = strdup(run), settings.memory = strdup(memory), settings.is_trial = true;
    make_lock_anew();
    forget_directories();
    return true;
}

bool willfit_has_trial_layer(void) { return settings.is_trial; }

static void remove_tree(const char *path) {
    if (REAL(unlink, path) != -EISDIR) return;
    char *inner = BUFFER;
    struct listing listing = {0};
    REAL(chmod, path, S_IRWXU);
    read_records(path, &listing);
    EACH_RECORD (each, listing)
        if (!is_dots(each->d_name) && !join(inner, path, each->d_name)) remove_tree(inner);
    free_listing(&listing);
    REAL(rmdir, path);
}

/* In the process that forked it, once the trial has ended. */
void willfit_remove_trial_layer(int trial) {
    char root[PATH_MAX];
    for (int i = 0; i < 2 && guarding_files(); i++) {
        snprintf(root, PATH_MAX, "%s/trial-%d", i ? settings.memory : settings.run, trial);
        remove_tree(root);
    }
}
