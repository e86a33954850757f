//! Drives the BPF packet source.

#[path = "../../../lb-ebpf/src/bin/source/script.rs"]
mod script;

use std::{env, path::PathBuf};

use anyhow::{Context, Result, ensure};
use aya::{
    Ebpf,
    maps::{Array, MapData, ProgramArray},
    programs::{ProgramFd, TestRun, TestRunOptions, Xdp},
};
use bytemuck::Zeroable;
use script::Script;
use xtask::{
    cargo,
    lab::{Family, Kind, frame},
    setup,
};

use super::workload::{PORT, Workload};
use crate::compile;

type ScriptWords = [u64; size_of::<Script>() / 8];

/// Leaves the object where a run as root finds it without cargo.
pub fn build() -> Result<()> {
    setup::bpf_toolchain()?;
    env::set_current_dir(cargo::workspace())?;
    compile::objects(&["source"], &cargo::target_dir()?.join("bench")).map(drop)
}

fn object() -> Result<PathBuf> {
    let target_dir = env::current_exe()?.ancestors().nth(2).context("no target folder")?.to_owned();
    Ok(compile::output_dir(&target_dir.join("bench")).join("source"))
}

/// A program behind a packet source of its own.
pub struct Subject {
    object: Ebpf,
    script: Array<MapData, ScriptWords>,
    /// The kernel empties a program array when its descriptor closes.
    _jump: ProgramArray<MapData>,
    workload: Workload,
    forwards: bool,
    /// Packets so far.
    pub position: u64,
}

impl Subject {
    /// `None` is the empty program.
    pub fn new(program: Option<&ProgramFd>, workload: Workload) -> Result<Self> {
        let mut object = Ebpf::load_file(object()?)?;
        load(&mut object, "source")?;
        let empty = load(&mut object, "empty")?;
        let mut jump = ProgramArray::try_from(object.take_map("subject").context("no map")?)?;
        jump.set(0, program.unwrap_or(&empty), 0)?;
        let script = object.take_map("script").context("no map")?.try_into()?;
        Ok(Self { object, script, _jump: jump, workload, forwards: program.is_some(), position: 0 })
    }

    /// Sends packets of flows drawn from the first `flows`, or with 0 of the next flows in
    /// order. Returns nanoseconds per packet.
    pub fn send(&mut self, packets: u32, flows: u32, kind: Kind) -> Result<f64> {
        let workload = &self.workload;
        let kind = if workload.udp { Kind::Udp } else { kind };
        let (client, service) = ((workload.first_client(), 1024), (workload.service(0), PORT));
        let mut frame = frame(kind, client.into(), service.into(), &[0; 32]);
        if workload.family == Family::V4 {
            // The source computes the header's checksum.
            frame[24..26].fill(0);
        }
        let script = Script {
            template: bytemuck::pod_read_unaligned(&frame[..72]),
            length: frame.len() as u64,
            is_ipv6: (workload.family == Family::V6).into(),
            services: workload.services.into(),
            flows: flows.into(),
            position: self.position,
            end: self.position + u64::from(packets),
            ..Script::zeroed()
        };
        self.script.set(0, bytemuck::cast::<_, ScriptWords>(script), 0)?;
        let source: &Xdp = self.object.program("source").context("no source")?.try_into()?;
        source.test_run(TestRunOptions {
            data_in: Some(&frame),
            repeat: packets,
            ..TestRunOptions::new()
        })?;

        let script: Script = bytemuck::cast(self.script.get(&0, 0)?);
        self.position = script.position;
        // The source does not see the last packet again.
        let expected = if self.forwards { u64::from(packets) - 1 } else { 0 };
        ensure!(
            script.rewritten == expected,
            "{} of {packets} packets were forwarded",
            script.rewritten
        );
        Ok((script.ended_ns - script.started_ns) as f64 / f64::from(packets - 1))
    }
}

pub fn load(object: &mut Ebpf, name: &str) -> Result<ProgramFd> {
    let program: &mut Xdp =
        object.program_mut(name).with_context(|| format!("no program {name}"))?.try_into()?;
    program.load()?;
    Ok(program.fd()?.try_clone()?)
}
