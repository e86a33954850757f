//! A balancer without a kernel.

use std::{
    cell::Cell as Mutable,
    collections::BTreeSet,
    net::{IpAddr, SocketAddr},
    sync::Arc,
    time::{Duration, SystemTime},
};

use bytemuck::Zeroable;
use lb_common::{
    choose::{Packet, choose, look, steer},
    counters::{Counter, CounterId},
    flow::{Address, Family, Flow, Ports, Segment},
    hash::FlowHash,
    image::{Backend, Header, Image, Lane, Number, Route, Table},
    quic,
    schedule::{Board, Load, Scheduler},
    shared::Shared,
    tracking::{Bucket, Details, Tick, Tracker},
    tunnel::Tunnel,
};
use lb_core::{
    columns::{Counts, Totals},
    config::{self, At, Check, Forward, Protocol},
    facts::Facts,
    flows::{Census, FlowTable, Sizes, Sweep, Tables, Translations},
    health::Health,
    image::{self, Writer},
    network::{Network, NextHop, NoPath},
    state::{
        Balancer, Blueprint, Legacy, Member, Plan, ReloadError, Scope, Selection, ServiceState,
    },
    time::{Hz, Moment, Now},
};

pub const HZ: Hz = Hz(10);

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Tuple {
    pub client: SocketAddr,
    pub service: SocketAddr,
    pub protocol: Protocol,
}

#[derive(Clone, Copy)]
struct Sent(Tuple, Segment);

impl Packet for Sent {
    fn client(&self) -> (Address, Family, Ports) {
        let Flow { client, family, ports, .. } = self.flow();
        (client, family, ports)
    }

    fn flow(&self) -> Flow {
        let Tuple { client, service, .. } = self.0;
        Flow {
            family: Family::of(client.ip()),
            client: client.ip().into(),
            service: service.ip().into(),
            ports: Ports::new(client.port(), service.port()),
        }
    }

    fn segment(&self, _: u8) -> Segment {
        self.1
    }
}

/// All that is outside the controller.
#[derive(Default)]
pub struct World {
    pub now: u64,
    pub down: BTreeSet<IpAddr>,
    pub failed_records: Mutable<u64>,
    /// What each backend's counter reads.
    pub packets: u64,
    buckets: Vec<Bucket>,
    details: Vec<Details>,
    pub loads: Vec<Counter>,
    /// The image's ladders, at the same offsets.
    rungs: Vec<Bucket>,
    random: std::cell::RefCell<Option<fastrand::Rng>>,
    failures: std::cell::RefCell<rustc_hash::FxHashMap<u32, u64>>,
    network: Network,
}

impl Tracker for World {
    fn now(&self) -> Tick {
        Moment(self.now).tick()
    }

    fn bucket(&self, index: u32) -> Option<&Bucket> {
        self.buckets.get(index as usize)
    }

    fn details(&self, index: u32) -> Option<&Details> {
        self.details.get(index as usize)
    }

    fn count_failed_record(&self, _: &Lane) {
        self.failed_records.update(|count| count + 1);
    }

    fn restart_clock(&self, cell: u32) {
        self.failures.borrow_mut().insert(cell, self.now);
    }
}

impl Facts for World {
    fn health(&self, backend: IpAddr, _: &[Check]) -> Option<Health> {
        Some(if self.down.contains(&backend) { Health::Down("off".into()) } else { Health::Up })
    }

    fn next_hop(&self, backend: IpAddr, _: Forward, _: &[At<String>]) -> Result<NextHop, NoPath> {
        Ok(NextHop {
            to: [2; 6],
            from: [4; 6],
            egress: None,
            vlan: None,
            mtu: 1480,
            source: Some(backend),
        })
    }

    fn network(&self) -> &Network {
        &self.network
    }

    fn failed_record(&self, cell: u32) -> Moment {
        Moment(self.failures.borrow().get(&cell).copied().unwrap_or(0))
    }
}

impl Counts for World {
    fn forwarded(&self, _: CounterId) -> Totals {
        Totals { packets: self.packets, bytes: 0 }
    }

