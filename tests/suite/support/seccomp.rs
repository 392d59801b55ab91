//! Filters that change what system calls do.

use libc::{c_int, c_long, c_ulong, sock_filter};

/// Gives each call its action, in this thread and in all that it starts, for good. Returns the kernel's answer.
pub fn install(rules: impl IntoIterator<Item = (c_long, u32)>, flags: c_ulong) -> c_int {
    let statement = |code: u32, k: u32, jf: u8| sock_filter { code: code as u16, jt: 0, jf, k };
    let mut filter = vec![statement(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, 0, 0)];
    for (call, action) in rules {
        filter.push(statement(libc::BPF_JMP | libc::BPF_JEQ | libc::BPF_K, call as u32, 1));
        filter.push(statement(libc::BPF_RET | libc::BPF_K, action, 0));
    }
    filter.push(statement(libc::BPF_RET | libc::BPF_K, libc::SECCOMP_RET_ALLOW, 0));
    let program = libc::sock_fprog { len: filter.len() as u16, filter: filter.as_mut_ptr() };
    // SAFETY: the program outlives the call.
    let answer = unsafe { libc::syscall(libc::SYS_seccomp, libc::SECCOMP_SET_MODE_FILTER, flags, &program) };
    assert!(answer >= 0, "this test needs root: {}", std::io::Error::last_os_error());
    answer as c_int
}
