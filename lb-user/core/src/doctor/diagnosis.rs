//! From the answers to a backend's trials, its faults and their fixes.

use ipnet::IpNet;
use rustc_hash::FxHashMap;

use super::{
    Finding, Level,
    patient::{Patient, Trial, Trials},
};
use crate::{config::Forward, network::NoPath, text::list};

/// The weakest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Answer {
    /// To a ping, or to ARP or neighbour discovery.
    Echo,
    Reset,
    Accepted,
}

/// A trial that is absent met silence.
pub type Answers = FxHashMap<Trial, Answer>;

/// Each service's faults, or that it has none.
pub fn backend_findings(
    patients: &[Patient],
    trials: &[Result<Trials, NoPath>],
    answers: &Answers,
) -> Vec<Finding> {
    let (mut findings, cases) = (Vec::new(), Vec::from_iter(patients.iter().zip(trials)));
    for service in cases.chunk_by(|(a, _), (b, _)| a.service == b.service) {
        let mut sound = Vec::new();
        for backend in service.chunk_by(|(a, _), (b, _)| a.backend == b.backend) {
            let found = backend.iter().flat_map(|(patient, trials)| match trials {
                Ok(trials) => patient.diagnose(trials, answers),
                Err(why) => vec![patient.unreachable(why)],
            });
            let mut found: Vec<_> = found.collect();
            found.dedup();
            sound.extend(found.is_empty().then_some(&*backend[0].0.backend));
            findings.extend(found);
        }
        if !sound.is_empty() {
            let message = format!("no fault in {}", list(sound));
            findings.push(Finding::new(Level::Ok, "backends", &service[0].0.service, message));
        }
    }
    findings
}

impl Patient {
    fn finding(&self, level: Level, check: &'static str, message: impl ToString) -> Finding {
        Finding::new(level, check, &format!("{}: {}", self.service, self.backend), message)
    }

    fn unreachable(&self, why: &NoPath) -> Finding {
        let fix = match why {
            NoPath::Local => "run the backend on another host or in a namespace".to_owned(),
            NoPath::OtherInterface(name) => {
                format!("add {name} to `interface`, or change the route")
            }
            NoPath::LinkDown(name) => format!("run `ip link set {name} up`, and check its cable"),
            NoPath::OffLink(_) => "use a tunnel, such as forward = \"ipip\"".to_owned(),
            NoPath::Unroutable => format!("run `ip route add {} via ROUTER`", self.address),
            NoPath::NoSource => "set `source` for the service".to_owned(),
            NoPath::Silent(_) | NoPath::Pending => {
                "see that it is running, and that its address is right".to_owned()
            }
        };
        self.finding(Level::Fault, "route", why).fixed_by(fix)
    }

    fn diagnose(&self, trials: &Trials, answers: &Answers) -> Vec<Finding> {
        let answer = |trial: Option<Trial>| answers.get(&trial?).copied();
        let (target, address) = (self.target, self.target.ip());
        let fault = |check, message: String| self.finding(Level::Fault, check, message);
        let (Some(Trial::FullSize(approach, length)), path) =
            (trials.full_size, trials.clients_path)
        else {
            let message =
                format!("not tested, as this host has no address to reach {address} from");
            let fix = "give the interface an address of that family";
            return vec![self.finding(Level::Warning, "address", message).fixed_by(fix)];
        };
        // A `source` prefix is let in whole.
        let from = approach.wrapping.map(|it| self.source.unwrap_or(IpNet::from(it.from)));
        let from = from.map(|from| format!(" --from {from}")).unwrap_or_default();
        let prepare = format!(
            "on the backend, run `turnout backend --interface ITS_INTERFACE --address {address}{from}`"
        );
        let or_firewall =
            format!("{prepare}, and see that its firewall lets {} in", approach.client);
        let tunnel = self.forward.name();

        let mut findings = Vec::new();
        let is_held = answer(trials.unwrapped).is_some();
        match answer(path) {
            None if is_held => findings.push(
                fault("tunnel", format!("it holds {address}, but does not unwrap {tunnel}"))
                    .fixed_by(format!("{prepare}, and see that its firewall lets {tunnel} in")),
            ),
            None if answer(trials.own_address).is_none() => findings.push(
                fault("answer", format!("it answers neither ping nor TCP at {}", self.address))
                    .fixed_by(format!("see that it is running, and lets {} in", approach.client)),
            ),
            None if trials.unwrapped.is_some() => findings.push(
                fault("address", format!("it does not hold {address}")).fixed_by(or_firewall),
            ),
            None => findings.push(
                fault("tunnel", format!("it does not hold {address}, or does not unwrap {tunnel}"))
                    .fixed_by(or_firewall),
            ),
            Some(Answer::Reset) if self.should_accept => findings.push(
                fault("listen", format!("it refuses connections to {target}"))
                    .fixed_by("start its server, and have that listen on this address or on all"),
            ),
            Some(_) => {}
        }
        if answer(path).is_some() && answer(trials.full_size).is_none() {
            let wrapped = if self.forward.tunnel().is_some() { ", once wrapped," } else { "" };
            let lower = match self.forward {
                Forward::L2 => format!("`ip route add {} dev INTERFACE mtu N`", self.address),
                _ => format!("`ip route add {} dev INTERFACE [via ROUTER] mtu N`", self.address),
            };
            findings.push(
                fault("mtu", format!("a packet of {length} bytes{wrapped} does not reach it"))
                    .fixed_by(format!(
                        "raise the MTU of the backend and of each hop to this host's, or give the \
                         least of them here: {lower}"
                    )),
            );
        }
        if answer(trials.neighbour).is_some() {
            let (protocol, first) = match address.is_ipv4() {
                true => ("ARP", String::new()),
                false => {
                    ("neighbour discovery", format!("take {address} off its interface; then, "))
                }
            };
            let message =
                format!("it answers {protocol} for {address}, and can draw its traffic away");
            findings.push(fault("arp", message).fixed_by(first + &prepare));
        }
        findings
    }
}
