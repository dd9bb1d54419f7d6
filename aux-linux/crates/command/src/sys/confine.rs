//! Keeping a command on the CPU that it was given.

use libc::{BPF_ABS, BPF_JEQ, BPF_JMP, BPF_K, BPF_LD, BPF_RET, BPF_W, sock_filter, sock_fprog};
use linux_raw_sys::ptrace::{AUDIT_ARCH_AARCH64, AUDIT_ARCH_ARM};

/// The audit number of each Arm architecture, with its number for `sched_setaffinity`.
const SET_AFFINITY: [(u32, u32); 2] = [(AUDIT_ARCH_AARCH64, 122), (AUDIT_ARCH_ARM, 241)];
/// Offsets in `seccomp_data`.
const CALL: u32 = 0;
const ARCHITECTURE: u32 = 4;

/// From now on `sched_setaffinity` succeeds and does nothing, in this thread and all that it
/// starts. It is async-signal-safe, and gives up quietly on a kernel without seccomp filters.
pub(super) fn ignore_affinity_requests() {
    let step = |code: u32, k, jt, jf| sock_filter {
        code: code as u16,
        jt,
        jf,
        k,
    };
    let load = |offset| step(BPF_LD | BPF_W | BPF_ABS, offset, 0, 0);
    let unless = |value, skip| step(BPF_JMP | BPF_JEQ | BPF_K, value, 0, skip);
    let answer = |action| step(BPF_RET | BPF_K, action, 0, 0);
    let mut steps = [answer(libc::SECCOMP_RET_ALLOW); 11];
    for (part, (architecture, call)) in steps.chunks_exact_mut(5).zip(SET_AFFINITY) {
        let no_error = answer(libc::SECCOMP_RET_ERRNO);
        part.copy_from_slice(&[
            load(ARCHITECTURE),
            unless(architecture, 3),
            load(CALL),
            unless(call, 1),
            no_error,
        ]);
    }
    let program = sock_fprog {
        len: steps.len() as u16,
        filter: steps.as_mut_ptr(),
    };
    let mode = libc::c_ulong::from(libc::SECCOMP_MODE_FILTER);
    // SAFETY: the kernel only reads `program` and its steps, which outlive the call.
    let install = || unsafe { libc::prctl(libc::PR_SET_SECCOMP, mode, &raw const program) };
    // Without CAP_SYS_ADMIN, a task must first give up gaining privilege.
    if install() != 0 && rustix::thread::set_no_new_privs(true).is_ok() {
        install();
    }
}
