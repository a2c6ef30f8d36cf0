/* Addresses for blocks that have no segment. Each takes a power of two, so that freed ones can be
   used again. */
#include "virtual.h"

#include <pthread.h>
#include <stdlib.h>

enum { SMALLEST_STRETCH = 32 << 20 };

struct spare {
    char *start;
    struct spare *next;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct size_class {
    struct spare *spare;
    char *unused, *end;
} classes[64];

static struct size_class *class_for(size_t size) { return &classes[64 - __builtin_clzl(size - 1)]; }

static char *take_from(struct size_class *class) {
    struct spare *spare = class->spare;
    if (spare) {
        char *start = spare->start;
        class->spare = spare->next;
        return free(spare), start;
    }
    size_t span = (size_t)1 << (class - classes), stretch = larger(span, SMALLEST_STRETCH);
    if (class->unused == class->end) {
        char *start = reserve_addresses(stretch, false);
        if (!start) return NULL;
        class->unused = start, class->end = start + stretch;
    }
    return (class->unused += span) - span;
}

void *take_addresses(size_t size) {
    pthread_mutex_lock(&lock);
    char *start = take_from(class_for(size));
    pthread_mutex_unlock(&lock);
    return start;
}

void return_addresses(void *start, size_t size) {
    struct spare *spare = malloc(sizeof *spare);
    if (!spare) abort();
    pthread_mutex_lock(&lock);
    *spare = (struct spare){start, class_for(size)->spare};
    class_for(size)->spare = spare;
    pthread_mutex_unlock(&lock);
}
