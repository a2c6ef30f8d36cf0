/* libcuda, less the calls that it shares with the runtime. A device has one context. */
#include "virtual.h"

#include <dlfcn.h>
#include <stdio.h>
#include <string.h>

static void *context_of(uintptr_t device) { return (void *)(device + 1); }

int cuInit(void) { return visible_devices() ? SUCCESS : NO_DEVICE; }
int cuDeviceGetCount(int *count) { return *count = visible_devices(), SUCCESS; }
int cuDeviceGet(int *device, int index) {
    return is_device(index) ? (*device = index, SUCCESS) : (*device = 0, INVALID_DEVICE);
}
int cuDeviceGetName(char *name, int length) {
    return snprintf(name, length, "%s", card.name), SUCCESS;
}
int cuDeviceTotalMem_v2(size_t *total) {
    bool sees_chosen_card = is_bfc_framework(__builtin_return_address(0));
    return *total = sees_chosen_card ? card.capacity : card.total, SUCCESS;
}
int cuGetErrorString(int error, const char **text) { return *text = error_text(error), SUCCESS; }
SAME_AS(cuGetErrorString, cuGetErrorName);

/* NVIDIA's compilers ask for the driver's private tables, and do the same work without them. Any
   other caller, such as a runtime linked into an extension, may have meant to use the card. */
int cuGetExportTable(const void **table, const void *name) {
    const int not_supported = 801;
    Dl_info origin;
    const char *caller = dladdr(__builtin_return_address(0), &origin) ? origin.dli_fname : "";
    bool is_compiler = strstr(caller, "/libnvrtc") || strstr(caller, "/libnvJitLink");
    return is_compiler ? not_supported : refuse("cuGetExportTable", not_supported);
}

int cuCtxGetCurrent(void **context) {
    if (context) *context = context_of(current_device());
    return SUCCESS;
}

SAME_AS(cuCtxGetCurrent, cuCtxPopCurrent_v2);

int cuCtxSetCurrent(uintptr_t context) {
    return context && is_device(context - 1) ? set_device(context - 1) : SUCCESS;
}

int cuDevicePrimaryCtxRetain(void **context, int device) {
    if (!is_device(device)) return INVALID_DEVICE;
    int outer = swap_device(device);
    need_context();
    swap_device(outer);
    return *context = context_of(device), SUCCESS;
}

int cuDevicePrimaryCtxGetState(int device, unsigned *flags, int *active) {
    return *flags = 0, *active = is_context_active(device), SUCCESS;
}

int cuLogsRegisterCallback(void *callback, void *data, void **handle) {
    if (handle) *handle = new_handle();
    return SUCCESS;
}

int cuStreamGetCtx(void *stream, void **context) { return cuCtxGetCurrent(context); }
int cuDeviceCanAccessPeer(int *can) { return *can = 0, SUCCESS; }

int cuMemsetD32Async(uint32_t *to, uint32_t value, size_t count) {
    if (!value || count * sizeof value > LARGEST_KEPT_COPY)
        return set_bytes(to, 0, count * sizeof value);
    while (count--) to[count] = value;
    return SUCCESS;
}
SAME_AS(cuMemsetD32Async, cuMemsetD32_v2);

int cuCtxGetLimit(size_t *value) { return *value = 1 << 20, SUCCESS; }

int cuPointerGetAttribute(void *value, int attribute, void *pointer) {
    enum { OWNER = 1, MEMORY_TYPE = 2, DEVICE_POINTER = 3, IS_MANAGED = 8, DEVICE_INDEX = 9 };
    enum { RANGE_START = 11, RANGE_SIZE = 12, HANDLE_TYPES = 14 };
    struct region region = find_region(pointer);
    enum memory_type type = region.type;
    if (attribute == MEMORY_TYPE) *(unsigned *)value = type == MANAGED ? DEVICE : type;
    else if (attribute == DEVICE_POINTER) *(void **)value = pointer;
    else if (attribute == OWNER) *(void **)value = context_of(region.device);
    else if (attribute == IS_MANAGED) *(unsigned *)value = type == MANAGED;
    else if (attribute == DEVICE_INDEX) *(int *)value = region.device;
    else if (attribute == HANDLE_TYPES) *(int *)value = 0;
    else if (attribute == RANGE_START) *(uintptr_t *)value = region.start;
    else if (attribute == RANGE_SIZE) *(size_t *)value = region.size;
    else return refuse(__func__, NOT_SUPPORTED);
    return type == UNREGISTERED ? INVALID_VALUE : SUCCESS;
}

