//! Drives the BPF packet source.

#[path = "../../../lb-ebpf/src/bin/source/script.rs"]
mod script;

use std::{
    env,
    net::{IpAddr, SocketAddr},
    ops::Range,
    path::PathBuf,
};

use anyhow::{Context, Result, bail, ensure};
use aya::{
    Ebpf,
    maps::{Array, MapData, ProgramArray},
    programs::{ProgramFd, TestRun, TestRunOptions, Xdp, XdpMode, xdp::XdpLink},
};
use bytemuck::Zeroable;
use script::{ANSWERS_LEFT, LONGEST_LIST, ListEntry, Offsets, Script};
use xtask::lab::{Family, INTERFACE, Kind, Node, Packet, Transport, frame, wait_until};

use crate::{
    wire::Wire,
    workload::{PORT, Workload},
};
use xtask::compile;

pub const TEMPLATE: usize = 72;
const FIRST_PORT: u16 = 1024;

type ScriptWords = [u64; size_of::<Script>() / 8];

fn object() -> Result<PathBuf> {
    let target_dir = env::current_exe()?.ancestors().nth(2).context("no target folder")?.to_owned();
    Ok(compile::output_dir(&target_dir.join("bench")).join("source"))
}

/// A program that only writes a fixed tunnel header.
pub fn bare() -> Result<ProgramFd> {
    load(&mut Ebpf::load_file(object()?)?, "bare")
}

/// A program behind a packet source of its own.
pub struct Subject {
    object: Ebpf,
    /// The name of the one that can jump to it.
    source: &'static str,
    script: Array<MapData, ScriptWords>,
    /// The kernel empties a program array when its descriptor closes.
    _jump: ProgramArray<MapData>,
    workload: Workload,
    forwards: bool,
    replies: Option<Replies>,
    /// Packets so far.
    pub position: u64,
    /// Flows are drawn from those after so many.
    pub skipped_flows: u32,
    /// In nanoseconds of the monotonic clock.
    pub latest_run: Range<u64>,
}

#[derive(Clone, Copy)]
struct Replies {
    ends: (SocketAddr, SocketAddr),
    count: usize,
}

impl Subject {
    /// `None` is the empty program.
    pub fn new(program: Option<&ProgramFd>, workload: Workload) -> Result<Self> {
        let mut object = Ebpf::load_file(object()?)?;
        load(&mut object, "peer")?;
        let empty = load(&mut object, "empty")?;
        let mut jump = ProgramArray::try_from(object.take_map("subject").context("no map")?)?;
        jump.set(0, program.unwrap_or(&empty), 0)?;
        let mut sources = ["source", "source_single"].into_iter();
        let source =
            sources.find(|name| load(&mut object, name).is_ok()).context("no source fits")?;
        let script = object.take_map("script").context("no map")?.try_into()?;
        Ok(Self {
            object,
            source,
            script,
            _jump: jump,
            workload,
            forwards: program.is_some(),
            replies: None,
            position: 0,
            skipped_flows: 0,
            latest_run: 0..0,
        })
    }

    /// Sends packets of flows drawn from the first `flows`, or with 0 of the next flows in
    /// order. Returns nanoseconds per packet.
    pub fn send(&mut self, packets: u32, flows: u32, kind: Kind) -> Result<f64> {
        let kind = if self.workload.udp { Kind::Udp } else { kind };
        let (client, service) = self.replies.map_or(template_ends(&self.workload), |it| it.ends);
        let mut frame = frame(kind, client, service, &self.workload.payload.template().0);
        self.begin(&mut frame, packets, flows)?;
        let script = self.run(&frame, packets)?;
        // The source does not see the last packet again.
        let expected = if self.forwards { u64::from(packets) - 1 } else { 0 };
        ensure!(
            script.rewritten == expected,
            "{} of {packets} packets were forwarded",
            script.rewritten
        );
        Ok(script.nanoseconds_each(packets))
    }

    /// Sends one frame again and again, and returns nanoseconds per packet.
    pub fn repeat(&mut self, frame: &[u8], packets: u32) -> Result<f64> {
        let script = Script {
            template: bytemuck::pod_read_unaligned(&frame[..TEMPLATE]),
            length: frame.len() as u64,
            end: packets.into(),
            ..Script::zeroed()
        };
        self.script.set(0, bytemuck::cast::<_, ScriptWords>(script), 0)?;
        Ok(self.run(frame, packets)?.nanoseconds_each(packets))
    }

    fn run(&mut self, frame: &[u8], packets: u32) -> Result<Script> {
        let source: &Xdp = self.object.program(self.source).context("no source")?.try_into()?;
        source.test_run(TestRunOptions {
            data_in: Some(frame),
            repeat: packets,
            ..TestRunOptions::new()
        })?;
        self.end()
    }