    fn events(&self, _: CounterId) -> u64 {
        self.failed_records.get()
    }

    fn connections(&self, id: CounterId) -> u32 {
        Load(self.word(id).unwrap().load()).live()
    }

    fn all_forwarded(&self) -> u64 {
        self.packets
    }
}

impl Board for World {
    fn random(&self) -> u32 {
        self.random.borrow_mut().get_or_insert(fastrand::Rng::with_seed(self.now)).u32(..)
    }

    fn word(&self, id: CounterId) -> Option<&Shared> {
        Some(&self.loads[id.0 as usize][0])
    }

    fn rung(&self, offset: u64) -> Option<&Bucket> {
        Some(&self.rungs[offset as usize / size_of::<Bucket>()])
    }
}

impl World {
    pub fn flows(&self) -> FlowTable<'_> {
        FlowTable { buckets: &self.buckets, details: &self.details }
    }

    pub fn moment(&self) -> Now {
        Now { moment: Moment(self.now), hz: HZ, wall: SystemTime::UNIX_EPOCH }
    }
}

pub fn empty<const N: usize>(count: u32) -> Vec<[Shared; N]> {
    (0..count).map(|_| std::array::from_fn(|_| Shared::default())).collect()
}

fn blueprint(file: &str, running: Option<&Balancer>) -> Arc<Blueprint> {
    let config = config::parse(&format!("interface = \"lan0\"\n{file}"));
    Arc::new(Blueprint::new(config.unwrap_or_else(|error| panic!("{error}")), running))
}

/// An image in words, which keeps it aligned.
struct Memory {
    words: Vec<u64>,
    writer: Writer,
}

impl Memory {
    fn holding(balancer: &Balancer, secret: FlowHash) -> Self {
        let tables = Sizes::of(balancer.config());
        let sizes = (10..).map(|bits| 1 << bits);
        let mut attempts = sizes.filter_map(|size| {
            let mut words = vec![0; size];
            let writer = Writer::format(bytemuck::cast_slice_mut(&mut words), secret, tables, HZ);
            let mut memory = Self { words, writer };
            memory.publish(balancer).then_some(memory)
        });
        attempts.next().expect("endless")
    }

    fn publish(&mut self, balancer: &Balancer) -> bool {
        let staged = self.writer.stage(bytemuck::cast_slice_mut(&mut self.words), balancer);
        staged.is_ok_and(|staged| {
            self.header().root = staged.root;
            self.writer.release(staged.retired);
            true
        })
    }

    fn header(&mut self) -> &mut Header {
        bytemuck::from_bytes_mut(bytemuck::cast_slice_mut(
            &mut self.words[..size_of::<Header>() / 8],
        ))
    }

    fn bytes(&self) -> &[u8] {
        bytemuck::cast_slice(&self.words)
    }
}

pub struct Rig {
    pub world: World,
    pub balancer: Balancer,
    pub census: Census,
    memory: Memory,
    /// And the next bucket.
    sweep: Option<(Sweep, usize)>,
}

impl Rig {
    pub fn new(file: &str) -> Self {
        Self::seeded(file, 0)
    }

    pub fn seeded(file: &str, seed: u64) -> Self {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut secret = FlowHash::zeroed();
        random.fill(bytemuck::bytes_of_mut(&mut secret));
        // The flow table's clock wraps within most tests.
        let mut world = World { now: (1 << 32) - random.u64(..3000), ..World::default() };
        world.network.ephemeral_ports = Some(32768..=60999);
        let balancer = Legacy::default().configure(&blueprint(file, None), false, world.moment());
        let balancer = balancer.unwrap().step(&world, world.moment(), Scope::All);
        let buckets = Sizes::of(balancer.config()).buckets;
        (world.buckets, world.details) = (empty(buckets), empty(buckets));
        let memory = Memory::holding(&balancer, secret);
        world.loads = empty(balancer.addresses().count() as u32 + 128);
        let mut rig = Self { world, balancer, census: Census::default(), memory, sweep: None };
        rig.rebuild_ladders(false);
        rig
    }

