/* What playing.py does with the models of caching.py and bfc.py, which explain the rules.

   A search replays millions of requests. A test holds both to the same outcomes. */
#include "pool.h"

#include <stdlib.h>

enum { CACHING, EXPANDABLE, DRIVER_POOL, BFC };
enum { EMPTY = -1, HOLD = -2, HOLD_WITHOUT_EMPTYING = -3, ABANDON = -4 };
enum { MiB = 1 << 20, SMALLEST_BLOCK = 512, SMALL_SEGMENT = 2 * MiB, BFC_ALIGNMENT = 256 };
#define ROOMY ((int64_t)1 << 60)

/* native.py fills these in, in this order. */
struct rules {
    int64_t kind, limit, span, oversize, segment, rounding, grows, collects;
    int64_t requests, names, streams, uses, convolutions;
};
struct request {
    int64_t name, size, stream;
};
struct scratch_use {
    int64_t position, convolution, stream, preferred, trial;
};

struct allocator {
    struct rules rules;
    int64_t reserved, peak_reserved, abandoned, segments, used, next_region;
    struct pool *pools; /* two for each stream */
};

static int64_t smaller(int64_t a, int64_t b) { return a < b ? a : b; }
static int64_t larger(int64_t a, int64_t b) { return a > b ? a : b; }
static int64_t round_up(int64_t size, int64_t unit) { return (size + unit - 1) / unit * unit; }

static bool reserve(struct allocator *it, int64_t size) {
    if (it->reserved + size > it->rules.limit) return false;
    it->peak_reserved = larger(it->peak_reserved, it->reserved += size);
    return true;
}

static int64_t page_of(struct allocator *it, struct pool *pool) {
    return pool->is_small ? SMALL_SEGMENT : it->rules.segment;
}

static bool release(struct allocator *it, struct block *block) {
    if (it->rules.kind != EXPANDABLE) {
        if (block->before || block->after) return false;
        it->reserved -= block->size;
        forget(take(block));
        return true;
    }
    int64_t page = page_of(it, block->pool), end = block->offset + block->size;
    int64_t first = round_up(block->offset, page), last = end / page * page;
    if (first >= last) return false;
    struct block *pages = take(block);
    if (first > block->offset) pages = cut(block, first - block->offset), give(block, FREE);
    if (last < end) give(cut(pages, last - first), FREE);
    give(pages, HOLE);
    it->reserved -= last - first;
    return true;
}

static void release_all(struct allocator *it, struct pool *pool) {
    for (long kept = 0; kept < pool->free.count;) /* what is left of a block is smaller */
        kept += !release(it, pool->free.at[pool->free.count - 1 - kept]);
}

static void empty_cache(struct allocator *it) {
    if (it->rules.kind == DRIVER_POOL) it->reserved = round_up(it->used, 32 * MiB);
    if (it->rules.kind == DRIVER_POOL || it->rules.kind == BFC) return;
    it->reserved -= it->abandoned, it->abandoned = 0;
    for (long i = 0; i < 2 * it->rules.streams; i++) release_all(it, &it->pools[i]);
}

static int64_t with_hole(struct block *block) {
    return block->size + (block->after && block->after->use == HOLE ? block->after->size : 0);
}

static struct block *find(struct allocator *it, struct pool *pool, int64_t size) {
    struct block **at = pool->free.at;
    long index = first_of_size(pool, size);
    if (index == pool->free.count) return NULL;
    while (it->rules.kind == EXPANDABLE && index + 1 < pool->free.count &&
           with_hole(at[index + 1]) < with_hole(at[index]))
        index++;
    int64_t oversize = it->rules.oversize;
    int64_t wasteful = size < oversize ? oversize : size + it->rules.rounding;
    return at[index]->size >= wasteful ? NULL : at[index];
}

static struct block *start_of_room(struct pool *pool, int64_t size) {
    for (long i = 0; i < pool->holes.count; i++) {
        struct block *start = pool->holes.at[i];
        if (start->before && start->before->use == FREE) start = start->before;
        int64_t room = 0;
        for (struct block *next = start; next && next->use != USED; next = next->after)
            if ((room += next->size) >= size) return start;
    }
    return NULL;
}

static struct block *expand(struct allocator *it, struct pool *pool, int64_t size) {
    int64_t page = page_of(it, pool), span = round_up(larger(it->rules.span, size), page);
    struct block *start = start_of_room(pool, size);
    if (!start) start = give(new_segment(pool, it->segments++, span), HOLE);
    for (int64_t mapped; (mapped = start->use == FREE ? start->size : 0) < size;) {
        struct block *hole = mapped ? start->after : start;
        int64_t length = smaller(round_up(size - mapped, page), hole->size);
        if (!reserve(it, length)) return NULL;
        if (take(hole)->size > length) give(cut(hole, length), HOLE);
        start = give(hole, FREE);
    }
    return start;
}

static struct block *grow(struct allocator *it, struct pool *pool, int64_t size) {
    if (it->rules.kind == EXPANDABLE) return expand(it, pool, size);
    size = size < 10 * MiB ? page_of(it, pool) : round_up(size, SMALL_SEGMENT);
    return reserve(it, size) ? give(new_segment(pool, it->segments++, size), FREE) : NULL;
}

