/* The BFC allocator's live blocks, and what is known of each one's contents. The probe says what
   an operation leaves there (probe/values); copies are followed here. */
#include "virtual.h"

#include <pthread.h>
#include <search.h>
#include <stdlib.h>
#include <string.h>

struct block {
    char *start;
    size_t requested, size;
    struct contents contents;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static void *blocks;

static int compare(const void *left, const void *right) {
    const struct block *a = left, *b = right;
    return (a->start >= b->start + b->size) - (b->start >= a->start + a->size);
}

/* The caller's tensor keeps the block alive. */
static struct block *block_at(const void *address) {
    pthread_mutex_lock(&lock);
    struct block key = {.start = (char *)address, .size = 1};
    struct block **node = tfind(&key, &blocks, compare), *block = node ? *node : NULL;
    pthread_mutex_unlock(&lock);
    return block;
}

void add_block(void *start, size_t requested, size_t size) {
    struct block *block = malloc(sizeof *block);
    if (!block) abort();
    *block = (struct block){start, requested, size, {UNSEEN, 0}};
    pthread_mutex_lock(&lock);
    tsearch(block, &blocks, compare);
    pthread_mutex_unlock(&lock);
}

size_t remove_block(void *start) {
    struct block *block = block_at(start);
    if (!block) return 0;
    size_t size = block->size;
    if (block->contents.state == KNOWN && size > LARGEST_KEPT_COPY) forget(start, size);
    pthread_mutex_lock(&lock);
    tdelete(block, &blocks, compare);
    pthread_mutex_unlock(&lock);
    return free(block), size;
}

size_t requested_size_of(const void *address) {
    struct block *block = block_at(address);
    return block ? block->requested : 0;
}

void willfit_get_contents(const void *address, struct contents *contents) {
    struct block *block = block_at(address);
    *contents = block ? block->contents : (struct contents){UNSEEN, 0};
}

/* A part that is known does not make the whole so. */
void willfit_set_contents(void *address, size_t size, int state, uint64_t pattern) {
    struct block *block = block_at(address);
    if (!block || (state == KNOWN && size < block->requested)) return;
    if (state != KNOWN && block->contents.state == KNOWN && size > LARGEST_KEPT_COPY)
        forget(address, size);
    block->contents = (struct contents){state, pattern};
}

/* Data that the script puts on the card often comes back, as it does for tf.data, and its values
   may then decide shapes. TensorFlow's probe sees which uploads are weights, and drops those. */
static bool keeps_upload(size_t size) { return size <= 1 << 20 || bfc_serves_tensorflow(); }

/* An operation such as Where reads the size of its result back. */
static _Thread_local struct answer answer;

struct answer answer_reads(struct answer inner) {
    struct answer outer = answer;
    return answer = inner, outer;
}

/* One count is as wide as the operation finds enough. */
bool give_answer(void *host, size_t size) {
    bool is_narrower = size == sizeof(int32_t) && answer.size == sizeof(int64_t);
    return answer.bytes && (size == answer.size || is_narrower) && memcpy(host, answer.bytes, size);
}

/* The probe judges the script's own reads. It learns here what one of its making met, and is told
   of any other, such as NumPy's through the buffer protocol. */
static _Thread_local struct contents *reader;
void willfit_read_into(struct contents *contents) { reader = contents; }

static void (*_Atomic on_read)(void *to, size_t size, uint64_t pattern);
void willfit_hear_reads(__typeof__(*on_read) *callback) { on_read = callback; }

/* Zeros cost no RAM. They will do for weights, but not for a mask. */
static void fill(char *to, size_t size, struct contents contents) {
    bool matters = contents.state == BOUND || contents.state == PRESUMED;
    if (size > LARGEST_KEPT_COPY && !(matters && contents.pattern)) return hollow_out(to, size);
    for (size_t at = 0; at < size; at += sizeof contents.pattern)
        memcpy(to + at, &contents.pattern, smaller(sizeof contents.pattern, size - at));
}

static void read_made_up(void *to, size_t size, struct contents contents) {
    enum { LONGEST_SHAPE = 64 };
    fill(to, size, contents);
    /* A block that no result lies in is the operation's own scratch. */
    bool may_be_size = contents.state == DECISIVE || (contents.state == UNSEEN && size >= 4);
    __typeof__(*on_read) *callback = on_read;
    if (reader || answer.is_harmless || !bfc_serves_tensorflow() || give_answer(to, size)) return;
    if (may_be_size && size <= LONGEST_SHAPE) note("unknown-shape", bfc_site(false), "");
    else if (callback && is_scripts_own_work()) callback(to, size, contents.pattern);
}

bool copy_block(void *to, const void *from, size_t size) {
    struct block *target = on_device(to) ? block_at(to) : NULL;
    struct block *source = on_device(from) ? block_at(from) : NULL;
    if (!target && !source) return false;
    struct contents contents = {on_device(from) ? UNSEEN : KNOWN, 0};
    if (source) contents = source->contents;
    else if (!keeps_upload(size)) contents.state = UNSEEN;
    bool is_large_upload = !on_device(from) && size > LARGEST_KEPT_COPY;
    if (contents.state == KNOWN && is_large_upload) upload_lightly(to, from, size);
    else if (contents.state == KNOWN) memmove(to, from, size);
    else if (!on_device(to)) read_made_up(to, size, contents);
    if (target) willfit_set_contents(to, size, contents.state, contents.pattern);
    else if (reader) *reader = contents;
    return true;
}
