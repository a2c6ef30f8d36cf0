/* Every public call that the other files leave out fails, and the journal names it. Otherwise it
   would reach NVIDIA's library with one of our handles. These are weak, so a real one wins. */
#include "virtual.h"

#define CALL(name)                                                                                 \
    __attribute__((weak)) int name(void) { return refuse(#name, REFUSAL); }
#include "calls.def"
