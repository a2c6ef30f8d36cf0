/* What the job's processes tell each other, as a real driver would: how much of the card each one
   holds, and whether any has asked. It is a mapped file in the run's directory. */
#include "virtual.h"

#include <fcntl.h>
#include <limits.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

static struct shared_usage {
    _Atomic bool size_was_read;
    struct slot {
        _Atomic int pid;
        _Atomic size_t bytes[MOST_DEVICES]; /* with the context, by the card's slot */
    } slots[MOST_HOLDERS];
} private_usage, *usage = &private_usage;

static void map_usage(void) {
    char path[PATH_MAX + 8];
    snprintf(path, sizeof path, "%s/usage", run_directory);
    int file = *run_directory ? open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0600) : -1;
    if (file < 0) return;
    void *shared = MAP_FAILED;
    if (!posix_fallocate(file, 0, sizeof *usage))
        shared = mmap(NULL, sizeof *usage, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    close(file);
    if (shared != MAP_FAILED) usage = shared;
}

static struct shared_usage *the_usage(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, map_usage);
    return usage;
}

static bool is_alive(int pid) { return pid && !kill(pid, 0); }

/* Called under memory.c's lock. */
void post_holding(size_t bytes) {
    static struct slot *own;
    int pid = getpid();
    if (own && own->pid != pid) own = NULL;
    for (int i = 0; !own && i < MOST_HOLDERS; i++) {
        struct slot *slot = &the_usage()->slots[i];
        int owner = slot->pid;
        bool vacant = owner == pid || !is_alive(owner);
        if (vacant && __sync_bool_compare_and_swap((int *)&slot->pid, owner, pid)) own = slot;
        for (int each = 0; own && each < MOST_DEVICES; each++) own->bytes[each] = 0;
    }
    if (own) own->bytes[slot_of(current_device()) % MOST_DEVICES] = bytes + card.context;
}

int list_holders(int card_slot, struct holder holders[MOST_HOLDERS]) {
    int count = 0;
    for (int i = 0; i < MOST_HOLDERS; i++) {
        struct slot *slot = &the_usage()->slots[i];
        size_t bytes = slot->bytes[card.gpus > 1 ? card_slot % MOST_DEVICES : 0];
        if (bytes && is_alive(slot->pid)) holders[count++] = (struct holder){slot->pid, bytes};
    }
    return count;
}

/* A script may choose its batch size by what nvidia-smi said, in a process that is no stage. So
   each process that allocates afterwards takes the note as its own. */

static _Atomic pid_t noted_by;

static bool is_only_shown;

void willfit_only_show_size(void) { is_only_shown = true; }

void note_size_read(void) {
    if (is_only_shown) return;
    the_usage()->size_was_read = true;
    noted_by = getpid();
    note("reads-size", current_site(false), "");
}

void adopt_size_read(void) {
    if (!the_usage()->size_was_read || noted_by == getpid()) return;
    noted_by = getpid();
    note("reads-size", 0, "");
}
