/* Carries out the system calls that the filter stops. They arrive as SIGSYS from wherever they were
   made: the C library's insides, or a runtime that does without it. In a process that lacks this
   handler the signal is fatal, and so nothing is changed either. */
#include "guard.h"

#include <signal.h>
#include <sys/ipc.h>
#include <ucontext.h>

enum { FROM_SECCOMP = 1 };

static long change(long number, long a[5]) {
#define PATH(index) ((const char *)a[index])
    int here = AT_FDCWD, at = a[0];
    switch (number) {
    case SYS_mkdir:
    case SYS_mknod: return create_entry(number, a, here, 0);
    case SYS_mkdirat:
    case SYS_mknodat: return create_entry(number, a, at, 1);
    case SYS_symlink: return create_entry(number, a, here, 1);
    case SYS_symlinkat: return create_entry(number, a, a[1], 2);
    case SYS_link: return link_entry(here, PATH(0), here, PATH(1), 0);
    case SYS_linkat: return link_entry(at, PATH(1), a[2], PATH(3), a[4]);
    case SYS_unlink:
    case SYS_rmdir: return remove_entry(here, PATH(0), number == SYS_rmdir);
    case SYS_unlinkat: return remove_entry(at, PATH(1), a[2] & AT_REMOVEDIR);
    case SYS_rename: return rename_entry(here, PATH(0), here, PATH(1), 0);
    case SYS_renameat: return rename_entry(at, PATH(1), a[2], PATH(3), 0);
    case SYS_renameat2: return rename_entry(at, PATH(1), a[2], PATH(3), a[4]);
    case SYS_chmod:
    case SYS_chown:
    case SYS_truncate:
    case SYS_utime:
    case SYS_utimes:
    case SYS_setxattr:
    case SYS_removexattr: return change_attributes(number, a, here, 0, FOLLOW_LINK);
    case SYS_lchown:
    case SYS_lsetxattr:
    case SYS_lremovexattr: return change_attributes(number, a, here, 0, KEEP_LINK);
    case SYS_fchmod:
    case SYS_fchown:
    case SYS_fsetxattr:
    case SYS_fremovexattr: return change_attributes_by_descriptor(number, a);
    case SYS_fchmodat:
    case SYS_futimesat:
    case SYS_fchownat:
    case SYS_utimensat: {
        int flags = number == SYS_fchownat ? a[4] : number == SYS_utimensat ? a[3] : 0;
        if (!a[1] || (flags & AT_EMPTY_PATH && !*PATH(1)))
            return change_attributes_by_descriptor(number, a);
        return change_attributes(number, a, at, 1, !(flags & AT_SYMLINK_NOFOLLOW));
    }
    case SYS_shmget:
    case SYS_shmat:
    case SYS_shmdt:
    case SYS_shmctl: return use_segment(number, a);
    default: return -ENOSYS;
    }
}

static long refuse(const char *kind, int error) { return note(kind, ""), -error; }

static long carry_out(long number, long a[6]) {
    switch (number) {
    case SYS_open: return open_to_change(AT_FDCWD, PATH(0), a[1], a[2]);
    case SYS_openat: return open_to_change(a[0], PATH(1), a[2], a[3]);
    case SYS_creat: return open_to_change(AT_FDCWD, PATH(0), O_WRONLY | O_CREAT | O_TRUNC, a[1]);
    case SYS_socket: return refuse("socket", EACCES);
    case SYS_bind: return bind_socket(a[0], (void *)a[1], a[2]);
    case SYS_connect: return connect_socket(a[0], (void *)a[1], a[2]);
    case SYS_accept: return accept_caller(a[0], (void *)a[1], (void *)a[2], 0);
    case SYS_accept4: return accept_caller(a[0], (void *)a[1], (void *)a[2], a[3]);
    case SYS_sendto: return send_to(a[0], (void *)a[1], a[2], a[3], (void *)a[4], a[5]);
    case SYS_sendmsg: return send_message(a[0], (void *)a[1], a[2]);
    case SYS_sendmmsg: return send_messages(a[0], (void *)a[1], a[2], a[3]);
    case SYS_ioctl: return control_device(a);
    case SYS_flock: return lock_file(number, a);
    case SYS_fcntl:
        if ((int)a[1] == F_SETOWN || (int)a[1] == F_SETOWN_EX) return act_on_process(number, a);
        return lock_file(number, a);
    case SYS_kill:
    case SYS_tkill:
    case SYS_tgkill:
    case SYS_rt_sigqueueinfo:
    case SYS_rt_tgsigqueueinfo:
    case SYS_pidfd_send_signal:
    case SYS_ptrace:
    case SYS_setpriority:
    case SYS_ioprio_set:
    case SYS_prlimit64: return act_on_process(number, a);
    case SYS_shmget:
        if ((key_t)a[0] == IPC_PRIVATE) break;
        return refuse("ipc", ENOSYS);
    case SYS_semget:
    case SYS_msgget:
    case SYS_mq_open: return refuse("ipc", ENOSYS);
    }
    lock();
    long outcome = change(number, a);
    unlock();
    return outcome;
}

static void on_trap(int signal, siginfo_t *trap, void *context) {
    if (trap->si_code != FROM_SECCOMP) return;
    greg_t *saved = ((ucontext_t *)context)->uc_mcontext.gregs;
    long arguments[] = {saved[REG_RDI], saved[REG_RSI], saved[REG_RDX],
                        saved[REG_R10], saved[REG_R8],  saved[REG_R9]};
    int error = errno;
    saved[REG_RAX] = carry_out(trap->si_syscall, arguments);
    errno = error;
}

__attribute__((constructor)) static void catch_traps(void) {
    if (!is_guarded()) return;
    struct sigaction action = {.sa_sigaction = on_trap, .sa_flags = SA_SIGINFO | SA_NODEFER};
    NEXT(sigaction)(SIGSYS, &action, NULL);
    REAL(rt_sigprocmask, SIG_UNBLOCK, &(uint64_t){1ul << (SIGSYS - 1)}, NULL, sizeof(uint64_t));
}

/* Programs block or reset every signal as a matter of course, and this one must stay. */

static const sigset_t *without_trap(const sigset_t *signals, sigset_t *copy) {
    if (!signals || !is_guarded()) return signals;
    *copy = *signals;
    sigdelset(copy, SIGSYS);
    return copy;
}

int sigprocmask(int how, const sigset_t *signals, sigset_t *earlier) {
    return NEXT(sigprocmask)(how, without_trap(signals, &(sigset_t){0}), earlier);
}

int pthread_sigmask(int how, const sigset_t *signals, sigset_t *earlier) {
    return NEXT(pthread_sigmask)(how, without_trap(signals, &(sigset_t){0}), earlier);
}

int sigaction(int number, const struct sigaction *action, struct sigaction *earlier) {
    if (number == SIGSYS && is_guarded()) {
        if (earlier) *earlier = (struct sigaction){.sa_handler = SIG_DFL};
        return 0;
    }
    if (!action) return NEXT(sigaction)(number, action, earlier);
    struct sigaction copy = *action;
    without_trap(&action->sa_mask, &copy.sa_mask);
    return NEXT(sigaction)(number, &copy, earlier);
}

sighandler_t signal(int number, sighandler_t handler) {
    return number == SIGSYS && is_guarded() ? SIG_DFL : NEXT(signal)(number, handler);
}