static bool release_oversize(struct allocator *it, struct pool *pool, int64_t size) {
    if (it->rules.kind == EXPANDABLE) return false;
    int64_t wanted = larger(size, it->rules.oversize);
    long least = first_of_size(pool, it->rules.oversize), enough = first_of_size(pool, wanted);
    for (long i = smaller(enough, pool->free.count - 1); i >= least && wanted > 0; i--) {
        wanted -= pool->free.at[i]->size;
        release(it, pool->free.at[i]);
    }
    return wanted <= 0;
}

static struct block *extend_bfc(struct allocator *it, int64_t size) {
    int64_t left = smaller(it->rules.limit, ROOMY) - it->reserved;
    left = left / BFC_ALIGNMENT * BFC_ALIGNMENT;
    if (size > left) return NULL;
    bool had_to_double = size > it->next_region;
    while (size > it->next_region) it->next_region *= 2;
    int64_t region = smaller(round_up(it->next_region, BFC_ALIGNMENT), left);
    if (!had_to_double) it->next_region = smaller(2 * it->next_region, 2 * ROOMY);
    reserve(it, region);
    return give(new_segment(it->pools, it->segments++, region), FREE);
}

static bool release_free_regions(struct allocator *it, int64_t size) {
    struct pool *pool = it->pools;
    int64_t idle = 0, left = smaller(it->rules.limit, ROOMY) - it->reserved;
    for (long i = 0; i < pool->free.count; i++)
        if (!pool->free.at[i]->before && !pool->free.at[i]->after) idle += pool->free.at[i]->size;
    if (!it->rules.collects || size > left + idle) return false;
    release_all(it, pool);
    return idle;
}

static struct block *allocate_bfc(struct allocator *it, int64_t size) {
    struct block *block = find(it, it->pools, size);
    if (!block) block = extend_bfc(it, size);
    if (!block && release_free_regions(it, size)) block = extend_bfc(it, size);
    if (!block) return NULL;
    if (take(block)->size >= 2 * size || block->size - size >= 128 * MiB)
        give(cut(block, size), FREE);
    return block;
}

static struct block *allocate(struct allocator *it, int64_t size, int64_t stream) {
    if (it->rules.kind == BFC) return allocate_bfc(it, size);
    if (it->rules.kind == DRIVER_POOL) {
        if (!reserve(it, larger(0, round_up(it->used + size, 32 * MiB) - it->reserved))) return NULL;
        it->used += size;
        return new_segment(it->pools, 0, size);
    }
    struct pool *pool = &it->pools[2 * stream + (size <= MiB)];
    struct block *block = find(it, pool, size);
    if (!block) block = grow(it, pool, size);
    if (!block && release_oversize(it, pool, size)) block = grow(it, pool, size);
    if (!block) empty_cache(it), block = grow(it, pool, size);
    if (!block) return NULL;
    int64_t rest = take(block)->size - size;
    bool splits = pool->is_small || it->rules.kind == EXPANDABLE
                      ? rest >= SMALLEST_BLOCK
                      : rest > MiB && size < it->rules.oversize;
    if (splits) give(cut(block, size), FREE);
    return block;
}

static void free_block(struct allocator *it, struct block *block) {
    if (it->rules.kind == DRIVER_POOL)
        it->used -= block->size, forget(block);
    else
        give(block, FREE);
}

static bool borrow(struct allocator *it, int64_t size, int64_t stream) {
    struct block *block = allocate(it, size, stream);
    if (block) free_block(it, block);
    return block;
}

static void convolve(struct allocator *it, const struct scratch_use *use, bool *is_lean) {
    if (use->trial) {
        if (use->trial <= it->rules.limit - it->reserved) borrow(it, use->trial, use->stream);
        empty_cache(it);
    }
    if (use->preferred && !*is_lean) *is_lean = !borrow(it, use->preferred, use->stream);
}

static bool meet(struct allocator *it, struct request request, struct block **blocks) {
    if (request.name == EMPTY) return empty_cache(it), true;
    if (request.name < 0) {
        if (request.name == HOLD && it->reserved + request.size > it->rules.limit) empty_cache(it);
        return reserve(it, request.size);
    }
    struct block **block = &blocks[request.name];
    if (request.size > 0) return (*block = allocate(it, request.size, request.stream));
    if (*block) free_block(it, *block);
    *block = NULL;
    return true;
}

/* Returns the position of the request that fails, or -1. */
int64_t willfit_replay(const struct rules *rules, const struct request *requests,
                       const struct scratch_use *uses, int64_t *peak_reserved) {
    struct allocator it = {.rules = *rules, .pools = calloc(2 * rules->streams, sizeof *it.pools)};
    it.next_region = rules->grows ? 2 * MiB : smaller(rules->limit, ROOMY);
    struct block **blocks = calloc(rules->names, sizeof *blocks);
    bool *lean = calloc(rules->convolutions, sizeof *lean);
    if (!it.pools || !blocks || !lean) abort();
    for (long i = 0; i < rules->streams; i++) it.pools[2 * i + 1].is_small = true;
    int64_t position = 0, failed_at = -1;
    for (long i = 0, use = 0; i < rules->requests && failed_at < 0; i++) {
        if (requests[i].name == ABANDON) {
            it.abandoned -= requests[i].size;
            continue;
        }
        for (; use < rules->uses && uses[use].position == position; use++)
            convolve(&it, &uses[use], &lean[uses[use].convolution]);
        if (!meet(&it, requests[i], blocks)) failed_at = position;
        position++;
    }
    *peak_reserved = it.peak_reserved;
    for (long i = 0; i < 2 * rules->streams; i++) end_pool(&it.pools[i]);
    free(it.pools), free(blocks), free(lean);
    return failed_at;
}
