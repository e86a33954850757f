//! Drives a balancer without a kernel: its controller's events, and its packets.

use std::{
    net::{IpAddr, SocketAddr},
    ops::{Deref, DerefMut},
    sync::Arc,
    time::Duration,
};

use bytemuck::Zeroable;
use lb_common::{
    choose::{Packet, follow, look, steer},
    flow::{Address, Family, Flow, Ports, Segment},
    hash::{FlowHash, scale},
    image::{Backend, Header, Image, Lane, Route, Table},
    quic,
    schedule::Scheduler,
    tunnel::Tunnel,
};
pub use lb_core::simulate::{HZ, empty};
use lb_core::{
    config::{self, Protocol},
    flows::{FlowTable, Sizes, Sweep, Tables, Translations},
    image,
    plan::Plan,
    simulate::{Memory, Offline, World},
    state::{
        Balancer, Blueprint, Census, Member, PeerNews, ReloadError, Scope, Selection, ServiceState,
        columns::Counts,
    },
    time::Moment,
};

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

fn blueprint(file: &str, running: Option<&Balancer>) -> Arc<Blueprint> {
    let config = config::parse(&format!("interface = \"lan0\"\n{file}"));
    Arc::new(Blueprint::new(config.unwrap_or_else(|error| panic!("{error}")), running))
}

pub struct Rig {
    offline: Offline,
    pub census: Census,
    /// And the next bucket.
    sweep: Option<(Sweep, usize)>,
}

impl Deref for Rig {
    type Target = Offline;

    fn deref(&self) -> &Offline {
        &self.offline
    }
}

impl DerefMut for Rig {
    fn deref_mut(&mut self) -> &mut Offline {
        &mut self.offline
    }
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
        let mut world = World::default();
        world.now = (1 << 32) - random.u64(..3000);
        world.network.ephemeral_ports = Some(32768..=60999);
        let offline = Offline::start(&blueprint(file, None), world, secret);
        Self { offline, census: Census::default(), sweep: None }
    }

    pub fn step(&mut self, scope: Scope) {
        self.offline.commit(self.stepped(&self.balancer, scope));
    }

    pub fn set_down(&mut self, backend: IpAddr, down: bool) {
        let _ =
            if down { self.world.down.insert(backend) } else { self.world.down.remove(&backend) };
        self.step(Scope::Backends(&[backend].into_iter().collect()));
    }

    pub fn set_drained(&mut self, backend: IpAddr, drained: bool) {
        self.offline.commit(self.drained(backend, drained));
    }

    pub fn drained(&self, backend: IpAddr, drained: bool) -> Balancer {
        let selection = Selection { backends: vec![backend.to_string()], service: None };
        let backends = self.balancer.select(&selection, false).unwrap();
        let next = self.balancer.with_drained(&backends, drained, self.world.moment());
        self.stepped(&next, Scope::Deadlines)
    }

    pub fn follow_peers(&mut self, news: &PeerNews) {
        let next = self.balancer.follow_peers(news, self.world.moment());
        self.offline.commit(self.stepped(&next, Scope::Deadlines));
        self.sweep.iter_mut().for_each(|(sweep, _)| news.warn(sweep));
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
        self.balancer.plan(&blueprint, &self.world, None, self.world.moment()).unwrap()
    }

    pub fn reload(&mut self, file: &str) {
        self.try_reload(file, false).unwrap();
    }

    /// Writes a reload into the image and stops short of the switch. Only a restart may follow.
    pub fn die_reloading(&mut self, file: &str) {
        let next = self.reconfigured(file, false).unwrap();
        let Memory { writer, words } = &mut self.memory;
        let _ = writer.stage(bytemuck::cast_slice_mut(words), &next);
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
        self.memory =
            Memory::holding(&self.offline.balancer, self.offline.memory.header().flow_hash);
        self.sweep = None;
        self.rebuild_ladders(false);

        let count = Sizes::of(self.balancer.config()).buckets;
        if count as usize != self.world.buckets.len() {
            let (buckets, details) = (empty(count), empty(count));
            let to = FlowTable { buckets: &buckets, details: &details };
            let Offline { world, memory, .. } = &mut self.offline;
            let lost = world.flows().copy_to(to, memory.header(), Moment(world.now), |_| true);
            assert_eq!(lost, 0, "a larger table holds all flows");
            (self.world.buckets, self.world.details) = (buckets, details);
        }
    }

    /// Begins a sweep, or goes on with it. Returns whether it has ended.
    pub fn sweep_some(&mut self, buckets: usize) -> bool {
        let (mut sweep, first) =
            self.sweep.take().unwrap_or_else(|| (Sweep::new(&self.balancer), 0));
        let end = first.saturating_add(buckets).min(self.world.buckets.len());
        let nat = Translations {
            records: &[],
            extensions: &[],
            index: &[],
            marks: &[],
            now: self.world.moment(),
        };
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
        self.offline.commit(self.balancer.conclude(&self.census, &self.world, self.world.moment()));
        true
    }

    /// Lets time pass, and then does the controller's periodic work.
    pub fn wait(&mut self, seconds: u64) {
        // A controller's next tick would come first.
        self.step(Scope::Deadlines);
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

    pub fn lane(&self, tuple: Tuple) -> Option<Lane> {
        let (image, flow) = (self.memory.bytes(), Sent(tuple, Segment::Data).flow());
        image.directory()?.lane_of(&image, &flow, tuple.protocol.number()).copied()
    }

    /// The backend that a packet goes to, if any. Backends must be IPv4, behind `ipip`.
    pub fn send(&self, tuple: Tuple, segment: Segment) -> Option<IpAddr> {
        let (image, packet) = (self.memory.bytes(), Sent(tuple, segment));
        let (lane, flow, world) = (self.lane(tuple)?, packet.flow(), &self.world);
        let hash = lane.hash(image.directory()?, packet.client());
        let known = match lane.is_simple() {
            true => lane.owner(&image, scale(hash, lane.size)),
            false => follow(&image, &lane, hash, &packet, world),
        };
        let number = known.unwrap_or_else(|| {
            let scheduler = Scheduler::of(&image, &lane, world).filter(|_| lane.schedules());
            let pick = |current| scheduler.as_ref().unwrap().pick(&flow, current, world);
            let (number, effect) = steer(&image, &lane, hash, (&flow, segment), world, pick);
            scheduler.inspect(|scheduler| scheduler.settle(&flow, effect, world));
            number
        });
        address_of(lane.backend(&image, number)?)
    }

    /// The backend's count of live connections.
    pub fn connections(&self, backend: IpAddr) -> u32 {
        self.world.connections(self.member(backend).unwrap().counter())
    }

    /// The backend that a QUIC packet names, if any.
    pub fn named_by(&self, tuple: Tuple, payload: &[u8]) -> Option<IpAddr> {
        let (image, lane) = (self.memory.bytes(), self.lane(tuple)?);
        let number = quic::named(payload, 0, payload.len() as u32, &image, &lane)?;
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
