"""Every message that willfit knows, as its program prints it."""

from willfit.logs.matching import Shape

_DEVICE = r"[gnx]pu (?P<device>\d{1,3}) (?:;|has)"
_TORCH_FIGURES = (
    "tried to allocate {requested}",
    _DEVICE,
    "; {capacity} total capacity",
    "total capaci?ty of {capacity}",
    "; {allocated} already allocated",
    "memory {allocated} is allocated by",
    "(?:;|of which) {free} (?:is)? free",
    "; {cached} cached",
    "; {reserved} reserved",
    "and {cached} is reserved by",
    r"(?:;|free\.|use\.) {cap} allowed",
    "this process has {process}",
    "with {private} allocated in private",
)

_PYTORCH = [
    Shape(
        "allocator",
        "pytorch",
        "out of memory",
        # Not in quotes, which is a script's test for the error.
        "(?:cuda|hip|xpu|npu) out of memory (?!['\"]|error|\\. allocation was)",
        _TORCH_FIGURES,
    ),
    # People often paste only the part with the figures.
    Shape(
        "allocator",
        "pytorch",
        "ried to allocate",
        r"(?=tried to allocate {requested} [.(] [gnx]pu)",
        _TORCH_FIGURES,
    ),
    Shape(
        "allocator",
        "pytorch",
        "Allocation on device",
        r"(?:error:|^) allocation on device|allocation on device \S{0,3} would exceed",
        (
            "currently allocated : {allocated}",
            "requested : {requested}",
            "device limit : {capacity}",
            r"according to cuda\) : {free}",
            r"memory fraction\) : {cap}",
        ),
    ),
    Shape(
        "mps",
        "pytorch",
        "MPS backend out of memory",
        details=(
            "mps allocated: {allocated}",
            "other allocations: {other}",
            "max allowed: {capacity}",
            "tried to allocate {requested}",
        ),
    ),
    Shape(
        "fraction",
        "pytorch",
        "Allocation was preemptively rejected",
        details=("requested size: {requested}", *_TORCH_FIGURES[1:]),
    ),
    Shape("buffer", "pytorch", "Invalid buffer size", "invalid buffer size: {requested}"),
    Shape("absurd-size", "pytorch", "more than 1EB memory"),
    Shape(
        "driver", None, "out of memory", r"(?:cuda|hip) (?:runtime)? error (?:\(2\))? : out of m"
    ),
    Shape("driver", None, "out of memory", r"(?:cudamalloc failed|error \[cuda\]): out of memory"),
    Shape("driver", "pytorch", "error=2 : out of memory"),
    Shape("jetson", "pytorch", "CUDACachingAllocator", r"nvml_success.{0,160}cudacachingallocator"),
    Shape(
        "retried",
        "pytorch",
        "failed with OOM on device",
        r"failed with oom on device \d{1,3} while trying to (?:allocate|map) {requested}",
        (r"\(free: {free:bytes}", "total: {capacity:bytes}"),
    ),
    Shape("retried", "pytorch", "recovered from an allocation failure"),
    Shape("recovered", "pytorch", "OutOfMemoryError in TaskAlignedAssigner"),
    Shape(
        "host",
        "pytorch",
        "DefaultCPUAllocator",
        "defaultcpuallocator: (?:can.{0,2}t allocate|not enough) memory",
        ("you tried to allocate {requested}",),
    ),
    Shape("host", "pytorch", "Torch: not enough memory", details=("to allocate {requested}",)),
    Shape("worker-killed", "pytorch", "is killed by signal", "is killed by signal: killed"),
    Shape("shared-memory", "pytorch", "is killed by signal", "is killed by signal: bus error"),
    Shape("shared-memory", "pytorch", "insufficient shared memory"),
    Shape("shared-memory", "pytorch", "unable to write to file </torch_"),
    Shape("shared-memory", "pytorch", "unable to allocate shared memory"),
]