int cuFuncGetAttribute(int *value, int attribute) {
    enum { MAX_THREADS = 0, REGISTERS = 4 };
    return *value = attribute == MAX_THREADS ? 1024 : attribute == REGISTERS ? 32 : 0, SUCCESS;
}

SAME_AS(cuFuncGetAttribute, cuKernelGetAttribute);

/* Virtual memory management. Capacity is charged to a handle: its size, its device, and whether it
   is pooled. */

int cuMemAddressReserve(void **start, size_t size) {
    bool pooled = torch_pools(__builtin_return_address(0));
    return (*start = reserve_growing_addresses(size, pooled)) ? SUCCESS : OUT_OF_MEMORY;
}

int cuMemCreate(uint64_t *handle, size_t size) {
    bool pooled = bfc_pools() || torch_pools(__builtin_return_address(0));
    *handle = (size * MOST_DEVICES + current_device()) << 1 | pooled;
    return charge(size, pooled) ? SUCCESS : OUT_OF_MEMORY;
}

int cuMemMap(void *start, size_t size) {
    struct region region = find_region(start);
    if ((uintptr_t)start + size <= region.start + region.size) return SUCCESS;
    note("no-addresses", 0, "");
    return INVALID_VALUE;
}

int cuMemRelease(uint64_t handle) {
    int outer = swap_device((handle >> 1) % MOST_DEVICES);
    refund((handle >> 1) / MOST_DEVICES, handle & 1);
    return swap_device(outer), SUCCESS;
}

int cuMemAddressFree(void *start) { return release_region(start), SUCCESS; }
int cuMemGetAllocationGranularity(size_t *granularity) { return *granularity = 2 << 20, SUCCESS; }

/* Look-up by name finds this library's own functions, in their current revision. */

int cuGetProcAddress(const char *name, void **function) {
    void *self = dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD);
    char revised[128];
    snprintf(revised, sizeof revised, "%s_v2", name);
    if (!(*function = dlsym(self, revised))) *function = dlsym(self, name);
    return *function ? SUCCESS : NOT_FOUND;
}

int cuGetProcAddress_v2(const char *name, void **function, int version, uint64_t flags,
                        int *missing) {
    if (version >= 12030 && !strcmp(name, "cuStreamGetCaptureInfo"))
        name = "cuStreamGetCaptureInfo_v3";
    bool found = cuGetProcAddress(name, function) == SUCCESS;
    if (missing) *missing = !found;
    return SUCCESS;
}

SAME_AS(cuGetProcAddress_v2, cudaGetDriverEntryPointByVersion);

int cudaGetDriverEntryPoint(const char *name, void **function, uint64_t flags, int *missing) {
    return cuGetProcAddress_v2(name, function, 0, flags, missing);
}

DO_NOTHING(cuCtxPushCurrent_v2, cuCtxSetLimit, cuCtxSynchronize, cuCtxSynchronize_v2,
           cuDevicePrimaryCtxRelease_v2, cuLibraryUnload, cuDevicePrimaryCtxSetFlags,
           cuDevicePrimaryCtxSetFlags_v2, cuDevicePrimaryCtxRelease, cuFuncSetAttribute,
           cuFuncSetCacheConfig, cuKernelSetAttribute, cuKernelSetCacheConfig,
           cuTensorMapEncodeTiled, cuTensorMapEncodeIm2col, cuMemUnmap, cuMemSetAccess,
           cuMemPrefetchAsync, cuMemPrefetchAsync_v2, cuMemAdvise, cuMemAdvise_v2,
           cuLogsUnregisterCallback);

MAKE_HANDLE(cuModuleGetFunction, cuLibraryLoadData, cuLibraryLoadFromFile, cuLibraryGetKernel,
            cuKernelGetFunction);
