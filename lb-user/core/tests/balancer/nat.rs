//! NAT's table, driven through the code that the XDP program runs.

use std::{
    collections::HashSet,
    net::{Ipv4Addr, SocketAddr},
    thread,
};

use lb_common::{
    counters::DropReason,
    flow::{Family, Flow, Ports, TCP, flags::*},
    image::{Image, Number},
    nat::{Offer, Record, Reply, Request, Search, Signals, Translation},
    schedule::Effect,
    tracking::Bucket,
};
use lb_core::{
    flows::{Sizes, Sweep, Tables, Translations},
    image,
};

use crate::rig::{Rig, empty};

/// Beside the rig's ephemeral range.
const PORTS: u32 = 32768 - 1024 + 65536 - 61000;

pub struct Table {
    records: Vec<Record>,
    index: Vec<Bucket>,
}

struct Nat {
    rig: Rig,
    table: Table,
}

/// What a packet sees. Unlike the rig, threads can share it.
#[derive(Clone, Copy)]
pub struct View<'a> {
    image: &'a [u8],
    pub table: Translations<'a>,
}

/// Services on ports 80 and up, each with a backend of its own.
fn file(max_flows: u32, services: u16, forward: &str) -> String {
    let service = |port| {
        format!(
            "[service.s{port}]\nlisten = '192.0.2.1:{port}'\nforward = '{forward}'\nbackends = '10.0.0.{port}:8080'\ntable_size = 7\n"
        )
    };
    format!("max_flows = {max_flows}\n{}", (80..80 + services).map(service).collect::<String>())
}

pub fn client(number: u32, port: u16) -> Flow {
    let address = std::net::IpAddr::from(Ipv4Addr::from(0x6440_0000 + number));
    let service = std::net::IpAddr::from([192, 0, 2, 1]).into();
    Flow { family: Family::V4, client: address.into(), service, ports: Ports::new(40_000, port) }
}

pub fn segment(flags: u8, sequence: u32, acknowledged: u32) -> Signals {
    let end = sequence.wrapping_add(u32::from(flags & (SYN | FIN) != 0));
    Signals { sequence, acknowledged, end, flags: flags.into() }
}

impl Table {
    pub fn for_rig(rig: &Rig) -> Self {
        let sizes = Sizes::of(rig.balancer.config()).nat;
        Self {
            records: (0..sizes.records).map(|_| Record::default()).collect(),
            index: empty(sizes.index_buckets()),
        }
    }

    pub fn at<'a>(&'a self, rig: &'a Rig) -> View<'a> {
        let table = Translations {
            records: &self.records,
            extensions: &[],
            index: &self.index,
            marks: &rig.world.marks,
            now: rig.world.moment(),
        };
        View { image: rig.image(), table }
    }
}

impl Nat {
    fn new(max_flows: u32, services: u16, forward: &str) -> Self {
        let rig = Rig::new(&file(max_flows, services, forward));
        Self { table: Table::for_rig(&rig), rig }
    }

    fn view(&self) -> View<'_> {
        self.table.at(&self.rig)
    }

    /// The flows that are left, and the connections that it ended.
    fn sweep(&self) -> (usize, Vec<Flow>) {
        let tables = Tables { tracked: self.rig.world.flows(), nat: self.view().table, loads: &[] };
        let mut sweep = Sweep::new(&self.rig.balancer);
        let severed = sweep.run(&self.rig.balancer, tables, 0..tables.lines());
        (sweep.finish(&[]).entries, severed)
    }
}

fn is_quiet(tcp: &Signals) -> bool {
    !tcp.has(SYN | FIN | RST)
}

