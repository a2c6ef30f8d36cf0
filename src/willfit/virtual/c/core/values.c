/* The probe works out what tensors hold (probe/values). It cannot see frees, kernels that are
   launched past the framework, or an operator's own reads, so the card tells it. */
#include "virtual.h"

#include <pthread.h>
#include <string.h>

_Atomic size_t willfit_launches;
_Thread_local bool has_launched;

/* Those made outside the framework's operators, if the probe says where these begin and end. */
_Atomic size_t willfit_foreign_launches;
static _Thread_local int operator_depth;

void willfit_enter_operator(void) { operator_depth++; }
void willfit_leave_operator(void) { operator_depth--; }
bool is_in_operator(void) { return operator_depth; }

int launch_kernel(void) {
    willfit_launches++;
    if (!operator_depth) willfit_foreign_launches++;
    has_launched = true;
    return SUCCESS;
}

/* A ring, which the probe catches up with at every operator. */
enum { RING = 1 << 20 };
const size_t willfit_ring_length = RING;
uintptr_t willfit_freed[RING];
size_t willfit_frees;

/* Called under the allocator's lock, of which each device has its own. */
void block_freed(void *block, size_t size) {
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    pthread_mutex_lock(&lock);
    willfit_freed[willfit_frees % RING] = (uintptr_t)block;
    willfit_frees++;
    pthread_mutex_unlock(&lock);
    forget(block, size); /* or the next owner would read these bytes as its result */
}

int willfit_site(void) { return current_site(false); }

/* An operator such as nonzero reads the size of its result back. */
enum { UNANSWERED = -1, PROBE_FILLS_IT = -2 };
static _Thread_local int64_t answer = UNANSWERED;

void willfit_answer(int64_t count) { answer = count; }

void read_back(void *to, size_t size) {
    bool is_count = size == sizeof(int32_t) || size == sizeof(int64_t);
    if (answer == PROBE_FILLS_IT) return;
    if (answer >= 0 && is_count) memcpy(to, &answer, size);
    else if (is_count) note("unknown-shape", current_site(false), "");
    else note("read", current_site(false), "");
}
