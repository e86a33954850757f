//! One probe's loop: when to try, and what to report.

use std::{net::SocketAddr, sync::Arc, time::Duration};

use lb_core::{
    config::CheckKind,
    health::{Health, Probe, Tracker},
};
use tokio::{sync::mpsc::UnboundedSender, time};

use super::{
    Verdict,
    failure::Failure,
    http,
    ping::{PingSockets, Pinger},
    redis,
    target::Target,
    tcp,
    udp::UdpProbe,
};

/// A try without a result is repeated this soon, however long the interval.
const RETRY: Duration = Duration::from_secs(1);

pub struct Runner {
    probe: Probe,
    udp: UdpProbe,
    pinger: Pinger,
}

impl Runner {
    pub fn new(probe: Probe, ping_sockets: Arc<PingSockets>) -> Self {
        Self { probe, udp: UdpProbe::default(), pinger: Pinger::new(ping_sockets) }
    }

    pub async fn run(
        mut self,
        delay: Duration,
        known: Option<Health>,
        verdicts: UnboundedSender<Verdict>,
    ) {
        let mut tracker = Tracker::new(&self.probe.check, known);
        // The first wait varies by a whole interval, to part the probes that started together.
        let mut jitter = 1.0;
        time::sleep(delay).await;
        loop {
            let started = time::Instant::now();
            let mut wait = self.probe.check.interval;
            match self.try_once().await.map(|result| tracker.record(result)) {
                Some(Some(health)) => {
                    let verdict = Verdict { probe: self.probe.clone(), health };
                    if verdicts.send(verdict).is_err() {
                        return;
                    }
                }
                Some(None) => {}
                None => wait = wait.min(RETRY),
            }
            time::sleep_until(started + wait.mul_f64(1.0 + jitter * (fastrand::f64() - 0.5))).await;
            jitter = 0.1;
        }
    }

    async fn try_once(&mut self) -> Option<Health> {
        let Probe { address, check } = &self.probe;
        let at = |port: &u16| Target::from(SocketAddr::new(*address, *port));
        let outcome = match &check.kind {
            CheckKind::Tcp { port } => tcp::probe(at(port), check.timeout).await,
            CheckKind::Udp { port } => self.udp.probe(at(port), check.timeout).await,
            CheckKind::Ping => self.pinger.probe(*address, check.timeout).await,
            // Boxed so that every other probe's task does not carry room for an HTTP client.
            CheckKind::Http(it) => Box::pin(http::probe(at(&it.port), it, check.timeout)).await,
            CheckKind::Redis(it) => Box::pin(redis::probe(at(&it.port), it, check.timeout)).await,
        };
        match outcome {
            Ok(()) => Some(Health::Up),
            Err(Failure::Backend(reason)) => {
                Some(Health::Down(format!("{}: {reason}", describe(&check.kind)).into()))
            }
            Err(Failure::Inconclusive) => None,
        }
    }
}

fn describe(kind: &CheckKind) -> String {
    match kind.socket() {
        Some((_, port)) => format!("{} port {port}", kind.name()),
        None => kind.name().to_owned(),
    }
}