impl View<'_> {
    pub fn request(&self, outside: &Flow, tcp: Signals) -> Result<Translation, DropReason> {
        let (image, table) = (&self.image, &self.table);
        let directory = image.directory().unwrap();
        let lane = directory.lane_of(image, outside, TCP).unwrap();
        let mut out = Translation {
            flow: *outside,
            shift: 0,
            is_reused: false,
            offer: Offer::default(),
            effect: Effect::default(),
        };
        let request =
            Request { image, directory, lane, outside, tcp: &tcp, wish: Number::NONE, table };
        if let Some((inside, _)) = request.steady().filter(|_| is_quiet(&tcp)) {
            return Ok(Translation { flow: inside, ..out });
        }
        // About as often as the kernel lets a packet start over.
        for _ in 0..16 {
            if request.follow(&mut out).is_some() {
                return Ok(out);
            } else if !tcp.is_syn() {
                break;
            }
            let mut search = Search::default();
            request.begin(&mut search)?;
            (0..Search::DRAWS).find(|draw| request.draw(*draw, &mut search, &mut out));
            request.finish(&search, &mut out)?;
        }
        Err(DropReason::NoFlow)
    }

    pub fn reply(&self, inside: &Flow, tcp: Signals) -> Option<Flow> {
        let mut out = Translation {
            flow: *inside,
            shift: 0,
            is_reused: false,
            offer: Offer::default(),
            effect: Effect::default(),
        };
        let directory = self.image.directory()?;
        let (found, outside) = Reply::find(&self.image, directory, (inside, TCP), &self.table)?;
        if is_quiet(&tcp) && found.is_steady(Some(tcp.acknowledged), &self.table) {
            return Some(outside);
        }
        let reply = Reply::look(&self.image, directory, TCP, &self.table, &mut out)?;
        reply.follow(&tcp, directory, &self.table, &mut out.effect);
        Some(out.flow)
    }

    /// Returns the inside flow.
    fn connect(&self, outside: &Flow) -> Result<Flow, DropReason> {
        let inside = self.request(outside, segment(SYN, 100, 0))?.flow;
        // Until it is established, it may give way to another CPU's.
        self.reply(&inside, segment(SYN | ACK, 500, 101))
            .filter(|to| to == outside)
            .ok_or(DropReason::NoFlow)?;
        self.request(outside, segment(ACK, 101, 501)).map(|_| inside)
    }

    #[track_caller]
    pub fn assert_connected(&self, outside: &Flow, inside: &Flow) {
        assert_eq!(self.request(outside, segment(ACK, 101, 501)).map(|out| out.flow), Ok(*inside));
        assert_eq!(self.reply(inside, segment(ACK, 501, 101)), Some(*outside));
    }

    pub fn connect_all(&self, clients: std::ops::Range<u32>, port: u16) -> Vec<(Flow, Flow)> {
        let flows = clients.map(|number| client(number, port));
        flows.filter_map(|outside| Some((outside, self.connect(&outside).ok()?))).collect()
    }
}

fn source(inside: &Flow) -> SocketAddr {
    (inside.client.to_ip(Family::V4), inside.ports.client()).into()
}

#[test]
fn one_source_carries_25000_to_each_backend_until_the_table_is_half_full() {
    let nat = Nat::new(1 << 18, 6, "full-nat");
    for port in 80..86 {
        let opened = nat.view().connect_all(0..25_000, port).len();
        // A refused SYN is sent again, and then draws other ports.
        assert!(opened > 24_990, "{opened} to port {port}");
    }
}

#[test]
fn cpus_that_race_for_the_last_ports_never_share_one() {
    let nat = Nat::new(1 << 17, 1, "full-nat");
    let view = nat.view();
    let opened = thread::scope(|scope| {
        let racers = [0, 1, 2]
            .map(|n| scope.spawn(move || view.connect_all(n * PORTS..(n + 1) * PORTS, 80)));
        racers.map(|racer| racer.join().unwrap()).concat()
    });
    let sources: HashSet<_> = opened.iter().map(|(_, inside)| source(inside)).collect();
    assert_eq!(sources.len(), opened.len());
    assert!(opened.len() as u32 > PORTS * 99 / 100, "{}", opened.len());
    assert!(sources.iter().all(|source| matches!(source.port(), 1024..32768 | 61000..)));
    opened.iter().for_each(|(outside, inside)| view.assert_connected(outside, inside));
    assert_eq!(view.connect(&client(1 << 20, 80)), Err(DropReason::NoPort));
}

