/* What the files about PyTorch share. Its C++ functions are declared by their x86-64 calling
   convention: a returned object is a first argument, and an ArrayRef is a pointer and a length. */
#pragma once
#include "virtual.h"

#pragma GCC visibility push(hidden)

void *torch_symbol(const char *library, const char *symbol);

#define ORIGINAL(function, library, symbol)                                                        \
    ({                                                                                             \
        static __typeof__(function) *_Atomic original;                                             \
        if (!original) original = torch_symbol(library, symbol);                                   \
        original;                                                                                  \
    })

/* torch.c */
void *torch_stream(void);

/* torch_sites.c. Autograd's state is this thread's, and may be asked once it has been found. */
enum { NO_TASK = -1 };
extern int (*backward_task)(void);
extern bool (*has_gradients_on)(void);
extern bool knows_autograd;
void find_autograd(void);
int known_site(size_t request);

#pragma GCC visibility pop
