/* Finds work that would race on a real card, where a stream's work ends at some later time. Each
   stream has a vector clock, which events carry to other streams and to the host. It is off unless
   WILLFIT_FIND_RACES is set, and suits only small jobs. */
#include "virtual.h"

#include <pthread.h>
#include <stdlib.h>

enum { MOST_LANES = 64 };

/* How much of each stream's work is sure to have ended. */
struct clock {
    size_t ticks[MOST_LANES];
};

static struct lane {
    const void *stream;
    int device; /* each has a default stream of its own */
    struct clock clock;
} lanes[MOST_LANES];
static int lane_count;
static struct clock host;

static struct access {
    const char *start, *end;
    int lane;
    size_t tick;
    bool writes;
    struct access *next;
} *accesses;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static bool is_on;

void willfit_watch_order(void) { is_on = true; }

static void join(struct clock *into, const struct clock *from) {
    for (int i = 0; i < lane_count; i++) into->ticks[i] = larger(into->ticks[i], from->ticks[i]);
}

/* What is queued now begins after all that the host has waited for. */
static int lane_of(const void *stream, int device) {
    int lane = 0;
    if (stream) device = -1;
    while (lane < lane_count && (lanes[lane].stream != stream || lanes[lane].device != device))
        lane++;
    if (lane == MOST_LANES) abort();
    if (lane == lane_count) lanes[lane_count++] = (struct lane){stream, device, {{0}}};
    join(&lanes[lane].clock, &host);
    return lane;
}

/* Drops the earlier accesses that this one stands for from now on. */
static bool follows_all(const struct access *new, const struct clock *clock) {
    bool follows = true;
    for (struct access **link = &accesses, *old; (old = *link);) {
        bool is_before = old->tick <= clock->ticks[old->lane];
        bool overlaps = old->start < new->end && new->start < old->end;
        bool is_covered = new->start <= old->start && old->end <= new->end;
        if (overlaps && !is_before && (old->writes || new->writes)) follows = false;
        bool has_ended = old->tick <= host.ticks[old->lane];
        if (has_ended || (is_before && is_covered && (new->writes || !old->writes)))
            *link = old->next, free(old);
        else link = &old->next;
    }
    return follows;
}

/* Both return whether the access is sure to come after each earlier one that conflicts with it. */
bool willfit_touch(const char *start, size_t size, bool writes, const void *stream, int device) {
    if (!is_on || !size) return true;
    struct access *access = malloc(sizeof *access);
    if (!access) abort();
    pthread_mutex_lock(&lock);
    int lane = lane_of(stream, device);
    *access = (struct access){start, start + size, lane, ++lanes[lane].clock.ticks[lane], writes, 0};
    bool follows = follows_all(access, &lanes[lane].clock);
    access->next = accesses, accesses = access;
    pthread_mutex_unlock(&lock);
    return follows;
}

bool willfit_touch_from_host(const char *start, size_t size, bool writes) {
    if (is_in_operator()) return true; /* the probe, which supplies a copy's values */
    pthread_mutex_lock(&lock);
    bool follows = follows_all(&(struct access){start, start + size, 0, 0, writes, 0}, &host);
    pthread_mutex_unlock(&lock);
    return follows;
}

/* The driver is done with pageable memory by the time that the call returns. */
static bool copy_touches(const void *start, size_t size, bool writes, const void *stream) {
    if (find_region(start).type == UNREGISTERED) return true;
    return willfit_touch(start, size, writes, stream, current_device());
}

bool copy_is_in_order(const void *to, const void *from, size_t size, const void *stream) {
    if (!is_on) return true;
    if (!copy_touches(from, size, false, stream) || !copy_touches(to, size, true, stream))
        return false;
    if (find_region(to).type == UNREGISTERED) host_awaits_stream(stream);
    return true;
}

void mark_stream(struct clock **mark, const void *stream) {
    if (!is_on) return;
    if (!*mark && !(*mark = malloc(sizeof **mark))) abort();
    pthread_mutex_lock(&lock);
    **mark = lanes[lane_of(stream, current_device())].clock;
    pthread_mutex_unlock(&lock);
}

void stream_awaits_mark(const void *stream, const struct clock *mark) {
    if (!mark) return;
    pthread_mutex_lock(&lock);
    join(&lanes[lane_of(stream, current_device())].clock, mark);
    pthread_mutex_unlock(&lock);
}

void host_awaits_mark(const struct clock *mark) {
    if (!mark) return;
    pthread_mutex_lock(&lock);
    join(&host, mark);
    pthread_mutex_unlock(&lock);
}

void host_awaits_stream(const void *stream) {
    if (!is_on) return;
    pthread_mutex_lock(&lock);
    join(&host, &lanes[lane_of(stream, current_device())].clock);
    pthread_mutex_unlock(&lock);
}

/* A stream's device is not kept, so those that the job made count for every device. */
void host_awaits_device(void) {
    if (!is_on) return;
    pthread_mutex_lock(&lock);
    for (struct lane *lane = lanes; lane < lanes + lane_count; lane++)
        if (lane->stream || lane->device == current_device()) join(&host, &lane->clock);
    pthread_mutex_unlock(&lock);
}

/* Work lasts as long as it could: until the host waits for it. */
bool host_is_past(const struct clock *mark) {
    bool is_past = true;
    if (!mark) return true;
    pthread_mutex_lock(&lock);
    for (int i = 0; i < lane_count; i++) is_past &= mark->ticks[i] <= host.ticks[i];
    pthread_mutex_unlock(&lock);
    return is_past;
}