#[test]
fn a_cpu_that_loses_a_race_for_a_record_takes_another() {
    let nat = Nat::new(256, 1, "full-nat");
    let view = nat.view();
    let flood = move |first: u32| {
        let syn = |number| view.request(&client(number, 80), segment(SYN, 0, 0));
        (first..first + 30_000).filter_map(|number| syn(number).err()).collect::<Vec<_>>()
    };
    let refusals = thread::scope(|scope| {
        let racers = [0, 1 << 20].map(|first| scope.spawn(move || flood(first)));
        racers.map(|racer| racer.join().unwrap()).concat()
    });
    assert_eq!(refusals, []);
}

#[test]
fn a_flood_displaces_only_itself_and_the_oldest_first() {
    let mut nat = Nat::new(1024, 1, "full-nat");
    let held = nat.view().connect_all(0..500, 80);
    for tick in 1..100 {
        nat.rig.world.now += 1;
        let (view, newcomer) = (nat.view(), client(1000 + tick, 80));
        let inside = view.request(&newcomer, segment(SYN, 100, 0)).unwrap().flow;
        for number in 0..100 {
            view.request(&client(10_000 + tick * 100 + number, 80), segment(SYN, 0, 0)).unwrap();
        }
        assert_eq!(view.reply(&inside, segment(SYN | ACK, 500, 101)), Some(newcomer));
    }
    assert_eq!(held.len(), 500);
    held.iter().for_each(|(outside, inside)| nat.view().assert_connected(outside, inside));
}

#[test]
fn no_service_can_take_the_whole_table() {
    let nat = Nat::new(1024, 2, "full-nat");
    assert_eq!(nat.view().connect_all(0..5000, 80).len(), 768);
    assert_eq!(nat.view().connect(&client(5000, 80)), Err(DropReason::TableFull));
    assert_eq!(nat.view().connect_all(0..100, 81).len(), 100);
}

#[test]
fn only_the_right_ack_outlasts_a_minute() {
    let mut nat = Nat::new(1024, 1, "full-nat");
    let flows = [500, 501, 502].map(|acknowledged| {
        let (view, outside) = (nat.view(), client(acknowledged, 80));
        let inside = view.request(&outside, segment(SYN, 100, 0)).unwrap().flow;
        view.reply(&inside, segment(SYN | ACK, 500, 101));
        view.request(&outside, segment(ACK, 101, acknowledged)).unwrap();
        outside
    });
    nat.rig.wait(61);
    let errors = flows.map(|outside| nat.view().request(&outside, segment(ACK, 101, 501)).err());
    assert_eq!(errors, [Some(DropReason::NoFlow), None, Some(DropReason::NoFlow)]);
    assert_eq!(nat.sweep(), (1, vec![]));
    nat.rig.wait(17 * 60);
    assert_eq!(nat.sweep(), (0, vec![flows[1]]));
    assert!(nat.table.index.iter().flatten().all(|link| link.load() == 0));
}

#[test]
fn a_reset_counts_only_in_the_window_and_if_the_client_then_keeps_silent() {
    let mut nat = Nat::new(1024, 1, "full-nat");
    let cases = [(0x7000_0000, false), (0x7000_0000, true), (101, false)];
    let flows = cases.map(|(sequence, goes_on)| {
        let (view, outside) = (nat.view(), client((sequence >> 20) + u32::from(goes_on), 80));
        let inside = view.connect(&outside).unwrap();
        view.reply(&inside, segment(ACK, 501, 0x7000_0000));
        view.request(&outside, segment(RST, sequence, 0)).unwrap();
        if goes_on {
            view.request(&outside, segment(ACK, 101, 501)).unwrap();
        }
        outside
    });
    nat.rig.wait(10 * 60);
    assert_eq!(
        flows.map(|flow| nat.view().request(&flow, segment(ACK, 101, 501)).is_ok()),
        [false, true, true]
    );
}

