/* The card's identity and limits, for the runtime, the driver and NVML alike. */
#include "virtual.h"

#include <dlfcn.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

struct card card;
char run_directory[PATH_MAX];

/* The library is loaded through a link in the run's directory, which also holds the card. So a
   process needs nothing but the preload to join the run. */
__attribute__((constructor(101))) static void read_card(void) {
    Dl_info self;
    if (!dladdr(&card, &self) || !strrchr(self.dli_fname, '/')) return;
    int length = strrchr(self.dli_fname, '/') - self.dli_fname;
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%.*s/CardSettings.json", length, self.dli_fname);
    FILE *file = fopen(path, "re");
    if (!file) return;
    if (fscanf(file,
               "{\"gpus\": %d, \"total\": %zu, \"unavailable\": %zu, \"capacity\": %zu, "
               "\"in_use\": %zu, \"context\": %zu, \"capability\": %d, \"multiprocessors\": %d, "
               "\"threads_per_multiprocessor\": %d, \"blocks_per_multiprocessor\": %d, "
               "\"shared_per_multiprocessor\": %d, \"name\": \"%255[^\"]",
               &card.gpus, &card.total, &card.unavailable, &card.capacity, &card.in_use,
               &card.context, &card.capability, &card.multiprocessors,
               &card.threads_per_multiprocessor, &card.blocks_per_multiprocessor,
               &card.shared_per_multiprocessor, card.name) == 12)
        snprintf(run_directory, sizeof run_directory, "%.*s", length, self.dli_fname);
    card.kernel_capability = card.capability;
    fclose(file);
}

int willfit_gpus(void) { return card.gpus; }

/* CUB picks its tuning by the architecture that the wheel's kernels were built for. */
void willfit_set_kernel_capability(int capability) { card.kernel_capability = capability; }

/* Autotuners allocate a buffer of this size. It is near the real one for each generation. */
static int l2_cache_mib(void) {
    if (card.capability == 89 || card.capability >= 120) return smaller(card.multiprocessors, 96);
    if (card.capability >= 90) return card.capability == 90 ? 50 : 126;
    return card.capability == 80 ? 40 : 4;
}

/* Those not listed are 0, which for a feature means "not supported". */
int device_attribute(int attribute) {
    int reserved_shared = card.capability >= 80 ? 1024 : 0;
    switch (attribute) {
#define ATTRIBUTE(name, number, value)                                                             \
    case number: return value;
#include "cuda/attributes.def"
    default: return 0;
    }
}

const char *error_text(int error) {
    switch (error) {
    case SUCCESS: return "no error";
    case INVALID_VALUE: return "invalid argument";
    case OUT_OF_MEMORY: return "out of memory";
    case NO_DEVICE: return "no CUDA-capable device is detected";
    case INVALID_DEVICE: return "invalid device ordinal";
    case LAUNCH_FAILURE: return "a copy races with work on another stream";
    default: return "not supported by willfit's virtual card";
    }
}

void *new_handle(void) {
    static _Atomic uintptr_t last = 1 << 12;
    return (void *)(last += 16);
}

/* Of a cudaDataType. Those not listed take a byte or less. */
size_t data_type_size(int type) {
    enum { R_32F, R_64F, R_16F, C_32F = 4, C_64F, C_16F, R_32I = 10, R_16BF = 14, C_16BF };
    switch (type) {
    case C_64F: return 16;
    case R_64F:
    case C_32F: return 8;
    case R_32F:
    case R_32I:
    case C_16F:
    case C_16BF: return 4;
    case R_16F:
    case R_16BF: return 2;
    default: return 1;
    }
}