    fn rebuild_ladders(&mut self, all: bool) {
        if self.balancer.config().services.iter().any(|service| service.schedules()) {
            self.world.rungs.resize_with(self.memory.words.len() / 8, Default::default);
            self.memory.writer.rebuild_ladders(self.memory.bytes(), &self.world, all);
        }
    }

    fn commit(&mut self, next: Balancer) {
        if next.is_same(&self.balancer) {
            return;
        }
        if !self.memory.publish(&next) {
            self.memory = Memory::holding(&next, self.memory.header().flow_hash);
        }
        self.balancer = next;
        self.rebuild_ladders(false);
    }

    fn stepped(&self, balancer: &Balancer, scope: Scope) -> Balancer {
        balancer.step(&self.world, self.world.moment(), scope)
    }

    pub fn step(&mut self, scope: Scope) {
        self.commit(self.stepped(&self.balancer, scope));
    }

    pub fn set_down(&mut self, backend: IpAddr, down: bool) {
        let _ =
            if down { self.world.down.insert(backend) } else { self.world.down.remove(&backend) };
        self.step(Scope::Backends(&[backend].into_iter().collect()));
    }

    pub fn set_drained(&mut self, backend: IpAddr, drained: bool) {
        let selection = Selection { backends: vec![backend.to_string()], service: None };
        let backends = self.balancer.select(&selection, false).unwrap();
        let next = self.balancer.with_drained(&backends, drained, self.world.moment());
        self.commit(self.stepped(&next, Scope::Deadlines));
    }

    fn reconfigured(&self, file: &str, force: bool) -> Result<Balancer, ReloadError> {
        let blueprint = blueprint(file, Some(&self.balancer));
        Ok(self.stepped(
            &self.balancer.reconfigure(&blueprint, force, self.world.moment())?,
            Scope::Configuration,
        ))
    }

    pub fn try_reload(&mut self, file: &str, force: bool) -> Result<(), ReloadError> {
        self.reconfigured(file, force).map(|next| self.commit(next))
    }

    pub fn plan(&self, file: &str) -> Plan {
        let blueprint = blueprint(file, Some(&self.balancer));
        self.balancer.plan(&blueprint, &self.world, self.world.moment()).unwrap()
    }

    pub fn reload(&mut self, file: &str) {
        self.try_reload(file, false).unwrap();
    }

    /// Writes a reload into the image and stops short of the switch. Only a restart may follow.
    pub fn die_reloading(&mut self, file: &str) {
        let next = self.reconfigured(file, false).unwrap();
        let _ = self.memory.writer.stage(bytemuck::cast_slice_mut(&mut self.memory.words), &next);
    }

    /// Stops the flow table from changing, as a controller does before it copies it.
    pub fn freeze(&mut self) {
        self.memory.header().frozen_until[Table::Tracked as usize] =
            self.world.now + u64::from(Header::FREEZE_SECONDS * HZ.0);
    }

    /// A new controller, which knows only the image. `max_flows` may have grown.
    pub fn restart(&mut self, file: &str) {
        let legacy = image::adopt(self.memory.bytes()).unwrap();
        let adopted = legacy.configure(&blueprint(file, None), false, self.world.moment()).unwrap();
        self.balancer = self.stepped(&adopted, Scope::Configuration);
        self.memory = Memory::holding(&self.balancer, self.memory.header().flow_hash);
        self.sweep = None;
        self.rebuild_ladders(false);

        let count = Sizes::of(self.balancer.config()).buckets;
        if count as usize != self.world.buckets.len() {
            let (buckets, details) = (empty(count), empty(count));
            let to = FlowTable { buckets: &buckets, details: &details };
            let lost = self.world.flows().copy_to(
                to,
                self.memory.header(),
                Moment(self.world.now),
                |_| true,
            );
            assert_eq!(lost, 0, "a larger table holds all flows");
            (self.world.buckets, self.world.details) = (buckets, details);
        }
    }

