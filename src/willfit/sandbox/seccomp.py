"""The kernel's half of the protection: a filter on every system call that can act outside the job.

It needs no privilege, namespace or security module, and no process can shed it. A stopped call is
either carried out by c/trap.c, within the run's bounds, or not at all. Numbers are those of x86-64.
"""

import errno
import os

from willfit.sandbox import bpf
from willfit.sandbox.bpf import Program, argument, give, if_among, if_any_bit, if_equal

_CHANGES = {
    "truncate": 76, "rename": 82, "mkdir": 83, "rmdir": 84, "creat": 85, "link": 86, "unlink": 87,
    "symlink": 88, "chmod": 90, "fchmod": 91, "chown": 92, "fchown": 93, "lchown": 94,
    "utime": 132, "mknod": 133, "setxattr": 188, "lsetxattr": 189, "fsetxattr": 190,
    "removexattr": 197, "lremovexattr": 198, "fremovexattr": 199, "utimes": 235, "mkdirat": 258,
    "mknodat": 259, "fchownat": 260, "futimesat": 261, "unlinkat": 263, "renameat": 264,
    "linkat": 265, "symlinkat": 266, "fchmodat": 268, "utimensat": 280, "renameat2": 316,
}  # fmt: skip
# Other ways to the same ends, and the kernel's own stores, which would outlive the run. Callers
# fall back from these, as they must on kernels without them.
_ABSENT = {
    "mount": 165, "umount2": 166, "open_by_handle_at": 304, "move_mount": 429, "openat2": 437,
    "fchmodat2": 452, "semop": 65, "semctl": 66, "msgsnd": 69,
    "msgrcv": 70, "msgctl": 71, "semtimedop": 220, "mq_unlink": 241, "add_key": 248,
    "request_key": 249, "keyctl": 250,
}  # fmt: skip
# Each call, and the label in _program that decides on it.
_FILE_CALLS = {
    257: "openat", 2: "open", 16: "ioctl", 73: "ours", 49: "ours",  # flock, bind
    160: "setrlimit",
    29: "trap", 30: "trap", 31: "trap", 67: "trap",  # shmget, shmat, shmctl, shmdt
    64: "trap", 68: "trap", 240: "trap",  # semget, msgget, mq_open
    **dict.fromkeys(_CHANGES.values(), "ours"),
    **dict.fromkeys(_ABSENT.values(), "absent"),
}  # fmt: skip
_NETWORK_CALLS = {
    41: "socket", 44: "sendto",
    42: "ours", 43: "ours", 288: "ours", 46: "ours", 307: "ours",  # connect, accept(4), send(m)msg
}  # fmt: skip
_PROCESS_CALLS = {
    62: "kill", 234: "tgkill", 72: "fcntl", 101: "ptrace", 302: "prlimit", 141: "setpriority",
    200: "ours", 129: "ours", 297: "ours", 424: "ours",  # tkill, rt_(tg)sigqueueinfo, by pidfd
    251: "ours",  # ioprio_set
    142: "schedule", 144: "schedule", 203: "schedule", 314: "schedule",  # sched_set*
    256: "schedule", 279: "schedule",  # migrate_pages, move_pages
    311: "absent", 438: "absent", 440: "absent",  # process_vm_writev, pidfd_getfd, process_madvise
    425: "absent",  # io_uring_setup, whose calls no filter sees
}  # fmt: skip
_FIRST_UNKNOWN = 463  # setxattrat, and whatever later kernels add
_WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC
_OUR_CALL = 0x77666974  # the sixth argument of c/state.c's real_call

