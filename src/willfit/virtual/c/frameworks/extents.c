/* Where each live block of PyTorch's begins. NCCL is given bare addresses, and the probe knows
   values by block. */
#include "virtual.h"

#include <pthread.h>
#include <search.h>
#include <stdlib.h>

struct extent {
    char *start, *end;
    size_t serial, requested;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static void *extents;
size_t willfit_blocks_made;

static int compare(const void *left, const void *right) {
    const struct extent *a = left, *b = right;
    return (a->start >= b->end) - (b->start >= a->end);
}

void add_extent(char *start, size_t size, size_t requested) {
    struct extent *extent = malloc(sizeof *extent);
    if (!extent) abort();
    pthread_mutex_lock(&lock);
    *extent = (struct extent){start, start + size, willfit_blocks_made++, requested};
    tsearch(extent, &extents, compare);
    pthread_mutex_unlock(&lock);
}

static char *look_up(char *address, bool remove) {
    struct extent key = {address, address + 1, 0, 0};
    pthread_mutex_lock(&lock);
    struct extent **node = tfind(&key, &extents, compare), *extent = node ? *node : NULL;
    char *start = extent ? extent->start : NULL;
    if (extent && remove) tdelete(&key, &extents, compare), free(extent);
    pthread_mutex_unlock(&lock);
    return start;
}

void remove_extent(char *start) { look_up(start, true); }
char *willfit_start_of_block(char *address) { return look_up(address, false); }

static struct {
    size_t first, end, (*next)[3], room;
} search;

static void note_if_wanted(const void *node, VISIT visit, int depth) {
    const struct extent *extent = *(struct extent *const *)node;
    if ((visit != postorder && visit != leaf) || !search.room) return;
    if (extent->serial < search.first || extent->serial >= search.end) return;
    size_t *found = *search.next++;
    found[0] = (size_t)extent->start, found[1] = extent->requested, search.room--;
}

/* The address, request and device of the live blocks among those made from `first` up to `end`. */
size_t willfit_blocks_kept(size_t first, size_t end, size_t found[][3], size_t room) {
    pthread_mutex_lock(&lock);
    search = (__typeof__(search)){first, end, found, room};
    twalk(extents, note_if_wanted);
    size_t count = room - search.room;
    pthread_mutex_unlock(&lock);
    for (size_t i = 0; i < count; i++) found[i][2] = find_region((void *)found[i][0]).device;
    return count;
}
