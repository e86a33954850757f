//! `capture`, read by tshark.

use pcap_file::pcapng::{Block, PcapNgParser};
use xtask::lab::{Kind, Packet, Process, SERVICE, Signal, Transport, echo, frame, wait_until};

use super::{
    every_mode::{quiet_lab, services},
    *,
};
use crate::support::{assert_refused, modes::Mode};

const FILE: &str = "/run/lab/capture.pcapng";

impl Bench {
    fn program_name(&self) -> Result<String> {
        let program = self.lab.balancer.attached_program(INTERFACE)?.0.info()?;
        Ok(program.name_as_str().unwrap_or_default().to_owned())
    }

    fn wait_until_uncaptured(&mut self) -> Result<()> {
        // The program may go between its being named and opened.
        wait_until("the capture is off", || {
            Ok(self.program_name().is_ok_and(|it| it == "turnout"))
        })?;
        self.program = self.lab.balancer.attached_program(INTERFACE)?;
        Ok(())
    }

    fn wait_for_greeting(&mut self, capture: &mut Process, greeting: &str) -> Result<()> {
        wait_until("the capture is on", || {
            anyhow::ensure!(capture.is_running()?, "{}", capture.log());
            Ok(capture.log().contains(greeting))
        })?;
        self.program = self.lab.balancer.attached_program(INTERFACE)?;
        Ok(())
    }

    fn start_capture(&mut self, options: &str) -> Result<Process> {
        let mut capture = self.turnout.spawn(&format!("capture --write {FILE} {options}"))?;
        self.wait_for_greeting(&mut capture, "capturing").map(|()| capture)
    }

    /// The frames in the file.
    fn stop_capture(&mut self, mut capture: Process) -> Result<Vec<Vec<u8>>> {
        capture.signal(Signal::SIGINT)?;
        assert_eq!(capture.finish()?.code, Some(0));
        self.wait_until_uncaptured()?;
        self.captured()
    }

    fn captured(&self) -> Result<Vec<Vec<u8>>> {
        let bytes = self.lab.balancer.read(FILE)?;
        let ((mut rest, mut parser), mut frames) = (PcapNgParser::new(&bytes)?, Vec::new());
        while !rest.is_empty() {
            let block;
            (rest, block) = parser.next_block(rest)?;
            if let Block::EnhancedPacket(packet) = block {
                frames.push(packet.data.to_vec());
            }
        }
        Ok(frames)
    }
}

fn syn(client: SocketAddr, port: u16) -> Vec<u8> {
    let family = if client.is_ipv4() { Family::V4 } else { Family::V6 };
    frame(Kind::Syn, client, SERVICE.port(family, port), &[])
}

#[test]
fn each_packet_is_there_before_and_after_with_its_verdict() -> Result<()> {
    let idle = service("idle", "'192.0.2.10:500'", "l2", "{ address = '10.0.0.11', weight = 0 }");
    let file = services(|_| "table_size = 251") + &idle;
    let mut bench = Bench::in_lab(quiet_lab(1500)?, &file, "")?;
    let capture = bench.start_capture("")?;
    let (mut frames, mut lines) = (Vec::new(), Vec::new());
    let mut send = |frame: Vec<u8>, verdict: &dyn Fn(&[u8]) -> String| {
        let out = match bench.program.run(&frame)? {
            Outcome::Sent(out) => out,
            _ => Vec::new(),
        };
        for (side, bytes) in [("before", &frame), ("after", &out)] {
            if !bytes.is_empty() {
                lines.push(format!("{side}\t{}\t{}", bytes.len(), verdict(&out)));
                frames.push(bytes.clone());
            }
        }
        anyhow::Ok(out)
    };

    for mode in Mode::all() {
        let packet = Packet::new(Transport::UDP, client(mode.service, 2000), mode.listen());
        let out = send(packet.carrying(&[7; 1200]).frame(), &|out| {
            let backend = Subnet::NEAR.host(out[5]).port(mode.backends, mode.backend_port());
            let name = if mode.is_nat() { backend.to_string() } else { backend.ip().to_string() };
            format!("{}: forwarded to {name} by {}", mode.name(), mode.forward)
        })?;
        if mode.is_nat() {
            let reply = Packet::decode(&out)?.answer().frame();
            send(reply, &|_| format!("{}: forwarded to the client", mode.name()))?;
        }
    }
    let from = client(Family::V4, 2000);
    send(syn(from, 500), &|_| "idle: dropped: no_backend".into())?;
    send(syn(from, 501), &|_| "refused: no_service".into())?;
    send(echo(from.ip(), SERVICE.v4.into(), false, b"ping"), &|_| "answered".into())?;
    bench.assert_passed(&frame(Kind::Syn, from, Subnet::NEAR.balancer().port(Family::V4, 22), &[]));

    assert!(bench.stop_capture(capture)? == frames);
    let read = bench.lab.balancer.run(&format!(
        "tshark -n -r {FILE} -T fields -e frame.interface_name -e frame.len -e frame.comment"
    ))?;
    assert_eq!(Vec::from_iter(read.lines()), lines);
    bench.assert_drops(&[("no_backend", 1), ("no_service", 1)]);
    Ok(())
}

