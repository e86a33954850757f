//! Datagrams of one flow, sharded by a key in each.

use std::net::UdpSocket;

use xtask::lab::SERVICE;

use super::*;
use crate::{
    connections::rig::PORT,
    support::{assert_refused, json::items},
};

direct_and_nat!(metrics_go_by_name_with_every_hash, a_shards_keys_go_to_its_backup);

/// One flow.
pub(super) struct Client(UdpSocket);

impl Client {
    pub fn new(rig: &Rig) -> Result<Self> {
        rig.lab.client.connect_udp(SERVICE.port(Family::V4, PORT)).map(Self)
    }

    /// The backend that answers. It sends the first eight bytes back.
    pub fn ask(&self, payload: &[u8]) -> Result<u8> {
        let mut answer = [0; 9];
        self.0.send(payload)?;
        self.0.recv(&mut answer)?;
        assert_eq!(answer[..8], payload[..8]);
        Ok(answer[8])
    }

    fn ask_all(&self, payloads: impl Iterator<Item = String>) -> Result<Vec<u8>> {
        payloads.map(|payload| self.ask(payload.as_bytes())).collect()
    }
}

fn keyed(forward: &str, scheduler: &str, backends: usize, key: &str) -> Config {
    let listen = format!("'{}/udp'", SERVICE.port(Family::V4, PORT));
    config(forward, scheduler, &vec![1; backends]).set("listen", listen).set("hash", key)
}

fn metrics_go_by_name_with_every_hash(forward: &str) -> Result<()> {
    for scheduler in ["maglev", "ring", "modulo", "slots"] {
        let rig = Rig::start(keyed(forward, scheduler, 3, "{ until = ':' }"))?;
        let (one, other) = (Client::new(&rig)?, Client::new(&rig)?);
        let metrics = |rest: String| (0..150).map(move |nth| format!("api.requests.{nth}:{rest}"));
        let shards = one.ask_all(metrics("1|c".into()))?;
        assert!(counts::<3>(&shards).iter().all(|count| *count > 25), "{scheduler}: {shards:?}");
        assert_eq!(other.ask_all(metrics("22|ms\nother.metric:1|c".into()))?, shards);
        assert_eq!(
            other.ask_all(metrics("9".repeat(3000)).take(20))?,
            shards[..20],
            "in fragments"
        );

        let keyless = one.ask_all((0..20).map(|nth| format!("no name here {nth}")))?;
        let long = one.ask_all((0..20).map(|nth| format!("{}{nth}:1|c", "k".repeat(256))))?;
        assert!([keyless, long].iter().all(|all| all.iter().all(|backend| *backend == all[0])));
        assert_eq!([rig.count("missing_keys")?, rig.count("long_keys")?], [20, 20]);
        // With NAT, a client has one flow with each backend.
        assert_eq!(rig.count("tracked_flows")?, if forward == "full-nat" { 6 } else { 0 });
    }
    Ok(())
}

fn a_shards_keys_go_to_its_backup(forward: &str) -> Result<()> {
    let shards = keyed(forward, "slots", 4, "{ offset = 8, until = ' ' }");
    let mut rig = Rig::start(shards.backend_keys(4, "backup = true, slots = '10923-16383'"))?;
    let client = Client::new(&rig)?;
    // Redis puts these in slots 5061, 5798, 12182 and 12182.
    let ask = || {
        client.ask_all(
            ["bar", "name", "foo", "a{foo}b"].map(|it| format!("12345678{it} ")).into_iter(),
        )
    };
    assert_eq!(ask()?, [1, 2, 3, 3]);
    rig.turn(3, false)?;
    assert_eq!(ask()?, [1, 2, 4, 4]);
    rig.turn(3, true)?;
    assert_eq!(ask()?, [1, 2, 3, 3]);
    Ok(())
}

#[test]
fn plan_gives_ranges_for_a_shard_that_is_taken_out() -> Result<()> {
    let ranges = ["0-4095", "4096-8191", "8192-12287", "12288-16383"];
    let shards = (1..)
        .zip(ranges)
        .fold(keyed("l2", "slots", 4, "{ length = 8 }"), |config, (nth, slots)| {
            config.backend_keys(nth, format!("slots = '{slots}'"))
        });
    let mut rig = Rig::start(shards)?;
    rig.edit(|config| config.without(2))?;
    assert_refused(&rig.turnout.try_run("reload")?, &["4096-8191", "turnout plan"]);
    assert_eq!(rig.json("plan")?["services"][0]["migration"]["moved_slots"], 4096);

    let plan = rig.turnout.run("plan")?;
    let lines = plan.lines().filter_map(|line| line.trim().split_once("  # web-"));
    for (keys, backend) in lines {
        let backend = backend.parse()?;
        rig.edit(|config| config.backend_keys(backend, keys))?;
    }
    assert_eq!(rig.json("plan")?["services"][0]["moved_slots"], 4096);
    rig.turnout.run("reload")?;
    let service = rig.service()?;
    let slots: Vec<_> = items(&service["backends"]).take(3).map(|it| it["slots"].clone()).collect();
    assert_eq!(slots, [5462, 5461, 5461]);
    Ok(())
}
