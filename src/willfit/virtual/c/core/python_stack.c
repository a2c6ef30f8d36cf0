/* Tells one Python stack from another without running Python. A thread's frames stand still while
   it is in our code, so it reads them without the GIL. */
#include "virtual.h"

#include <string.h>

/* Offsets in bytes, which probe/runtime/stack_layout.py finds by trial. */
enum { ABSENT = -1 };
static struct layout {
    char *(*thread_state)(void);
    int64_t top, top_within;               /* the latter in whatever the former points to */
    int64_t previous, code, position, self; /* in a frame */
    int64_t object, has_lines_on;          /* in a frame, and in that object */
    const void *module_call;               /* the code by which a module is called */
} layout;
static _Atomic bool is_known;

void willfit_describe_stack(const struct layout *given) {
    if (given) layout = *given;
    is_known = given;
}

static char *field(const char *owner, int64_t offset) {
    if (!owner || offset == ABSENT) return (char *)owner;
    return (char *)(*(const uintptr_t *)(owner + offset) & ~(uintptr_t)3); /* tagged from 3.14 */
}

struct python_stack read_python_stack(void) {
    struct python_stack stack = {0};
    if (!is_known) return stack;
    const char *frame = field(field(layout.thread_state(), layout.top), layout.top_within);
    const char *outer_call = NULL;
    for (stack.fingerprint = EMPTY_STACK; frame; frame = field(frame, layout.previous)) {
        const char *code = field(frame, layout.code);
        uint32_t position;
        memcpy(&position, frame + layout.position, sizeof position);
        stack.fingerprint = mix(mix(stack.fingerprint, (uintptr_t)code), position);
        if (code != layout.module_call) continue;
        if (!outer_call) stack.module = field(frame, layout.self);
        outer_call = frame;
    }
    const char *object = field(outer_call, layout.object);
    stack.is_in_new_call = outer_call && (!object || object[layout.has_lines_on]);
    return stack;
}

/* For the tests, which try it on each release of Python. */
void willfit_read_stack(struct python_stack *stack) { *stack = read_python_stack(); }
