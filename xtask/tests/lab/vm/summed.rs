//! A card's sum of a whole packet (`CHECKSUM_COMPLETE`) stays right through unwrapping. No virtual
//! card gives one, but a test run does in recent kernels, and fails if it ends up wrong.

use std::{
    io,
    os::fd::{AsFd, AsRawFd, BorrowedFd},
};

use anyhow::{Context, Result};
use aya::programs::loaded_programs;
use aya_obj::generated::{bpf_attr, bpf_cmd::BPF_PROG_TEST_RUN};
use nix::libc;
use serde_json::Value;
use xtask::lab::{MinimalLab, SERVICE, Subnet};

use crate::support::wrapping::{Wrapping, framed, with_class};

const BPF_F_TEST_SKB_CHECKSUM_COMPLETE: u32 = 1 << 2;
/// A test run's frames arrive on `lo`.
const LOOPBACK_MAC: [u8; 6] = [0; 6];
const ECT_0: u8 = 0b10;
const CE: u8 = 0b11;

#[test]
fn the_sum_follows_the_headers_and_the_congestion_mark() -> Result<()> {
    let MinimalLab { balancer: server, gateway } = MinimalLab::new()?;
    server.hold(SERVICE)?;
    let filters: Value =
        serde_json::from_str(&server.run("tc -json filter show dev lan0 ingress")?)?;
    let id = &filters[1]["options"]["prog"]["id"];
    let program = loaded_programs().flatten().find(|program| *id == program.id());
    let program = program.with_context(|| format!("no program in {filters}"))?.fd()?;

    for wrapping in Wrapping::all() {
        for mark in [ECT_0, CE] {
            let inner = wrapping.datagram(Subnet::CLIENTS.host(2), SERVICE, "odd");
            let outer = wrapping.wrap(
                gateway.address,
                server.address,
                &with_class(inner.clone(), ECT_0)?,
            )?;
            let frame = framed(LOOPBACK_MAC, &with_class(outer, mark)?);
            let unwrapped = server.enter(|| Ok(run_summed(program.as_fd(), &frame)?));
            let unwrapped = unwrapped.with_context(|| format!("{wrapping:?} with {mark:02b}"))?;
            assert_eq!(unwrapped, framed(LOOPBACK_MAC, &with_class(inner, mark)?), "{wrapping:?}");
        }
    }
    Ok(())
}

#[allow(unsafe_code, reason = "aya cannot set this flag")]
fn run_summed(program: BorrowedFd, frame: &[u8]) -> io::Result<Vec<u8>> {
    let mut out = vec![0; frame.len()];
    // SAFETY: the union holds only integers. The kernel reads `frame`, and writes to the union and
    // to at most `data_size_out` bytes of `out`.
    let length = unsafe {
        let mut attributes: bpf_attr = std::mem::zeroed();
        let test = &mut attributes.test;
        (test.prog_fd, test.flags) = (program.as_raw_fd() as u32, BPF_F_TEST_SKB_CHECKSUM_COMPLETE);
        (test.data_in, test.data_size_in) = (frame.as_ptr() as u64, frame.len() as u32);
        (test.data_out, test.data_size_out) = (out.as_mut_ptr() as u64, out.len() as u32);
        let (command, size) = (BPF_PROG_TEST_RUN as u32, size_of::<bpf_attr>());
        if libc::syscall(libc::SYS_bpf, command, &raw mut attributes, size) < 0 {
            return Err(io::Error::last_os_error());
        }
        attributes.test.data_size_out
    };
    out.truncate(length as usize);
    Ok(out)
}
