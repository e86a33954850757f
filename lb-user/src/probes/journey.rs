//! One probe's use of the clients' path: finding its way, and explaining a failure on it.

use std::{io, net::IpAddr, pin::Pin, sync::Arc, time::Duration};

use lb_core::{
    checks::{health::Probe, itinerary::Via},
    config::{CheckKind, Protocol},
    image::Passage,
    network::NoPath,
};
use tokio::{select, sync::watch, time};

use super::{
    failure::Failure,
    paths::Outlook,
    ping::{PingSockets, Pinger},
    target::{Course, Target},
    tcp,
};
use crate::dataplane::Entry;

#[derive(Clone)]
pub enum Plan {
    /// Along the clients' path, or without a course to the backend's own address.
    Try(Option<Course>),
    /// This host cannot send to that family, and another probe watches the backend.
    Skip,
    Stuck(NoPath),
}

pub struct Journey {
    backend: IpAddr,
    via: Option<Via>,
    /// The check's protocol and port, unless it is a ping.
    socket: Option<(Protocol, u16)>,
    timeout: Duration,
    /// Silence passes a `udp` check, so there is nothing to explain.
    expects_answer: bool,
    outlook: watch::Receiver<Outlook>,
    plan: Option<Plan>,
    entry: Option<Entry>,
    pinger: Pinger,
}

impl Journey {
    pub fn new(probe: &Probe, outlook: watch::Receiver<Outlook>, pings: Arc<PingSockets>) -> Self {
        let (backend, via, pinger) = (probe.address, probe.via, Pinger::new(pings));
        let (socket, timeout) = (probe.check.kind.socket(), probe.check.timeout);
        let expects_answer = !matches!(probe.check.kind, CheckKind::Udp { .. });
        Self {
            backend,
            via,
            socket,
            timeout,
            expects_answer,
            outlook,
            plan: None,
            entry: None,
            pinger,
        }
    }

    /// For the next try. It waits for a next hop that is still being resolved.
    pub async fn plan(&mut self) -> Plan {
        let Some(via) = self.via else { return Plan::Try(None) };
        if let (Some(plan), Ok(false)) = (&self.plan, self.outlook.has_changed()) {
            return plan.clone();
        }
        loop {
            let plan = self.replan(&via);
            let is_pending = matches!(plan, Plan::Stuck(NoPath::Pending));
            if !is_pending || self.outlook.changed().await.is_err() {
                return self.plan.insert(plan).clone();
            }
        }
    }

    fn replan(&mut self, via: &Via) -> Plan {
        let outlook = self.outlook.borrow_and_update();
        let Passage { way, mss } =
            match outlook.terrain.passage(&outlook.network, self.backend, via) {
                Ok(Some(passage)) => passage,
                Ok(None) if via.service.has_twin => return Plan::Skip,
                Ok(None) => return Plan::Try(None),
                Err(why) => return Plan::Stuck(why),
            };
        let recorded = match (&mut self.entry, outlook.maps) {
            (Some(entry), _) => entry.update(&way),
            (None, Some(maps)) => maps.enter(&way).map(|entry| self.entry = Some(entry)),
            (None, None) => Ok(()),
        };
        if let Err(error) = recorded {
            tracing::warn!("{}: {error:#}", self.backend);
        }
        let entry = self.entry.as_ref().filter(|_| outlook.hooked.contains(&way.interface));
        Plan::Try(entry.map(|entry| Course { pass: entry.pass, interface: way.interface, mss }))
    }

    /// Runs a try. If it fails on the clients' path while the backend's own address does better,
    /// the reason says so.
    pub async fn escort<T>(
        &mut self,
        course: Option<Course>,
        mut attempt: Pin<&mut impl Future<Output = Result<T, Failure>>>,
    ) -> Result<T, Failure> {
        let (Some(via), Some(course), true) = (self.via, course, self.expects_answer) else {
            return attempt.await;
        };
        let (service, half) = (via.service.address, self.timeout / 2);
        // Within the try's own time, so that a dead host is not noticed later for it.
        let witness = async {
            time::sleep(half).await;
            course.pass.is_unanswered() && Box::pin(self.is_cut_off(course, half)).await
        };
        let (outcome, is_cut_off) = select! {
            biased;
            outcome = &mut attempt => (outcome, false),
            is_cut_off = witness => (attempt.await, is_cut_off),
        };
        let Err(Failure::Backend(reason)) = &outcome else { return outcome };
        let hint = if is_cut_off && course.pass.is_unanswered() {
            let or_tunnel = if via.forward.tunnel().is_some() { " or the tunnel" } else { "" };
            format!("answers: it lacks the service address{or_tunnel}")
        } else if let Some((Protocol::Tcp, port)) = self.socket
            && outcome.as_ref().is_err_and(is_refusal)
            && Box::pin(tcp::probe(Target::new(self.backend, port, None), half)).await.is_ok()
        {
            "accepts: the server does not listen on the service address".to_owned()
        } else {
            return outcome;
        };
        Err(Failure::Backend(format!("{reason} at {service}, though its own address {hint}")))
    }

    /// Whether the backend's kernel answers at its own address, and not on the clients' path.
    async fn is_cut_off(&mut self, course: Course, time: Duration) -> bool {
        let at = |port, course| Target::new(self.backend, port, course);
        match self.socket {
            Some((Protocol::Tcp, port)) => {
                tcp::probe(at(port, None), time).await.err().as_ref().is_none_or(is_refusal)
            }
            // It may be only the server that is silent.
            Some((Protocol::Udp, _)) => {
                self.pinger.probe(at(0, None), time / 2).await.is_ok()
                    && self.pinger.probe(at(0, Some(course)), time / 2).await.is_err()
            }
            None => self.pinger.probe(at(0, None), time).await.is_ok(),
        }
    }
}

fn is_refusal(failure: &Failure) -> bool {
    *failure == io::Error::from_raw_os_error(libc::ECONNREFUSED).into()
}
