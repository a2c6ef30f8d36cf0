#include "pool.h"

#include <stdlib.h>
#include <string.h>

struct slab {
    struct slab *next;
    struct block blocks[256];
};

static void *or_abort(void *memory) {
    if (!memory) abort();
    return memory;
}

static struct block *new_block(struct pool *pool) {
    if (!pool->spare) {
        struct slab *slab = or_abort(malloc(sizeof *slab));
        slab->next = pool->slabs, pool->slabs = slab;
        for (size_t i = 0; i < sizeof slab->blocks / sizeof *slab->blocks; i++) {
            slab->blocks[i].pool = pool;
            forget(&slab->blocks[i]);
        }
    }
    struct block *block = pool->spare;
    pool->spare = block->after;
    return block;
}

void forget(struct block *block) { block->after = block->pool->spare, block->pool->spare = block; }

void end_pool(struct pool *pool) {
    for (struct slab *slab = pool->slabs, *next; slab; slab = next) next = slab->next, free(slab);
    free(pool->free.at), free(pool->holes.at);
}

static bool precedes(const struct block *one, const struct block *other) {
    if (other->use == FREE && one->size != other->size) return one->size < other->size;
    return one->segment != other->segment ? one->segment < other->segment
                                          : one->offset < other->offset;
}

static long index_for(const struct sorted *list, const struct block *block) {
    long low = 0, high = list->count;
    while (low < high) {
        long middle = (low + high) / 2;
        if (precedes(list->at[middle], block))
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

long first_of_size(const struct pool *pool, int64_t size) {
    return index_for(&pool->free, &(struct block){.size = size, .segment = -1, .use = FREE});
}

static struct sorted *list_of(struct block *block) {
    return block->use == FREE ? &block->pool->free : &block->pool->holes;
}

struct block *new_segment(struct pool *pool, int64_t segment, int64_t size) {
    struct block *block = new_block(pool);
    *block = (struct block){.size = size, .segment = segment, .pool = pool};
    return block;
}

struct block *take(struct block *block) {
    struct sorted *list = list_of(block);
    long index = index_for(list, block);
    memmove(list->at + index, list->at + index + 1, (--list->count - index) * sizeof *list->at);
    block->use = USED;
    return block;
}

struct block *cut(struct block *block, int64_t size) {
    struct block *rest = new_block(block->pool);
    *rest = *block;
    rest->size -= size, rest->offset += size, rest->before = block;
    if (rest->after) rest->after->before = rest;
    block->size = size, block->after = rest;
    return rest;
}

static struct block *joined(struct block *first, struct block *second) {
    first->size += second->size, first->after = second->after;
    if (first->after) first->after->before = first;
    forget(second);
    return first;
}

struct block *give(struct block *block, enum use use) {
    if (block->before && block->before->use == use) block = joined(take(block->before), block);
    if (block->after && block->after->use == use) block = joined(block, take(block->after));
    block->use = use;
    struct sorted *list = list_of(block);
    if (list->count == list->room) {
        list->room = 2 * list->room + 16;
        list->at = or_abort(realloc(list->at, list->room * sizeof *list->at));
    }
    long index = index_for(list, block);
    memmove(list->at + index + 1, list->at + index, (list->count++ - index) * sizeof *list->at);
    return list->at[index] = block;
}
