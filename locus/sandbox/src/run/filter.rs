//! The system calls that namespaces do not contain. Each fails as if the kernel lacked it, which
//! programs are used to.

use std::collections::BTreeMap;

use seccompiler::{
    BackendError, BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition,
    SeccompFilter, SeccompRule,
};

use crate::Error;

const REFUSED: [libc::c_long; 14] = [
    // The caller's keyrings are inherited.
    libc::SYS_add_key,
    libc::SYS_keyctl,
    libc::SYS_request_key,
    // Memory that belongs to no process, and so would not be counted.
    libc::SYS_memfd_create,
    libc::SYS_memfd_secret,
    libc::SYS_msgget,
    libc::SYS_semget,
    libc::SYS_shmget,
    // Its operations pass by this filter.
    libc::SYS_io_uring_setup,
    // These see or steer more than the program itself.
    libc::SYS_bpf,
    libc::SYS_perf_event_open,
    libc::SYS_ptrace,
    libc::SYS_syslog,
    libc::SYS_userfaultfd,
];

/// Some other families, such as a virtual machine's line to its host, ignore network namespaces.
const SOCKET_FAMILIES: [libc::c_int; 4] =
    [libc::AF_UNIX, libc::AF_INET, libc::AF_INET6, libc::AF_NETLINK];

/// x86-64 can offer each call a second time, with this bit set in its number.
const X32_BIT: libc::c_long = 0x4000_0000;

fn program() -> Result<BpfProgram, BackendError> {
    let other_than =
        |family| SeccompCondition::new(0, SeccompCmpArgLen::Dword, SeccompCmpOp::Ne, family as u64);
    let other_family = SOCKET_FAMILIES.into_iter().map(other_than).collect::<Result<_, _>>()?;
    let mut rules = BTreeMap::from(REFUSED.map(|call| (call, Vec::new())));
    rules.insert(libc::SYS_socket, vec![SeccompRule::new(other_family)?]);
    rules.extend(rules.clone().into_keys().map(|call| (call | X32_BIT, Vec::new())));
    let (refuse, arch) = (SeccompAction::Errno(libc::ENOSYS as u32), std::env::consts::ARCH);
    SeccompFilter::new(rules, SeccompAction::Allow, refuse, arch.try_into()?)?.try_into()
}

/// An array of `struct sock_filter`.
pub fn compile() -> Result<Vec<u8>, Error> {
    let program = program().map_err(|cause| Error::Unusable(cause.to_string()))?;
    let encode = |step: &seccompiler::sock_filter| {
        [&step.code.to_ne_bytes()[..], &[step.jt, step.jf], &step.k.to_ne_bytes()].concat()
    };
    Ok(program.iter().flat_map(encode).collect())
}