# Requests that only ask, or that change only the descriptor or a file that is open for writing.
_HARMLESS_IOCTLS = {
    "TCGETS": 0x5401, "TIOCGPGRP": 0x540F, "TIOCOUTQ": 0x5411, "TIOCGWINSZ": 0x5413,
    "FIONREAD": 0x541B, "FIONBIO": 0x5421, "FIONCLEX": 0x5450, "FIOCLEX": 0x5451,
    "TCGETS2": 0x802C542A, "FICLONE": 0x40049409, "FS_IOC_GETFLAGS": 0x80086601,
    "FS_IOC_FIEMAP": 0xC020660B, "SIOCGIFNAME": 0x8910, "SIOCGIFCONF": 0x8912,
    "SIOCGIFINDEX": 0x8933,
}  # fmt: skip
# None; SIGURG, by which Go switches threads; and the two that the C library keeps for its threads.
_SIGNALS_AMONG_THREADS = 0, 23, 32, 33
_F_SETOWN, _F_SETOWN_EX = 8, 15
_RLIMIT_CORE = 4
_LOCKS = {"F_SETLK": 6, "F_SETLKW": 7, "F_OFD_SETLK": 37, "F_OFD_SETLKW": 38, "F_SETLEASE": 1024}
_PTRACE_ATTACH, _PTRACE_SEIZE = 16, 0x4206
_UNIX, _INET, _INET6, _NETLINK, _NETLINK_USERSOCK = 1, 2, 10, 16, 2
_STREAM, _DATAGRAM, _TYPE_BITS, _TCP, _UDP = 1, 2, 0xF, 6, 17

_ALLOW, _TRAP, _FAIL = 0x7FFF0000, 0x00030000, 0x00050000
_X86_64 = 0xC000003E


def _program(files: bool, network: bool) -> Program:
    def if_given(pointer: int, then: str) -> Program:
        low, high = argument(pointer), argument(pointer, upper_half=True)
        return [low, if_equal(0, None, then), high, if_equal(0, "allow", then)]

    calls = (_FILE_CALLS if files else {}) | (_NETWORK_CALLS if network else {}) | _PROCESS_CALLS
    return [
        bpf.load(bpf.ARCHITECTURE), if_equal(_X86_64, None, "absent"),
        bpf.load(bpf.NUMBER), *(if_equal(number, label) for number, label in calls.items()),
        bpf.if_at_least(_FIRST_UNKNOWN, "absent", "allow"),
        "open", argument(1), if_any_bit(_WRITING, "ours", "allow"),
        "openat", argument(2), if_any_bit(_WRITING, "ours", "allow"),
        "ioctl", argument(1), *if_among(tuple(_HARMLESS_IOCTLS.values()), "allow", "ours"),
        "setrlimit", argument(0), if_equal(_RLIMIT_CORE, "feign", "allow"),
        "socket", argument(0), if_equal(_UNIX, "allow"), if_equal(_NETLINK, "netlink"),
        *if_among((_INET, _INET6), "internet", "trap"),
        "netlink", argument(2), if_equal(_NETLINK_USERSOCK, "trap", "allow"),
        "internet", argument(1), bpf.keep_bits(_TYPE_BITS),
        *if_among((_STREAM, _DATAGRAM), "protocol", "trap"),
        "protocol", argument(2), *if_among((0, _TCP, _UDP), "allow", "trap"),
        "sendto", *if_given(4, "ours"),
        "kill", argument(1), if_equal(0, "allow", "ours"),
        "tgkill", argument(2), *if_among(_SIGNALS_AMONG_THREADS, "allow", "ours"),
        "fcntl", argument(1), *if_among((_F_SETOWN, _F_SETOWN_EX), "ours"),
        *if_among(tuple(_LOCKS.values()), "ours" if files else "allow", "allow"),
        "ptrace", argument(0), *if_among((_PTRACE_ATTACH, _PTRACE_SEIZE), "ours", "allow"),
        "prlimit", *if_given(2, "set-limit"),
        "set-limit", argument(1), if_equal(_RLIMIT_CORE, "feign" if files else None),
        argument(0), if_equal(0, "allow", "ours"),
        "setpriority", argument(0), if_equal(0, None, "ours"),
        argument(1), if_equal(0, "allow", "ours"),
        # A trap here could be fatal: a new thread is given its cores while all signals are blocked.
        "schedule", argument(0), if_equal(0, "allow"),
        argument(5), if_equal(_OUR_CALL, "allow", "feign"),
        "ours", argument(5), if_equal(_OUR_CALL, "allow", "trap"),
        "allow", give(_ALLOW),
        "trap", give(_TRAP),
        "absent", give(_FAIL | errno.ENOSYS),
        "feign", give(_FAIL),
    ]  # fmt: skip


def filter_code(files: bool, network: bool) -> bytes:
    return bpf.assemble(_program(files, network))
