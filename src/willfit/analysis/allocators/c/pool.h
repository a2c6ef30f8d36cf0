/* The blocks of one stream and size class. */
#include <stdbool.h>
#include <stdint.h>

#pragma GCC visibility push(hidden)

enum use { USED, FREE, HOLE }; /* a hole is an unmapped stretch of an expandable segment */

struct block {
    int64_t size, segment, offset; /* segments are numbered in the order of their addresses */
    enum use use;
    struct block *before, *after; /* within the segment */
    struct pool *pool;
};

struct sorted {
    struct block **at;
    long count, room;
};

struct pool {
    bool is_small;
    struct sorted free;  /* by size, and then by address */
    struct sorted holes; /* by address */
    struct block *spare; /* to be used again, linked by `after` */
    struct slab *slabs;
};

/* The index of the first free block of at least this size. */
long first_of_size(const struct pool *pool, int64_t size);

/* A block is in a list of its pool unless it is USED, and only a USED block is cut or forgotten. */
struct block *new_segment(struct pool *pool, int64_t segment, int64_t size);
struct block *take(struct block *block);
struct block *cut(struct block *block, int64_t size);  /* returns the rest */
struct block *give(struct block *block, enum use use); /* returns it, merged with its like */
void forget(struct block *block);
void end_pool(struct pool *pool);

#pragma GCC visibility pop