#[test]
fn data_from_the_backend_establishes_a_flow_whose_ack_was_lost() {
    let mut nat = Nat::new(1024, 1, "full-nat");
    let outside = client(1, 80);
    let inside = nat.view().request(&outside, segment(SYN, 100, 0)).unwrap().flow;
    nat.view().reply(&inside, segment(SYN | ACK, 500, 101));
    nat.view().reply(&inside, Signals { end: 900, ..segment(ACK, 501, 101) });
    nat.rig.wait(10 * 60);
    nat.view().assert_connected(&outside, &inside);
}

#[test]
fn a_syn_on_a_port_that_the_backend_remembers_lies_beyond_its_fin() {
    let mut nat = Nat::new(1 << 17, 1, "full-nat");
    let (mut random, mut fins, mut shifted) =
        (fastrand::Rng::with_seed(1), std::collections::HashMap::new(), 0);
    for number in 0..100_000 {
        // 200 s in all, and so partly after records have expired.
        nat.rig.world.now += u64::from(number % 50 == 0);
        let (view, outside, first) = (nat.view(), client(number, 80), random.u32(..));
        let Translation { flow: inside, shift, is_reused, .. } =
            view.request(&outside, segment(SYN, first, 0)).unwrap();
        view.reply(&inside, segment(SYN | ACK, 500, 0));
        view.reply(&inside, segment(FIN | ACK, 501, 0));
        view.request(&outside, segment(FIN | ACK, first.wrapping_add(1), 501)).unwrap();

        let first = first.wrapping_add(shift);
        let last = fins.insert(source(&inside), (first.wrapping_add(2), number));
        // Linux remembers for 60 s. An expired record may be taken for another port.
        if let Some((fin, _)) = last.filter(|(_, then)| number - then < 30_000) {
            assert!(is_reused && first.wrapping_sub(fin) as i32 > 0, "connection {number}");
            shifted += u32::from(shift != 0);
        }
    }
    assert!(shifted > 1000, "{shifted}");
}

#[test]
fn dnat_changes_a_clients_port_only_if_the_backend_has_it_already() {
    let mut nat = Nat::new(1024, 2, "dnat");
    nat.rig.reload(&file(1024, 2, "dnat").replace("10.0.0.81", "10.0.0.80"));
    // The first is still half-open when the second comes.
    nat.view().request(&client(1, 80), segment(SYN, 100, 0)).unwrap();
    let [second, first] = [81, 80].map(|port| nat.view().connect(&client(1, port)).unwrap());
    assert_eq!(source(&first), source(&client(1, 80)));
    assert!(source(&second).ip() == source(&first).ip() && source(&second) != source(&first));
    nat.view().assert_connected(&client(1, 80), &first);
    nat.view().assert_connected(&client(1, 81), &second);
}

#[test]
fn a_larger_table_gets_every_flow_and_what_happened_during_the_copy() {
    let nat = Nat::new(1024, 1, "full-nat");
    let late = client(9999, 80);
    let mut held = nat.view().connect_all(0..1000, 80);
    let inside = nat.view().request(&late, segment(SYN, 100, 0)).unwrap().flow;

    let rig = Rig::new(&file(4096, 1, "full-nat"));
    let mut larger = Nat { table: Table::for_rig(&rig), rig };
    let header = image::header(larger.rig.image()).unwrap();
    assert_eq!(nat.view().table.copy_to(&larger.view().table, header, |_| true), 0);
    nat.view().reply(&inside, segment(SYN | ACK, 500, 101));
    nat.view().request(&late, segment(ACK, 101, 501)).unwrap();
    nat.view().table.catch_up(&larger.view().table, header);

    larger.rig.wait(10 * 60);
    held.push((late, inside));
    held.iter().for_each(|(outside, inside)| larger.view().assert_connected(outside, inside));
}
