/* Which cards a process sees, which one each thread works on, and where it has a context.
   A device is CUDA's number for a visible card; a slot is the machine's, as NVML counts. */
#include "virtual.h"

#include <ctype.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { USUAL_MACHINE = 8 };

static _Thread_local int current;
static _Atomic bool has_context[MOST_DEVICES];

/* The probe says so where it starts the ranks of several machines on this one. */
static struct machine {
    int first_gpu, gpus;
} this_machine(void) {
    struct machine machine;
    const char *text = getenv("WILLFIT_MACHINE");
    if (text && sscanf(text, "%d,%d", &machine.first_gpu, &machine.gpus) == 2 && machine.gpus > 0)
        return (struct machine){machine.first_gpu, smaller(machine.gpus, MOST_DEVICES)};
    return (struct machine){0, smaller(card.gpus, USUAL_MACHINE)};
}

/* Whichever cards CUDA_VISIBLE_DEVICES picks on the user's machine, these stand in for them. */
static int list_slots(int slots[MOST_DEVICES]) {
    const char *list = getenv("CUDA_VISIBLE_DEVICES");
    int count = 0;
    if (!list)
        for (int all = this_machine().gpus; count < all; count++) slots[count] = count;
    for (; list && count < MOST_DEVICES; count++) {
        if (*list == ',' && count) list++;
        list += strspn(list, " ");
        if (!isalnum(*list)) break;
        if (!strncmp(list, UUID_PREFIX, strlen(UUID_PREFIX))) list += strlen(UUID_PREFIX);
        slots[count] = isdigit(*list) ? atoi(list) : count;
        list += strcspn(list, ",");
    }
    return count;
}

int first_visible_index(void) {
    const char *list = getenv("CUDA_VISIBLE_DEVICES");
    return !list ? 0 : *list ? atoi(list) : -1;
}

int count_slots(void) {
    if (card.gpus <= 1) return first_visible_index() > 0 ? first_visible_index() + 1 : 1;
    int slots[MOST_DEVICES], count = this_machine().gpus;
    for (int i = list_slots(slots); i--;) count = larger(count, slots[i] + 1);
    return count;
}

/* CUDA reads the variable once, so a rank that sets it too late stays on GPU 0. */
static struct {
    int count, first_gpu, slots[MOST_DEVICES];
} seen;

static void look_once(void) {
    seen.count = list_slots(seen.slots);
    seen.first_gpu = this_machine().first_gpu;
}

/* The variables as a real driver would have read them, in characters that JSON can hold. */
static struct {
    bool is_set;
    char visible[768], order[32];
} choice;

static void copy_variable(char *to, size_t size, const char *name) {
    snprintf(to, size, "%s", getenv(name) ?: "");
    for (; *to; to++)
        if (*to < ' ' || *to > '~' || *to == '"' || *to == '\\') *to = '?';
}

static void read_choice(void) {
    choice.is_set = getenv("CUDA_VISIBLE_DEVICES");
    copy_variable(choice.visible, sizeof choice.visible, "CUDA_VISIBLE_DEVICES");
    copy_variable(choice.order, sizeof choice.order, "CUDA_DEVICE_ORDER");
}

static void keep_choice(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, read_choice);
}

/* Only a process that takes memory says so, since the others need no journal. */
void announce_choice(void) {
    static _Atomic pid_t announced_by;
    if (announced_by == getpid()) return;
    announced_by = getpid();
    keep_choice();
    journal("[\"GpusChosen\",%d,\"%s\",\"%s\"]", choice.is_set, choice.visible, choice.order);
}

int visible_devices(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    keep_choice();
    if (card.gpus <= 1) return card.total && first_visible_index() >= 0;
    pthread_once(&once, look_once);
    return seen.count;
}

int current_device(void) { return current; }
int slot_of(int device) { return card.gpus > 1 && visible_devices() ? seen.slots[device] : 0; }
int gpu_of(int device) { return slot_of(device) + seen.first_gpu; }
int current_gpu(void) { return card.gpus > 1 && has_context[current] ? gpu_of(current) : -1; }

int swap_device(int device) {
    int outer = current;
    return current = (unsigned)device < MOST_DEVICES ? device : outer, outer;
}

bool is_device(int device) { return !device || (device > 0 && device < visible_devices()); }

int set_device(int device) {
    if (!is_device(device))
        return refuse(card.gpus > 1 ? "more GPUs" : "a second GPU", INVALID_DEVICE);
    return current = device, need_context();
}

/* PyTorch asks before it returns to a device, so as not to make a context there. */
bool is_context_active(int device) {
    return card.gpus <= 1 || (is_device(device) && has_context[device]);
}

int need_context(void) {
    if (card.gpus <= 1 || has_context[current]) return SUCCESS;
    has_context[current] = true;
    charge(0, false);
    return SUCCESS;
}
