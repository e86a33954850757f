//! The router sends all traffic now to one balancer, and now to the other.

use std::time::Duration;

use anyhow::Result;
use xtask::lab::{Family, Node, Subnet, wait_until};

use super::{
    KEY, KEY_FILE, TABLE, start, states, synced, wait_for, wait_for_flows, wait_until_synced,
};
use crate::connections::rig::{
    Config, Conversation, Crowd, Rig, SERVICE_NAME, Transport, all_talk,
};

fn route_to(rig: &Rig, balancer: &Node) -> Result<()> {
    for family in Family::BOTH {
        let (prefix, via) = (Subnet::SERVICES.prefix(family), balancer.address.of(family));
        rig.lab.router.run(&format!("ip route replace {prefix} via {via}"))?;
    }
    Ok(())
}

fn open(rig: &Rig) -> Result<Vec<Conversation>> {
    let mut conversations = rig.open(Transport::Tcp, 100)?;
    conversations.extend(rig.open(Transport::Udp, 50)?);
    Ok(conversations)
}

#[test]
fn connections_survive_a_change_of_backends_and_then_of_balancer() -> Result<()> {
    let mut rig = Rig::start(Config::new(4).without(4))?;
    let mut held = open(&rig)?;
    rig.lab.balancer.write(KEY_FILE, KEY)?;
    rig.reload(|config| synced(config).without(1).weigh(4, 1))?;
    held.extend(open(&rig)?);
    assert!([1, 4].iter().all(|backend| held.iter().any(|it| it.backend() == *backend)));

    // The newcomer has never heard of web-1, whose connections have not spoken since the change.
    let node = rig.lab.add_near("second", 3)?;
    let mut second = start(&node, &format!("\u{feff}{}\r\n", KEY.trim()), &rig.config)?;
    wait_until_synced(&second)?;
    assert_eq!(second.backend(SERVICE_NAME, "web-1")?["removed"], true);
    route_to(&rig, &node)?;
    all_talk(&held)?;

    // Only one balancer makes this change, and the other's controller misses it.
    rig.turnout.kill();
    second.reload(&rig.config.clone().weigh(2, 9).to_string())?;
    held.extend(open(&rig)?);
    rig.turnout.start()?;
    wait_until_synced(&rig.turnout)?;
    route_to(&rig, &rig.lab.balancer)?;
    all_talk(&held)?;

    // Its slots have not moved, but it must record what it opens on those of the other that have.
    wait_until_synced(&second)?;
    held.extend(open(&rig)?);
    wait_for_flows(&rig.turnout, &second)?;

    // A larger table is a new one, which must be filled again.
    second.reload(&rig.config.clone().weigh(2, 9).top_level("max_flows", 200_000).to_string())?;
    held.extend(open(&rig)?);
    wait_for_flows(&rig.turnout, &second)?;
    second.kill();
    route_to(&rig, &node)?;
    all_talk(&held)
}

#[test]
fn only_peers_with_the_key_are_heard_and_a_settled_pair_sends_no_flows() -> Result<()> {
    let mut rig = Rig::start(Config::new(3))?;
    rig.lab.balancer.write(KEY_FILE, KEY)?;
    rig.edit(|config| config.top_level("sync", TABLE.replace("0.0.0.0", "10.0.0.99")))?;
    let refusal = rig.turnout.try_run("reload")?.stderr;
    assert!(refusal.contains("[sync] cannot listen on 10.0.0.99:7400"), "{refusal}");
    assert!(rig.turnout.status()?["sync"].is_null());
    rig.reload(|config| config.top_level("sync", TABLE.replace("0.0.0.0", "10.0.0.2")))?;
    // The socket before is in the way of this one.
    rig.reload(synced)?;

    // Were it heard, its other table would unsettle slots, and its flows be recorded.
    let node = rig.lab.add_near("second", 3)?;
    let odd = rig.config.clone().weigh(1, 9).set("track", "'always'");
    let second = start(&node, "another key that is long enough", &odd)?;
    route_to(&rig, &node)?;
    let strays = open(&rig)?;
    for (turnout, other) in [(&rig.turnout, "10.0.0.3"), (&second, "10.0.0.2")] {
        wait_for(turnout, "it has seen the wrong key", |sync| {
            states(sync) == ["wrong_key"] && sync["wrong_key_from"][0] == other
        })?;
        let complaint = format!("cannot share flows with {other}:7400: it has the wrong key");
        assert!(turnout.log().contains(&complaint), "{}", turnout.log());
        assert!(turnout.run("status")?.contains("wrong key"));
    }
    assert_eq!(rig.turnout.status()?["flow_table"]["entries"], 0);
    assert_eq!(rig.count("held_slots")?, 0);
    drop(strays);

    // It joins afresh with the right key, and the first balancer does not even list it.
    second.run("detach")?;
    drop(second);
    rig.reload(|config| config.top_level("sync", TABLE.replace(", '10.0.0.3'", "")))?;
    let second = start(&node, KEY, &rig.config)?;
    [&second, &rig.turnout].into_iter().try_for_each(wait_until_synced)?;
    let crowd = Crowd::start(&rig, Transport::Tcp, 50, Duration::from_millis(5))?;
    crowd.wait_for_round()?;
    assert_eq!(second.status()?["sync"]["sent"], 0);

    // The first forwards nothing, but must not call a backend quiet that the second uses.
    let wait = "drain web-1 web-2 --wait --idle 3s";
    let busy = rig.turnout.try_run(&format!("{wait} --timeout 4s"))?;
    assert_eq!(busy.code, Some(1), "{busy:?}");
    crowd.finish()?.assert_unbroken();
    rig.turnout.run("drain web-1 web-2 --wait --idle 500ms")?;
    assert_ne!(second.service(SERVICE_NAME)?["held_slots"], 0);

    second.reload(&Config::new(3).to_string())?;
    assert!(second.status()?["sync"].is_null());
    assert_eq!(node.run("ss --listening --tcp --no-header")?, "");
    wait_until("its slots settle", || Ok(second.service(SERVICE_NAME)?["held_slots"] == 0))
}
