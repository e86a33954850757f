//! The cluster's model test. Members take their steps in any order, freeze past their leases and
//! restart, while checks change their minds. No two may ever forward to different primaries, and
//! once all is calm they must have the one table that a majority calls for.
//!
//! `MODEL_HISTORIES` and `MODEL_SEED` work as for the other model.

mod etcd;
mod node;

use std::{collections::BTreeSet, env, net::IpAddr, sync::Arc};

use etcd::Etcd;
use fastrand::Rng;
use lb_core::{
    cluster::Key,
    config::{self, Drains},
    state::{Blueprint, Condition},
    table::Portion,
};
use node::{LEASE, Node, STEPS};

const SERVICES: &str = "
interface = 'eth0'
[service.db]
listen = '192.0.2.1:5432'
forward = 'l2'
backends = ['10.0.0.1', '10.0.0.2', '10.0.0.3']
scheduler = 'failover'
table_size = 7
[service.web]
listen = '192.0.2.1:80'
forward = 'l2'
backends = ['10.0.0.1', '10.0.0.2', '10.0.0.3']
slow_start = '2s'
table_size = 101
";

#[test]
fn no_history_has_two_primaries_and_all_end_in_agreement() {
    let number = |name, default| env::var(name).map_or(default, |text| text.parse().expect(name));
    let blueprint = Arc::new(Blueprint::new(config::parse(SERVICES).unwrap(), None));
    let (first, mut switches, mut refused_writes) = (number("MODEL_SEED", 0), 0, 0);
    for seed in first..first + number("MODEL_HISTORIES", 100) {
        let mut history = History::new(seed, &blueprint);
        history.storm();
        history.calm();
        switches += history.switches;
        refused_writes += history.etcd.refused;
    }
    println!("{switches} switches of primary, {refused_writes} writes of deposed leaders");
    assert!(switches > 0 && refused_writes > 0);
}

struct History {
    seed: u64,
    random: Rng,
    etcd: Etcd,
    nodes: Vec<Node>,
    primary: Option<IpAddr>,
    switches: u64,
}

impl History {
    fn new(seed: u64, blueprint: &Arc<Blueprint>) -> Self {
        let mut random = Rng::with_seed(seed);
        let nodes = (0..random.usize(2..=5)).map(|nth| Node::new(nth, blueprint)).collect();
        Self { seed, random, etcd: Etcd::default(), nodes, primary: None, switches: 0 }
    }

    fn storm(&mut self) {
        for _ in 0..3_000 {
            let (random, now) = (&mut self.random, self.etcd.now);
            let backend = IpAddr::from([10, 0, 0, random.u8(1..=3)]);
            let index = random.usize(..self.nodes.len());
            let node = &mut self.nodes[index];
            match random.u32(..1_000) {
                0..40 => self.etcd.tick(),
                40..44 => drop(node.world.down.remove(&backend) || node.world.down.insert(backend)),
                44..46 => drop(node.world.reported.insert(backend, Portion(random.u8(8..32)))),
                46..52 => {
                    let is_down = random.u8(..3) == 0;
                    for down in self.nodes.iter_mut().map(|node| &mut node.world.down) {
                        _ = if is_down { down.insert(backend) } else { down.remove(&backend) };
                    }
                }
                52..54 => {
                    let drains = Drains::from([("db".into(), [backend.to_string()].into())]);
                    let drains = if random.bool() { drains } else { Drains::new() };
                    self.etcd.write(vec![Key::Drains.with(&drains)], None);
                }
                54..56 => node.restart(),
                56..58 => node.stalled = [now + random.u64(..2 * LEASE); STEPS],
                58..62 => node.stalled[random.usize(..STEPS)] = now + random.u64(..2 * LEASE),
                _ => node.step(random.usize(..STEPS), &mut self.etcd),
            }
            self.check_primaries();
        }
    }

    fn check_primaries(&mut self) {
        let reached = self.nodes.iter().flat_map(|node| node.primaries(self.etcd.now));
        let reached: BTreeSet<_> = reached.collect();
        assert!(reached.len() <= 1, "history {}: members forward to {reached:?}", self.seed);
        if let Some(&primary) = reached.first() {
            self.switches +=
                u64::from(self.primary.replace(primary).is_some_and(|it| it != primary));
        }
    }

    fn calm(&mut self) {
        self.etcd.write(vec![(Key::Drains, None)], None);
        let mut settled = 0;
        for tick in 0..6 * LEASE {
            self.etcd.tick();
            for (index, step) in
                (0..self.nodes.len()).flat_map(|it| (0..STEPS).map(move |s| (it, s)))
            {
                self.nodes[index].step(step, &mut self.etcd);
                self.check_primaries();
            }
            settled = if tick <= 5 * LEASE { self.etcd.revision() } else { settled };
        }
        let (seed, first) = (self.seed, &self.nodes[0]);
        assert_eq!(self.etcd.revision(), settled, "history {seed}: writes go on");
        let mut any_up = false;
        for (_, backend) in first.balancer.services()[1].members() {
            let against = self.nodes.iter().filter(|it| it.world.down.contains(&backend.address));
            let is_down = 2 * against.count() > self.nodes.len();
            assert_eq!(backend.condition == Condition::Down, is_down, "history {seed}");
            any_up |= !is_down;
        }
        for node in &self.nodes {
            assert_eq!(node.survey.tables_digest(), first.survey.tables_digest(), "history {seed}");
            assert_eq!(node.primaries(self.etcd.now).len(), usize::from(any_up), "history {seed}");
        }
    }
}
