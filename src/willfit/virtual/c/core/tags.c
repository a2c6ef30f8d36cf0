/* A tag for each block of PyTorch's, in which the probe says whether it keeps a note of the
   block's values (probe/values/torch/contents.py). It is told only what befalls those that have one. */
#include "virtual.h"

#include <pthread.h>
#include <sys/mman.h>

enum { UNIT = 512 };
static uint16_t *tags;
uintptr_t willfit_block_changes[BLOCK_RING];
size_t willfit_block_change_count;

void *willfit_make_tags(void) {
    int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
    size_t size = ARENA_SIZE / UNIT * sizeof *tags;
    void *made = mmap(NULL, size, PROT_READ | PROT_WRITE, flags, -1, 0);
    if (made == MAP_FAILED) return NULL;
    madvise(made, size, MADV_NOHUGEPAGE);
    return tags = made;
}

uint16_t *tag_of(const void *block) {
    if (!tags || !on_device(block) || (uintptr_t)block % UNIT) return NULL;
    return &tags[((uintptr_t)block - ARENA_START) / UNIT];
}

void report_change(const void *block, enum block_change change) {
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    uintptr_t entry = (uintptr_t)block << 2 | change;
    pthread_mutex_lock(&lock);
    willfit_block_changes[willfit_block_change_count % BLOCK_RING] = entry;
    willfit_block_change_count++;
    pthread_mutex_unlock(&lock);
}

void lose_values(const void *block, uint16_t new_tag) {
    uint16_t *tag = tag_of(block);
    if (!tag || (*tag && *tag < UNFOLLOWED)) report_change(block, VALUES_LOST);
    if (tag && *tag != new_tag) *tag = new_tag;
}