# JAX has the same allocator and runtime, so the rest of the log must say whose these are.
_TENSORFLOW_AND_JAX = [
    Shape(
        "pool",
        None,
        "ran out of memory",
        r"allocator \((?P<allocator>\w{1,40})\) ran out of memory trying to allocate {requested}"
        r"(?: \(rounded to {rounded:bytes}\))?"
        r"(?: (?P<harmless>with freed_by_count|\. the caller)"
        r"| (?P<constant>requested by op _eagerconst))?",
    ),
    Shape(
        "tensor",
        "tensorflow",
        "OOM when allocating tensor",
        r"oom when allocating tensor (?:(?:with|of) shape \[(?P<shape>[\d,]{0,200})\])?"
        r"(?: and type (?P<type>b?float\d{0,2}|half|double|u?int\d{1,2}|bool|complex\d{2,3}))?"
        r"(?: on [\w/:]{1,80}? by allocator (?P<allocator>\w{1,16}?(?:bfc|cpu)|cpu))?",
    ),
    Shape("tensor", "tensorflow", "failed to allocate memory", r"failed to allocate memory \[+"),
    Shape("copy", "tensorflow", "Dst tensor is not initialized"),
    Shape(
        "buffer",
        None,
        "while trying to allocate",
        "out of memory while trying to allocate {requested}",
        ("total allocation: {plan}",),
    ),
    Shape(
        "buffer",
        None,
        "Failed to allocate request for",
        r"failed to allocate request for (?:[\d.]{1,12} \w{1,3} \()? {requested}",
    ),
    Shape("buffer", None, "Out of memory allocating", r"d: out of memory allocating {requested}"),
    Shape(
        "pool-growth",
        None,
        "CUDA_ERROR_OUT_OF_MEMORY",
        r"failed to allocate [\d.]{1,12} \w{1,3} \({requested}\) from device",
    ),
    Shape("pinned", None, "bytes on host", "failed to alloc {requested} on host"),
    Shape("pinned", None, "pinned host memory", "pinned host memory of size: {requested:bytes}"),
    Shape(
        "large-host-tensor",
        "tensorflow",
        "system memory",
        "allocation of {requested:bytes} exceeds 10% of (?:free)? system memory",
    ),
    Shape(
        "rematerialization",
        None,
        "reduce memory use below",
        details=("only reduced to {plan}",),
    ),
]

_OTHER_FRAMEWORKS = [
    Shape(
        "buffer",
        "onnxruntime",
        "memory for requested buffer",
        "memory for requested buffer of size {requested:bytes}",
    ),
    Shape(
        "arena",
        "onnxruntime",
        "Available memory of",
        "available memory of {free:bytes} is smaller than requested bytes of {requested:bytes}",
    ),
    Shape(
        "cupy",
        "cupy",
        "Out of memory allocating",
        r"out of memory allocating {requested} \(allocated so far: {allocated}"
        "(?:, limit set to: {cap})?",
    ),
    Shape(
        "cupy",
        "cupy",
        "out of memory to allocate",
        r"out of memory to allocate {requested} \(total {with_request}",
    ),
    Shape(
        "card-wide",
        "paddle",
        "Cannot allocate",
        "cannot allocate {requested} memory on gpu",
        (", {allocated} memory has been allocated", "available memory is only {free}"),
    ),
    Shape(
        "card-wide",
        "paddle",
        "allocating <= available",
        "allocating <= available failed, {requested:bytes} > {free:bytes}",
    ),
    Shape(
        "startup",
        "vllm",
        "Free memory on device",
        r"free memory on device (?:\w{1,6}:\d{1,3})? \((?P<free>\d{1,6}(?:\.\d{1,9})?)/{capacity}",
        (r"utilization \([\d.]{1,20}, {requested}",),
    ),
    Shape(
        "kv-cache",
        "vllm",
        "KV cache is needed",
        r"(?<![\d.,]){requested} kv cache is needed",
        (r"available kv cache memory \({free}",),
    ),
    Shape("kv-cache", "vllm", "tokens that can be stored in KV cache"),
    Shape("kv-cache", "vllm", "No available memory for the cache blocks"),
]

