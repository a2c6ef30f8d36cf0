/* libnvidia-ml. It shows the chosen card, even where the allocator sees a roomy one, and all that
   the job's processes hold of it. The card is otherwise idle. */
#include "virtual.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { INVALID_ARGUMENT = 2, NO_SUCH_DEVICE = 6, INSUFFICIENT_SIZE = 7 };
enum { UUID_SIZE = 96 };

#define DRIVER_VERSION "580.65.06" /* the first for CUDA 13.0 */

static int give_text(char *to, unsigned size, const char *text) {
    return (unsigned)snprintf(to, size, "%s", text) < size ? SUCCESS : INSUFFICIENT_SIZE;
}

int nvmlSystemGetCudaDriverVersion(int *version) { return *version = 13000, SUCCESS; }
int nvmlSystemGetDriverVersion(char *to, unsigned size) {
    return give_text(to, size, DRIVER_VERSION);
}
int nvmlSystemGetNVMLVersion(char *to, unsigned size) {
    return give_text(to, size, "13." DRIVER_VERSION);
}
const char *nvmlErrorString(void) { return error_text(NOT_SUPPORTED); }

/* Devices. NVML counts hidden ones too, and callers then apply CUDA_VISIBLE_DEVICES themselves.
   Where the job has one GPU, all are that card. A handle is an index plus one. */

static unsigned last_index(void) { return count_slots() - 1; }

int nvmlDeviceGetCount(unsigned *count) { return *count = last_index() + 1, SUCCESS; }
int nvmlDeviceGetIndex(uintptr_t device, unsigned *index) { return *index = device - 1, SUCCESS; }

int nvmlDeviceGetHandleByIndex(unsigned index, uintptr_t *device) {
    return *device = index + 1, index > last_index() ? INVALID_ARGUMENT : SUCCESS;
}

int nvmlDeviceGetHandleByPciBusId(const char *id, uintptr_t *device) {
    return nvmlDeviceGetHandleByIndex(last_index(), device);
}

/* The visible one answers to the UUID that CUDA_VISIBLE_DEVICES gives, if it gives one. */
int nvmlDeviceGetUUID(uintptr_t device, char *to, unsigned size) {
    char uuid[UUID_SIZE];
    const char *chosen = getenv("CUDA_VISIBLE_DEVICES");
    if (card.gpus > 1) snprintf(uuid, sizeof uuid, UUID_PREFIX "%012u", (unsigned)device - 1);
    else if (chosen && !strncmp(chosen, "GPU-", 4))
        snprintf(uuid, sizeof uuid, "%.*s", (int)strcspn(chosen, ","), chosen);
    else snprintf(uuid, sizeof uuid, UUID_PREFIX "%012u", last_index() + 1 - (unsigned)device);
    return give_text(to, size, uuid);
}

int nvmlDeviceGetHandleByUUID(const char *wanted, uintptr_t *device) {
    char uuid[UUID_SIZE];
    for (*device = last_index() + 1; *device; --*device)
        if (!nvmlDeviceGetUUID(*device, uuid, sizeof uuid) && !strcmp(uuid, wanted)) return SUCCESS;
    return NO_SUCH_DEVICE;
}

int nvmlDeviceGetName(void *device, char *to, unsigned size) {
    return give_text(to, size, card.name);
}

int nvmlDeviceGetCudaComputeCapability(void *device, int *major, int *minor) {
    return *major = card.capability / 10, *minor = card.capability % 10, SUCCESS;
}

struct pci_information {
    char short_id[16];
    unsigned domain, bus, device, product, subsystem;
    char id[32];
};

int nvmlDeviceGetPciInfo_v3(void *device, struct pci_information *pci) {
    *pci = (struct pci_information){"0000:01:00.0", .bus = 1, .id = "00000000:01:00.0"};
    return SUCCESS;
}

int nvmlDeviceGetGpuFabricInfoV(void *device, char *information) {
    enum { STATE_OFFSET = 28, NO_FABRIC = 0 };
    return information[STATE_OFFSET] = NO_FABRIC, SUCCESS;
}

/* XLA asks for the count of NVLinks. There are none. */
int nvmlDeviceGetFieldValues(void *device, int count, char *fields) {
    enum { SIZE = 40, TYPE_OFFSET = 24, UNSIGNED_INT = 1 };
    for (char *field = fields; count--; field += SIZE)
        memcpy(field + TYPE_OFFSET, (unsigned[]){UNSIGNED_INT, SUCCESS, 0, 0}, SIZE - TYPE_OFFSET);
    return SUCCESS;
}