fn two_services() -> String {
    service("web", "'192.0.2.10:80', '[2001:db8::10]:80'", "ipip", "'10.0.0.11'")
        + &service("nat", "'192.0.2.10:81'", "full-nat", "'10.0.0.12:8080'")
}

#[test]
fn filters_keep_what_they_name() -> Result<()> {
    let mut bench = Bench::in_lab(quiet_lab(1500)?, &two_services(), "")?;
    let (first, second) = (client(Family::V4, 2000), "10.1.1.9:2000".parse()?);
    let translated = bench.sent(&syn(second, 81))?;
    let reply = Packet::decode(&translated)?.answer().frame();
    let sent =
        [syn(first, 80), syn(client(Family::V6, 2000), 80), syn(second, 81), reply, syn(first, 9)];
    for (options, expected) in [
        ("--client 10.1.0.2", &[0, 4][..]),
        ("--client 10.1.1.0/24", &[2, 3]),
        ("--client fd00:1::/64", &[1]),
        ("--service web", &[0, 1]),
        ("--service nat", &[2, 3]),
        ("--service web --client 10.1.0.2", &[0]),
        ("--drops", &[4]),
    ] {
        let capture = bench.start_capture(options)?;
        sent.iter().try_for_each(|frame| bench.sent(frame).map(drop))?;
        let captured = bench.stop_capture(capture)?;
        let found = (0..sent.len()).filter(|index| captured.contains(&sent[*index]));
        assert_eq!(
            (&*Vec::from_iter(found), captured.len()),
            (expected, 2 * expected.len()),
            "{options}"
        );
    }
    assert_refused(&bench.turnout.try_run("capture --service other")?, &["no service \"other\""]);

    let capture = bench.start_capture("--count 2")?;
    sent.iter().try_for_each(|frame| bench.sent(frame).map(drop))?;
    assert!(capture.finish()?.stderr.contains("captured 2 packets"));
    assert_eq!(bench.captured()?.len(), 4);
    Ok(())
}

#[test]
fn it_ends_with_its_reader_and_never_ends_forwarding() -> Result<()> {
    let mut bench = Bench::in_lab(quiet_lab(1500)?, &two_services(), "")?;
    let (node, request) = (bench.lab.balancer.clone(), syn(client(Family::V4, 2000), 80));
    let pins = || node.run("find /sys/fs/bpf/turnout -name 'program-*' -printf x");
    let pins_before = pins()?;

    let killed = bench.start_capture("")?;
    assert_eq!(bench.program_name()?, "turnout_capture");
    assert_refused(&bench.turnout.try_run("capture -w /run/lab/second")?, &["another capture"]);
    drop(killed);
    bench.wait_until_uncaptured()?;
    // The pipe's reader leaves while no packet comes.
    node.run("sh -c 'turnout capture | head -c 1'")?;
    bench.wait_until_uncaptured()?;
    wait_until("its pin is gone", || Ok(pins()? == pins_before))?;

    // Without NAT, the balancer has other maps and another program.
    let mut capture = bench.start_capture("")?;
    let without_nat = service("web", "'192.0.2.10:80'", "ipip", "'10.0.0.11'");
    bench.turnout.reload(&file(&without_nat))?;
    bench.wait_for_greeting(&mut capture, "capturing again")?;
    bench.tunnelled(&request)?;
    bench.turnout.kill();
    assert_refused(&capture.finish()?, &["controller"]);
    assert_eq!(bench.captured()?[0], request);

    // Nothing reads the ring now, and it fills.
    let large =
        frame(Kind::Ack, client(Family::V4, 2000), SERVICE.port(Family::V4, 80), &[0; 1400]);
    (0..7000).try_for_each(|_| bench.sent(&large).map(drop))?;
    bench.turnout.start()?;
    assert_eq!(bench.program_name()?, "turnout");
    assert_eq!(bench.turnout.backend("web", "10.0.0.11")?["packets"], 7001);

    let capture = bench.start_capture("")?;
    bench.turnout.signal(Signal::SIGTERM)?;
    assert_eq!((bench.turnout.finish()?.code, capture.finish()?.code), (Some(0), Some(1)));
    assert_eq!(bench.program_name()?, "turnout");
    Ok(())
}