_FREE_AT_FAILURE = ("memory usage: {free} free, {capacity} total",)
_LIBRARIES = [
    Shape("library", None, "CUBLAS_STATUS_", "(?P<name>cublas)_status_(?:alloc_failed|not_init)"),
    Shape(
        "library", None, "_ALLOC_FAILED", "(?P<name>cudnn|cusolver|cusparse|cufft)\\w{0,7}_alloc_f"
    ),
    Shape("library", None, "CUDNN_STATUS_", "(?P<name>cudnn)_status_not_initialized"),
    Shape("library", "pytorch", "valid cuDNN algorithm", "find a valid (?P<name>cudnn) algorithm"),
    Shape("library", None, "create cudnn handle", "create (?P<name>cudnn) h", _FREE_AT_FAILURE),
    Shape("library", None, "create cublas handle", "create (?P<name>cublas) h", _FREE_AT_FAILURE),
    Shape("library", "tensorflow", "Failed to get convolution algorithm"),
    Shape("library-fault", None, "CUBLAS_STATUS_", "cublas_status_(?:execution_f|internal_e)"),
    Shape("library-fault", None, "CUDNN_STATUS_", "cudnn_status_(?:execution_f|internal_e)"),
    Shape("nccl", None, "Failed to CUDA calloc", "failed to cuda calloc (?:async)? {requested}"),
    Shape("nccl", None, "out of memory", "cuda failure 2? .out of memory"),
]

_HOST = [
    Shape("oom-killer", None, "oom-kill"),
    Shape("oom-killer", None, "oom_kill event"),
    Shape("oom-killer", None, "OOMKilled", 'oomkilled (?!"?[:=]false)'),
    Shape("oom-killer", None, "Out of memory: Kill"),
    Shape("oom-killer", None, "running low on memory"),
    Shape("host", None, "MemoryError", "memoryerror: unable to allocate {requested}"),
    Shape("host", None, "std::bad_alloc", "std::bad_alloc (?!.{0,30}(?:cuda|out_of_memory))"),
    Shape("host", None, "Cannot allocate memory", r"errno 12\] cannot allocate memory"),
    Shape("host", None, "paging file is too small"),
    Shape("killed", None, "Signals.SIGKILL", r"(?<!via)signals\.sigkill"),
    Shape("killed", None, "Signal 9 (SIGKILL)"),
    Shape("killed", None, "exit code", r"exit code [:=]? (?:-9|137)(?!\d)"),
    Shape("killed", None, "return code", r"return code [:=]? (?:-9|137)(?!\d)"),
    Shape("killed", None, "exitcode: -9"),
    Shape("killed", None, "Killed", r": \d{2,8} killed"),
]

_LOOKALIKES = [
    Shape("assertion", None, "device-side assert triggered"),
    Shape("assertion", "pytorch", "] Assertion", r"thread: \[[\d,]{5,20}\] assertion"),
    Shape("illegal-access", None, "illegal memory access"),
    Shape("illegal-access", None, "CUDA_ERROR_ILLEGAL_ADDRESS"),
    Shape("on-chip", None, "out of resource: shared memory"),
    Shape("disk", None, "No space left on device"),
    Shape("disk", None, "Disk quota exceeded"),
    Shape("timeout", "pytorch", "collective operation timeout"),
    Shape("nccl-fault", None, "Cuda failure", r"cuda failure \d{0,3} '(?!out of memory)"),
]

# What is printed apart from the failure, and gives it its figures.
_BACKGROUND = [
    Shape(
        "stats",
        None,
        "MaxInUse:",
        "(?<!_)limit: {limit:bytes} (?=.{0,200}inuse:)",
        (
            "(?<!max)inuse: {allocated:bytes}",
            "maxallocsize: {largest:bytes}",
        ),
    ),
    Shape("stats", None, "memory_limit_:", "memory_limit_: {limit:bytes}"),
    Shape(
        "device",
        "tensorflow",
        "MB memory",
        r"device:gpu:(?P<device>\d{1,3}) with {limit} memory",
        (r"name: (?P<name>[\w-]{1,60}), pci",),
    ),
    Shape("card", "tensorflow", "totalMemory", "totalmemory: {capacity} freememory: {free}"),
    Shape("card", "tensorflow", "deviceMemorySize", "devicememorysize: {capacity}"),
    Shape("old-library", None, "Loaded runtime CuDNN library"),
]

SHAPES = [
    *_PYTORCH,
    *_TENSORFLOW_AND_JAX,
    *_OTHER_FRAMEWORKS,
    *_LIBRARIES,
    *_HOST,
    *_LOOKALIKES,
    *_BACKGROUND,
]

# The last tells a failure of the pool from the harmless warnings that may flood a log.
PHRASES = [*(shape.phrase for shape in SHAPES), "allocation summary follows"]