/* Memory */

struct memory {
    uint64_t total, free, used;
};

int nvmlDeviceGetMemoryInfo(uintptr_t device, struct memory *memory) {
    struct holder holders[MOST_HOLDERS];
    size_t used = card.in_use;
    for (int i = list_holders(device - 1, holders); i--;) used += holders[i].bytes;
    used = smaller(used, card.capacity);
    note_size_read();
    return *memory = (struct memory){card.capacity, card.capacity - used, used}, SUCCESS;
}

struct memory_v2 {
    unsigned version;
    uint64_t total, reserved, free, used;
};

int nvmlDeviceGetMemoryInfo_v2(uintptr_t device, struct memory_v2 *memory) {
    struct memory plain;
    nvmlDeviceGetMemoryInfo(device, &plain);
    *memory = (struct memory_v2){memory->version, plain.total, 0, plain.free, plain.used};
    return SUCCESS;
}

/* The later revisions add two fields, for partitioned cards. */
static int list_processes(uintptr_t device, unsigned *count, char *processes, size_t stride) {
    struct holder holders[MOST_HOLDERS];
    unsigned room = *count;
    if ((*count = list_holders(device - 1, holders)) > room) return INSUFFICIENT_SIZE;
    for (unsigned i = 0; i < *count; i++)
        memcpy(memset(processes + i * stride, 0xff, stride), &holders[i], sizeof *holders);
    return SUCCESS;
}

int nvmlDeviceGetComputeRunningProcesses(uintptr_t device, unsigned *count, char *processes) {
    return list_processes(device, count, processes, sizeof(struct holder));
}

int nvmlDeviceGetComputeRunningProcesses_v2(uintptr_t device, unsigned *count, char *processes) {
    return list_processes(device, count, processes, sizeof(struct holder) + 2 * sizeof(unsigned));
}

/* Sensors */

#define READING(name, value, ...)                                                                  \
    int name(void *device, ##__VA_ARGS__, unsigned *reading) { return *reading = value, SUCCESS; }
READING(nvmlDeviceGetTemperature, 40, int sensor)
READING(nvmlDeviceGetClockInfo, 1500, int clock)
READING(nvmlDeviceGetPowerUsage, 30000)
READING(nvmlDeviceGetPowerManagementLimit, 250000)
READING(nvmlDeviceGetFanSpeed, 30)
READING(nvmlDeviceGetCurrPcieLinkGeneration, 4)
READING(nvmlDeviceGetCurrPcieLinkWidth, 16)

static int zero(void *device, unsigned *reading) { return *reading = 0, SUCCESS; }
SAME_AS(zero, nvmlDeviceGetPerformanceState, nvmlDeviceGetPowerState, nvmlDeviceGetComputeMode,
        nvmlDeviceGetPersistenceMode, nvmlDeviceGetDisplayActive, nvmlDeviceGetDisplayMode,
        nvmlDeviceGetGraphicsRunningProcesses, nvmlDeviceGetGraphicsRunningProcesses_v2,
        nvmlDeviceGetGraphicsRunningProcesses_v3);

int nvmlDeviceGetUtilizationRates(void *device, unsigned percentages[2]) {
    return percentages[0] = percentages[1] = 0, SUCCESS;
}

SAME_AS(nvmlSystemGetCudaDriverVersion, nvmlSystemGetCudaDriverVersion_v2);
SAME_AS(nvmlDeviceGetCount, nvmlDeviceGetCount_v2);
SAME_AS(nvmlDeviceGetIndex, nvmlDeviceGetMinorNumber);
SAME_AS(nvmlDeviceGetHandleByIndex, nvmlDeviceGetHandleByIndex_v2);
SAME_AS(nvmlDeviceGetHandleByPciBusId, nvmlDeviceGetHandleByPciBusId_v2);
SAME_AS(nvmlDeviceGetComputeRunningProcesses_v2, nvmlDeviceGetComputeRunningProcesses_v3);
SAME_AS(nvmlDeviceGetClockInfo, nvmlDeviceGetMaxClockInfo);
SAME_AS(nvmlDeviceGetPowerManagementLimit, nvmlDeviceGetEnforcedPowerLimit);

DO_NOTHING(nvmlInit, nvmlInit_v2, nvmlInitWithFlags, nvmlShutdown);