    /// From now on, `send` repeats these IPv4 replies in order. They must all go to one address.
    pub fn play_backends(&mut self, replies: &[Packet]) -> Result<()> {
        let mut list =
            Array::<_, ListEntry>::try_from(self.object.map_mut("list").context("no map")?)?;
        ensure!(replies.len() <= LONGEST_LIST, "the list has no room for {} flows", replies.len());
        for (nth, Packet { from, to, .. }) in (0..).zip(replies) {
            let IpAddr::V4(source) = from.ip() else { bail!("{from} is not IPv4") };
            let ports = u32::from(from.port()) << 16 | u32::from(to.port());
            let entry: ListEntry = [source.to_bits().to_be(), ports.to_be()];
            list.set(nth, entry, 0)?;
        }
        self.replies =
            Some(Replies { ends: (replies[0].from, replies[0].to), count: replies.len() });
        Ok(())
    }

    /// Attaches one of the source's other programs, for as long as the link is kept.
    pub fn attach(&mut self, name: &str, node: &Node) -> Result<XdpLink> {
        attach(&mut self.object, name, node)
    }

    /// Has `peer`, at the far end of `wire`, send `first` segments that each draw `answers` more.
    /// Flows are chosen as for `send`. Returns nanoseconds for each whole exchange.
    pub fn converse(
        &mut self,
        wire: &Wire,
        first: Transport,
        answers: u8,
        exchanges: u32,
        flows: u32,
    ) -> Result<f64> {
        let (client, service) = template_ends(&self.workload);
        let mut frame = Packet::new(first, client, service).frame();
        frame[..12].copy_from_slice(&wire.macs);
        frame[ANSWERS_LEFT] = answers;
        frame.resize(TEMPLATE, 0);
        self.begin(&mut frame, exchanges, flows)?;
        wire.prompt()?;
        // Two of the random flows may be the same, and the second then goes its own way.
        let expected = u64::from(exchanges) * (u64::from(answers) + 1);
        let (mut script, mut before) = (Script::zeroed(), 0);
        wait_until("the frames have come to rest", || {
            (before, script) = (script.delivered, self.end()?);
            let is_over = script.position == script.end && script.delivered == before;
            Ok(is_over && script.delivered >= expected - expected / 1000)
        })
        .with_context(|| format!("{} of {expected} packets were forwarded", script.delivered))?;
        Ok(script.nanoseconds_each(exchanges))
    }

    fn begin(&mut self, frame: &mut [u8], packets: u32, flows: u32) -> Result<()> {
        let workload = &self.workload;
        if workload.family == Family::V4 {
            // The source computes the header's checksum.
            frame[24..26].fill(0);
        }
        let script = Script {
            template: bytemuck::pod_read_unaligned(&frame[..TEMPLATE]),
            length: frame.len() as u64,
            is_ipv6: (workload.family == Family::V6).into(),
            services: workload.services.into(),
            payload_bits: workload.payload.template().1.into(),
            flows: flows.into(),
            first_flow: u64::from(self.skipped_flows) + 1,
            listed: self.replies.map_or(0, |replies| replies.count as u64),
            position: self.position,
            end: self.position + u64::from(packets),
            ..Script::zeroed()
        };
        Ok(self.script.set(0, bytemuck::cast::<_, ScriptWords>(script), 0)?)
    }

    fn end(&mut self) -> Result<Script> {
        let script: Script = bytemuck::cast(self.script.get(&0, 0)?);
        (self.position, self.latest_run) = (script.position, script.started_ns..script.ended_ns);
        Ok(script)
    }
}

impl Script {
    fn nanoseconds_each(&self, packets: u32) -> f64 {
        (self.ended_ns - self.started_ns) as f64 / f64::from(packets - 1)
    }
}

fn template_ends(workload: &Workload) -> (SocketAddr, SocketAddr) {
    ((workload.client(0), FIRST_PORT).into(), (workload.service(0), PORT).into())
}

/// The client and the service of one of the source's flows.
pub fn ends(workload: &Workload, flow: u32) -> (SocketAddr, SocketAddr) {
    let Offsets { client, port, service } = Offsets::of(flow.into(), workload.services);
    ((workload.client(client), FIRST_PORT + port).into(), (workload.service(service), PORT).into())
}

pub fn attach(object: &mut Ebpf, name: &str, node: &Node) -> Result<XdpLink> {
    let program: &mut Xdp = object.program_mut(name).context("no program")?.try_into()?;
    node.enter(|| {
        let link = program.attach(INTERFACE, XdpMode::Driver)?;
        Ok(program.take_link(link)?)
    })
}

pub fn load(object: &mut Ebpf, name: &str) -> Result<ProgramFd> {
    let program: &mut Xdp =
        object.program_mut(name).with_context(|| format!("no program {name}"))?.try_into()?;
    program.load()?;
    Ok(program.fd()?.try_clone()?)
}
