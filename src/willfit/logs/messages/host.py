"""The computer's own memory runs out."""

from willfit.logs.messages.kind import Diagnosis, MessageKind, Precedence, Shape

NOT_THE_CARD = "A larger GPU, or GPU settings such as empty_cache(): the card was not the limit."
_LESS_RAM = [
    "Fewer data-loader workers: each holds its own batches, and may copy the data set.",
    "Read data as it is needed, and keep no outputs in lists across steps.",
    "More RAM or swap, or a higher limit for the job (Slurm's --mem, Docker's --memory).",
]
WHO_KILLED = "`dmesg -T | grep -i oom`, or the scheduler's record of the job, would prove it."

KINDS = [
    MessageKind(
        "host",
        Precedence.FAILED_REQUEST,
        [
            Shape(
                "pytorch",
                "DefaultCPUAllocator",
                "defaultcpuallocator: (?:can.{0,2}t allocate|not enough) memory",
                ("you tried to allocate {requested}",),
            ),
            Shape("pytorch", "Torch: not enough memory", details=("to allocate {requested}",)),
            Shape(None, "MemoryError", "memoryerror: unable to allocate {requested}"),
            Shape(None, "std::bad_alloc", "std::bad_alloc (?!.{0,30}(?:cuda|out_of_memory))"),
            Shape(None, "Cannot allocate memory", r"errno 12\] cannot allocate memory"),
            Shape(None, "paging file is too small"),
        ],
        Diagnosis(
            "host-memory",
            "The computer's RAM ran out, not the GPU's memory.",
            ["The request was for memory on the host."],
            _LESS_RAM,
            [NOT_THE_CARD],
        ),
    ),
    MessageKind(
        "pinned",
        Precedence.SURVIVABLE_REFUSAL,
        [
            Shape(None, "bytes on host", "failed to alloc {requested} on host"),
            Shape(None, "pinned host memory", "pinned host memory of size: {requested:bytes}"),
        ],
        Diagnosis(
            "host-memory",
            "Pinned RAM on the host ran out, not the GPU's memory.",
            ["CUDA reports the error, but the request was for page-locked memory on the host."],
            [
                "Prefetch and cache fewer batches. Under WSL, pinned memory has a "
                "low limit of its own."
            ],
            [NOT_THE_CARD],
        ),
    ),
    MessageKind(
        "shared-memory",
        Precedence.FAILED_REQUEST,
        [
            Shape("pytorch", "is killed by signal", "is killed by signal: bus error"),
            Shape("pytorch", "insufficient shared memory"),
            Shape("pytorch", "unable to write to file </torch_"),
            Shape("pytorch", "unable to allocate shared memory"),
        ],
        Diagnosis(
            "host-memory",
            "The host's shared memory (/dev/shm) ran out, not the GPU's memory.",
            ["Data-loader workers pass batches through it, and Docker gives it 64 MB by default."],
            [
                "Enlarge it: docker run --shm-size=8g, or --ipc=host.",
                "Fewer workers, or num_workers=0, which needs none.",
            ],
            [NOT_THE_CARD],
        ),
    ),
    MessageKind(
        "oom-killer",
        Precedence.KILLED_FOR_MEMORY,
        [
            Shape(None, "oom-kill"),
            Shape(None, "oom_kill event"),
            Shape(None, "OOMKilled", 'oomkilled (?!"?[:=]false)'),
            Shape(None, "Out of memory: Kill"),
            Shape(None, "running low on memory"),
        ],
        Diagnosis(
            "host-memory",
            "The job was killed for using too much of the computer's RAM.",
            ["The system's out-of-memory killer watches RAM, and never the GPU."],
            _LESS_RAM,
            [NOT_THE_CARD],
        ),
    ),
    MessageKind(
        "worker-killed",
        Precedence.KILLED_FOR_MEMORY,
        [Shape("pytorch", "is killed by signal", "is killed by signal: killed")],
        Diagnosis(
            "host-memory",
            "A data-loader worker was killed, most likely because the computer's RAM ran out.",
            ["The traceback shows only where the main process was when it noticed.", WHO_KILLED],
            _LESS_RAM,
            [NOT_THE_CARD],
        ),
    ),
    MessageKind(
        "killed",
        Precedence.AMBIGUOUS,
        [
            Shape(None, "Signals.SIGKILL", r"(?<!via)signals\.sigkill"),
            Shape(None, "Signal 9 (SIGKILL)"),
            Shape(None, "exit code", r"exit code [:=]? (?:-9|137)(?!\d)"),
            Shape(None, "return code", r"return code [:=]? (?:-9|137)(?!\d)"),
            Shape(None, "exitcode: -9"),
            Shape(None, "Killed", r": \d{2,8} killed"),
        ],
        Diagnosis(
            "host-memory",
            "The job was killed from outside, most likely because the computer's RAM ran out.",
            [
                "A full GPU raises an error; it does not kill. A person or a time "
                "limit can, though.",
                WHO_KILLED,
            ],
            _LESS_RAM,
            [NOT_THE_CARD],
        ),
    ),
]
