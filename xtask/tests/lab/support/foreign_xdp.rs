//! Somebody else's XDP program, which passes everything.
#![allow(unsafe_code, reason = "two instructions need no compiler, but do need the system call")]

use std::{
    ffi::{CStr, c_char},
    io,
    os::fd::{AsRawFd, FromRawFd, OwnedFd},
};

use anyhow::Result;
use nix::libc;
use xtask::lab::Node;

const PIN: &CStr = c"/run/lab/bpf/foreign";
const BPF_PROG_LOAD: u32 = 5;
const BPF_OBJ_PIN: u32 = 6;
const BPF_PROG_TYPE_XDP: u32 = 6;

/// `r0 = XDP_PASS; exit`, as opcode, registers, offset and operand.
const PASS: [Instruction; 2] = [Instruction(0xb7, 0, 0, 2), Instruction(0x95, 0, 0, 0)];

#[repr(C)]
struct Instruction(u8, u8, i16, i32);

#[repr(C)]
struct Load {
    program_type: u32,
    length: u32,
    instructions: *const Instruction,
    licence: *const c_char,
}

#[repr(C)]
struct Pin {
    path: *const c_char,
    descriptor: i32,
    flags: u32,
}

/// Attaches it through netlink, where no link protects it. `mode` is a keyword of `ip link`.
pub fn attach(node: &Node, mode: &str) -> Result<()> {
    node.run("mkdir /run/lab/bpf")?;
    node.run("mount -t bpf bpf /run/lab/bpf")?;
    node.enter(|| Ok(load_and_pin()?))?;
    node.run(&format!("ip link set lan0 {mode} pinned {}", PIN.to_str()?)).map(drop)
}

fn load_and_pin() -> io::Result<()> {
    let load = Load {
        program_type: BPF_PROG_TYPE_XDP,
        length: PASS.len() as u32,
        instructions: PASS.as_ptr(),
        licence: c"MIT".as_ptr(),
    };
    // SAFETY: the call returned a new descriptor, which nothing else owns.
    let program = unsafe { OwnedFd::from_raw_fd(bpf(BPF_PROG_LOAD, &load)?) };
    bpf(BPF_OBJ_PIN, &Pin { path: PIN.as_ptr(), descriptor: program.as_raw_fd(), flags: 0 })?;
    Ok(())
}

fn bpf<T>(command: u32, attributes: &T) -> io::Result<i32> {
    // SAFETY: both commands only read the attributes and the constants that they point to.
    let result = unsafe { libc::syscall(libc::SYS_bpf, command, attributes, size_of::<T>()) };
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(result as i32) }
}
