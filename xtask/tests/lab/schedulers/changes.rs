//! Established connections outlast any change of scheduler, and changes under each.

use xtask::lab::SERVICE;

use super::*;
use crate::{
    connections::rig::{PORT, all_talk, name},
    support::assert_refused,
};

const SCHEDULERS: [&str; 8] =
    ["round-robin", "ring", "least-conn", "modulo", "random", "two-choices", "maglev", "ring"];

macro_rules! in_modes {
    ($($name:ident: $forward:literal),*) => {$(
        #[test]
        fn $name() -> Result<()> {
            connections_outlast_every_scheduler($forward)
        }
    )*};
}

in_modes!(l2: "l2", ipip: "ipip", gue: "gue", gre: "gre", full_nat: "full-nat", dnat: "dnat");

fn connections_outlast_every_scheduler(forward: &str) -> Result<()> {
    let listen = SERVICE.port(Family::V4, PORT);
    let listens = format!("['{listen}', '{listen}/udp']");
    let mut rig = Rig::start(config(forward, "maglev", &[1; 4]).set("listen", listens))?;
    for backend in rig.lab.backends.iter().filter(|_| forward == "dnat") {
        backend.run(&format!("ip route replace default via {}", rig.lab.balancer.address.v4))?;
    }
    let mut held = Vec::new();
    for (round, scheduler) in (0..).zip(SCHEDULERS) {
        held.extend(open_ipv4(&rig, Transport::Tcp, 30)?);
        held.extend(open_ipv4(&rig, Transport::Udp, 10)?);
        rig.reload(|config| {
            let config = config.set("scheduler", format!("'{scheduler}'"));
            config.set("sticky", if round == 5 { "'1h'" } else { "'off'" })
        })?;
        all_talk(&held)?;

        let backend = 1 + round % 4;
        rig.reload(|config| config.weigh(1 + (round + 1) % 4, u16::from(round) + 2))?;
        rig.turnout.run(&format!("drain {}", name(backend)))?;
        let newcomers = open_ipv4(&rig, Transport::Tcp, 30)?;
        assert!(!backends(&newcomers).contains(&backend), "{scheduler} ignores a drain");
        held.extend(newcomers);
        all_talk(&held)?;
        rig.turnout.run(&format!("enable {}", name(backend)))?;
    }
    all_talk(&held)
}

#[test]
fn what_would_break_connections_needs_force() -> Result<()> {
    let mut rig = Rig::start(config("l2", "maglev", &[1; 3]))?;
    for (key, value, word) in [("hash", "'client'", "`hash`"), ("scheduler", "'slots'", "slots")] {
        rig.edit(|config| config.set(key, value))?;
        assert_refused(&rig.turnout.try_run("reload")?, &[word, "--force"]);
        rig.turnout.run("reload --force")?;
    }
    assert_eq!(rig.count("table_size")?, 16384);
    Ok(())
}