    /// Begins a sweep, or goes on with it. Returns whether it has ended.
    pub fn sweep_some(&mut self, buckets: usize) -> bool {
        let (mut sweep, first) =
            self.sweep.take().unwrap_or_else(|| (Sweep::new(&self.balancer), 0));
        let end = first.saturating_add(buckets).min(self.world.buckets.len());
        let nat =
            Translations { records: &[], extensions: &[], index: &[], now: self.world.moment() };
        sweep.run(
            &self.balancer,
            Tables { tracked: self.world.flows(), nat, loads: &self.world.loads },
            first..end,
        );
        if end < self.world.buckets.len() {
            self.sweep = Some((sweep, end));
            return false;
        }
        self.census = sweep.finish(&self.world.loads);
        self.rebuild_ladders(true);
        self.commit(self.balancer.conclude(&self.census, &self.world, self.world.moment()));
        true
    }

    /// Lets time pass, and then does the controller's periodic work.
    pub fn wait(&mut self, seconds: u64) {
        self.world.now += HZ.ticks(Duration::from_secs(seconds));
        self.step(Scope::Deadlines);
        self.sweep = None;
        self.sweep_some(usize::MAX);
    }

    pub fn image(&self) -> &[u8] {
        self.memory.bytes()
    }

    /// Of the first service.
    pub fn state(&self) -> &ServiceState {
        &self.balancer.services()[0].state
    }

    pub fn member(&self, address: IpAddr) -> Option<&Member> {
        self.state().members().map(|(_, member)| member).find(|member| member.address == address)
    }

    pub fn is_settled(&self) -> bool {
        self.state().lanes.iter().all(|lane| lane.unsettled().is_empty())
    }

    fn lane(&self, tuple: Tuple) -> Option<Lane> {
        let (image, flow) = (self.memory.bytes(), Sent(tuple, Segment::Data).flow());
        image.directory()?.lane_of(&image, &flow, tuple.protocol.number()).copied()
    }

    /// The backend that a packet goes to, if any. Backends must be IPv4, behind `ipip`.
    pub fn send(&self, tuple: Tuple, segment: Segment) -> Option<IpAddr> {
        let (image, packet) = (self.memory.bytes(), Sent(tuple, segment));
        let (lane, flow, world) = (self.lane(tuple)?, packet.flow(), &self.world);
        let hash = lane.hash(image.directory()?, packet.client());
        let mut number = choose(&image, &lane, hash, &packet, world)?;
        if lane.schedules() && number == Number::NONE {
            let scheduler = Scheduler::of(&image, &lane, world)?;
            let pick = |current| scheduler.pick(&flow, current, world);
            let effect;
            (number, effect) = steer(&image, &lane, hash, &packet, world, pick);
            scheduler.settle(&flow, effect, world);
        }
        address_of(lane.backend(&image, number)?)
    }

    /// The backend's count of live connections.
    pub fn connections(&self, backend: IpAddr) -> u32 {
        self.world.connections(self.member(backend).unwrap().counter())
    }

    /// The backend that a QUIC packet names, if any.
    pub fn named_by(&self, tuple: Tuple, payload: &[u8]) -> Option<IpAddr> {
        let (image, lane) = (self.memory.bytes(), self.lane(tuple)?);
        let number = quic::named(payload, 0, payload.len() as u32, &image, &lane);
        address_of(lane.backend(&image, number)?)
    }

    /// The backend of the flow's live entry, or else its slot's `previous`. Changes nothing.
    pub fn keeper(&self, tuple: Tuple) -> Option<IpAddr> {
        let (image, flow) = (self.memory.bytes(), Sent(tuple, Segment::Data).flow());
        address_of(look(&image, image.directory()?, &self.lane(tuple)?, &flow, &self.world)?)
    }
}

fn address_of(backend: &Backend) -> Option<IpAddr> {
    let destination = Address([(backend.addresses[0] >> 32) as u32, 0, 0, 0]);
    (backend.route == Route::through(Tunnel::Ipip, Family::V4))
        .then(|| destination.to_ip(Family::V4))
}
