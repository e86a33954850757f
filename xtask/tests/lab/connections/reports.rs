//! `flows` and `plan`.

use anyhow::Result;
use serde_json::json;

use super::rig::{Config, Conversation, Rig, Transport};
use crate::support::{assert_refused, json::items};

#[test]
fn flows_lists_what_its_filters_select() -> Result<()> {
    let rig = Rig::start(Config::new(2).set("track", "'always'").other_services(1, 7))?;
    let mut all = rig.open(Transport::Tcp, 30)?;
    all.extend(rig.open(Transport::Udp, 10)?);

    type Selects = fn(&Conversation) -> bool;
    let cases: [(&str, Selects); 7] = [
        ("", |_| true),
        ("--service echo", |_| true),
        ("--service other-0", |_| false),
        ("--backend web-1", |c| c.backend() == 1),
        ("--client 10.1.0.2", |c| c.client.is_ipv4()),
        ("--client 10.9.0.0/16", |_| false),
        ("--client fd00:1::/64 --backend 10.0.0.12", |c| c.client.is_ipv6() && c.backend() == 2),
    ];
    for (filters, selects) in cases {
        let mut expected: Vec<_> =
            all.iter().filter(|c| selects(c)).map(Conversation::as_flow).collect();
        expected.sort();
        assert_eq!(rig.flows(filters)?, expected, "{filters}");
    }

    let list = rig.json("flows")?;
    assert_eq!(items(&list["flows"]).filter(|flow| flow["protocol"] == "udp").count(), 10);
    assert!(items(&list["flows"]).all(|flow| flow["state"] == "open"), "{list}");
    let text = rig.turnout.run("flows --limit 3")?;
    assert_eq!(text.matches("web-").count(), 3);
    assert!(text.contains("40 tracked flows; raise --limit"), "{text}");
    assert_refused(&rig.turnout.try_run("flows --backend web-9")?, &["web-9", "web-1", "web-2"]);
    assert_refused(&rig.turnout.try_run("flows --service mail")?, &["mail", "echo"]);
    Ok(())
}

#[test]
fn plan_foretells_a_reload_and_changes_nothing() -> Result<()> {
    let mut rig = Rig::start(Config::new(4).without(4))?;
    assert_eq!(rig.turnout.run("plan")?.trim(), "nothing would change");
    let before = rig.service()?;

    rig.edit(|config| config.without(1).weigh(2, 3).weigh(4, 1))?;
    let plan = rig.json("plan")?;
    let service = &plan["services"][0];
    assert_eq!(plan["needs_force"], false);
    assert_eq!(
        service["changes"],
        json!(["backend web-2: weight 1 to 3", "backend web-4 added", "backend web-1 removed"])
    );
    assert!(rig.turnout.run("plan")?.contains("% of its slots would move"));
    assert_eq!(rig.service()?, before);

    rig.turnout.run("reload")?;
    // Once for TCP and once for UDP.
    assert_eq!(service["moved_slots"], rig.count("moving_slots")? / 2);
    assert_ne!(service["moved_slots"], 0);
    Ok(())
}
