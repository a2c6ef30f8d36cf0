/* The driver's own memory pool, behind cudaMallocAsync. The real one can move free pages to where
   they are wanted, so this one has no gaps: it holds the bytes in use, in whole chunks, until it is
   trimmed. analysis/allocators/caching.py has the same model. */
#include "virtual.h"

#include <pthread.h>
#include <search.h>
#include <stdlib.h>

enum { ALIGNMENT = 512, CHUNK = 32 << 20 };
enum { WASTE_PERCENT = 5 }; /* what partly used pages might add, for the range */

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static size_t used, reserved;
static size_t most_used, most_reserved; /* the script can reset these */
static size_t most_since_asked, graph_bytes;

struct block {
    char *start;
    size_t size;
};

static void *live_blocks;

static int compare(const void *left, const void *right) {
    const struct block *a = left, *b = right;
    return (a->start > b->start) - (a->start < b->start);
}

/* Capacity */

static void widen_range(void) {
    static size_t highest;
    if (used + graph_bytes <= highest) return;
    highest = used + graph_bytes;
    may_take_more(graph_bytes + used / 100 * WASTE_PERCENT);
}

/* What a graph allocates and frees when it runs comes from memory that all graphs share, and that
   the driver may keep from the pool for good. */
void keep_for_graphs(size_t size) {
    pthread_mutex_lock(&lock);
    graph_bytes = larger(graph_bytes, size);
    widen_range();
    pthread_mutex_unlock(&lock);
}

static void *take(size_t size) {
    size_t wanted = larger(round_up(used + size, CHUNK), reserved);
    if (wanted > reserved && !charge(wanted - reserved, true)) return NULL;
    reserved = wanted;
    char *start = take_addresses(size);
    if (!start) return NULL;
    struct block *block = malloc(sizeof *block);
    if (!block) abort();
    *block = (struct block){start, size};
    tsearch(block, &live_blocks, compare);
    used += size;
    most_used = larger(most_used, used);
    most_reserved = larger(most_reserved, reserved);
    most_since_asked = larger(most_since_asked, used);
    torch_allocated(block->start, size, used, reserved);
    widen_range();
    return block->start;
}

/* What others allocate is counted as it is, outside the framework's pool. */
int cudaMallocAsync(void **pointer, size_t size) {
    const void *caller = __builtin_return_address(0);
    if (!size || !torch_pools(caller)) return allocate_device(pointer, size, caller);
    static _Atomic int owner = -1; /* there is one pool */
    if (owner >= 0 && owner != current_device())
        return refuse("backend:cudaMallocAsync on several GPUs of one process", NOT_SUPPORTED);
    owner = current_device();
    if (torch_is_sounding()) return *pointer = NULL, SUCCESS;
    pthread_mutex_lock(&lock);
    *pointer = take(round_up(size, ALIGNMENT));
    pthread_mutex_unlock(&lock);
    return *pointer ? SUCCESS : OUT_OF_MEMORY;
}

int cudaFreeAsync(void *pointer) {
    pthread_mutex_lock(&lock);
    struct block **node = tfind(&(struct block){.start = pointer}, &live_blocks, compare);
    struct block *block = node ? *node : NULL;
    if (block) {
        tdelete(block, &live_blocks, compare);
        return_addresses(block->start, block->size);
        used -= block->size;
        torch_freed(pointer, block->size);
    }
    pthread_mutex_unlock(&lock);
    if (!block) return free_device(pointer);
    return free(block), SUCCESS;
}

int cudaMemPoolTrimTo(void *pool, size_t keep) {
    pthread_mutex_lock(&lock);
    size_t wanted = round_up(larger(used, smaller(keep, reserved)), CHUNK);
    if (wanted < reserved) refund(reserved - wanted, true);
    reserved = wanted;
    pthread_mutex_unlock(&lock);
    return SUCCESS;
}

/* How far use has been above its present level since the last call. */
size_t take_pool_rise(void) {
    pthread_mutex_lock(&lock);
    size_t rise = most_since_asked - used;
    most_since_asked = used;
    pthread_mutex_unlock(&lock);
    return rise;
}

/* Statistics */

enum { RESERVED_NOW = 5, RESERVED_HIGH, USED_NOW, USED_HIGH };

int cudaDeviceGetDefaultMemPool(void **pool) { return *pool = &live_blocks, SUCCESS; }

int cudaMemPoolGetAttribute(void *pool, int attribute, uint64_t *value) {
    switch (attribute) {
    case RESERVED_NOW: return *value = reserved, SUCCESS;
    case RESERVED_HIGH: return *value = most_reserved, SUCCESS;
    case USED_NOW: return *value = used, SUCCESS;
    case USED_HIGH: return *value = most_used, SUCCESS;
    default: return refuse(__func__, NOT_SUPPORTED);
    }
}

int cudaMemPoolSetAttribute(void *pool, int attribute) {
    if (attribute == RESERVED_HIGH) most_reserved = reserved;
    if (attribute == USED_HIGH) most_used = used;
    return SUCCESS;
}

/* Graphs have no statistics of their own here. */
int cudaDeviceGetGraphMemAttribute(int device, int attribute, uint64_t *value) {
    return *value = 0, SUCCESS;
}

SAME_AS(cudaMallocAsync, cuMemAllocAsync);
SAME_AS(cudaFreeAsync, cuMemFreeAsync);
SAME_AS(cudaDeviceGetDefaultMemPool, cudaDeviceGetMemPool, cuDeviceGetDefaultMemPool,
        cuDeviceGetMemPool);
SAME_AS(cudaMemPoolTrimTo, cuMemPoolTrimTo);
SAME_AS(cudaMemPoolGetAttribute, cuMemPoolGetAttribute);
SAME_AS(cudaMemPoolSetAttribute, cuMemPoolSetAttribute);

DO_NOTHING(cudaMemPoolSetAccess, cudaDeviceSetGraphMemAttribute, cudaDeviceGraphMemTrim);
