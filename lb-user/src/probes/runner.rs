//! One probe's loop: when to try, and what to report.

use std::{
    pin::pin,
    sync::{Arc, LazyLock},
    time::Duration,
};

use lb_core::{
    checks::{
        health::{Health, Probe},
        replies::load::Load,
        tracker::{Outcome, Tracker},
    },
    config::CheckKind,
};
use tokio::{
    sync::mpsc::UnboundedSender,
    time::{self, Instant},
};

use super::{
    Verdict, command, dns,
    failure::Failure,
    grpc, http,
    journey::{Journey, Plan},
    ping::{PingSockets, Pinger},
    redis::RedisProbe,
    target::{Course, Target},
    tcp,
    tls::Connector,
    udp::UdpProbe,
};

/// A try without a result is repeated this soon, however long the interval.
const RETRY: Duration = Duration::from_secs(1);
const BEAT: Duration = Duration::from_millis(10);

pub struct Runner {
    probe: Arc<Probe>,
    udp: UdpProbe,
    pinger: Pinger,
    connector: Connector,
    redis: RedisProbe,
}

impl Runner {
    pub fn new(probe: Arc<Probe>, ping_sockets: Arc<PingSockets>) -> Self {
        Self {
            probe,
            udp: UdpProbe::default(),
            pinger: Pinger::new(ping_sockets),
            connector: Connector::default(),
            redis: RedisProbe::default(),
        }
    }

    pub async fn run(
        mut self,
        mut journey: Journey,
        delay: Duration,
        known: Option<Health>,
        verdicts: UnboundedSender<Verdict>,
    ) {
        let mut tracker = Tracker::new(&self.probe.check, known);
        // The first wait varies by a whole interval, to part the probes that started together.
        let mut jitter = 1.0;
        time::sleep(delay).await;
        loop {
            let started = Instant::now();
            let mut wait = self.probe.check.interval;
            // Boxed, so that a probe takes little memory between its tries.
            match Box::pin(self.try_once(&mut journey)).await.map(|result| tracker.record(result)) {
                Some(Some(health)) => {
                    let verdict = Verdict { probe: self.probe.clone(), health };
                    if verdicts.send(verdict).is_err() {
                        return;
                    }
                }
                Some(None) => {}
                None => wait = wait.min(RETRY),
            }
            let next = started + wait.mul_f64(1.0 + jitter * (fastrand::f64() - 0.5));
            time::sleep_until(on_the_beat(next, wait)).await;
            jitter = 0.1;
        }
    }

    async fn try_once(&mut self, journey: &mut Journey) -> Option<Outcome> {
        let result = match journey.plan().await {
            Plan::Try(course) => journey.escort(course, pin!(self.ask(course))).await,
            Plan::Skip => Ok(Load::IDLE),
            Plan::Stuck(why) => Err(Failure::Backend(why.to_string())),
        };
        let name = |reason| format!("{}: {reason}", describe(&self.probe.check.kind)).into();
        match result {
            Ok(load) => Some(Outcome::Pass(load)),
            Err(Failure::Backend(reason)) => Some(Outcome::Fail(name(reason))),
            Err(Failure::Definite(reason)) => Some(Outcome::Unfit(name(reason))),
            Err(Failure::Inconclusive) => None,
        }
    }

    async fn ask(&mut self, course: Option<Course>) -> Result<Load, Failure> {
        let Probe { address, check, .. } = &*self.probe;
        let at = |port: &u16| Target::new(*address, *port, course);
        let (connector, limit) = (&mut self.connector, check.timeout);
        match &check.kind {
            CheckKind::Tcp { port } => tcp::probe(at(port), limit).await,
            CheckKind::Udp { port } => self.udp.probe(at(port), limit).await,
            CheckKind::Ping => self.pinger.probe(at(&0), limit).await,
            // Boxed so that each probe's task does not carry room for every client.
            CheckKind::Http(it) => {
                return Box::pin(http::probe(connector, at(&it.port), it, limit)).await;
            }
            CheckKind::Grpc(it) => Box::pin(grpc::probe(connector, at(&it.port), it, limit)).await,
            CheckKind::Dns(it) => Box::pin(dns::probe(at(&it.port), it, limit)).await,
            CheckKind::Redis(it) => Box::pin(self.redis.probe(at(&it.port), it, limit)).await,
            CheckKind::Command(it) => Box::pin(command::probe(*address, it, limit)).await,
        }?;
        Ok(Load::IDLE)
    }
}

/// Tries that begin together share their wake-ups, which cost as much as their packets.
fn on_the_beat(due: Instant, wait: Duration) -> Instant {
    static FIRST_BEAT: LazyLock<Instant> = LazyLock::new(Instant::now);
    let beat = if wait >= BEAT * 50 { BEAT } else { Duration::from_nanos(1) };
    due - Duration::from_nanos_u128((due - *FIRST_BEAT).as_nanos() % beat.as_nanos())
}

fn describe(kind: &CheckKind) -> String {
    match kind.socket() {
        Some((_, port)) => format!("{} port {port}", kind.name()),
        None => kind.name().to_owned(),
    }
}
