//! A cluster and its peers, on the page, in the metrics and to the commands that diagnose.

use anyhow::Result;
use xtask::lab::{Etcd, INTERFACE, Lab, Node, Turnout, wait_until};

use super::{HTTP, file, metrics::scrape, send, service};

#[test]
fn members_are_shown_and_so_is_a_lost_lease() -> Result<()> {
    let lab = Lab::new(1)?;
    let (balancer, second) = (&lab.balancer, &lab.add_near("second", 3)?);
    let mut etcd = Etcd::start(&[lab.add_near("etcd", 31)?])?;
    let start = |node: &Node, name| {
        node.write("/run/lab/key", "a key that is long enough for this")?;
        let sync = format!("[sync]\nlisten = '{}:7400'\nkey_file = 'key'", node.address.v4);
        let cluster = format!("{}node = '{name}'\nlease = '5s'", etcd.table());
        Turnout::started(node, &file(&format!("{cluster}\n{sync}")))
    };
    let (turnout, _other) = (start(balancer, "lb-1")?, start(second, "lb-2")?);
    balancer.write(
        "/run/lab/services.toml",
        service("db", 80, "'10.0.0.11'") + "scheduler = 'failover'",
    )?;
    turnout.run("cluster apply /run/lab/services.toml")?;

    let mut browser = balancer.start_browser()?;
    browser.open(&format!("http://{HTTP}/"))?;
    browser
        .wait_until("/lb-1this one.*tables agreelb-2.*tables agree/.test(text('#members')[0])")?;
    let metric = |name: &str| -> Result<Option<f64>> {
        Ok(scrape(balancer)?
            .into_iter()
            .find(|(series, _)| series.starts_with(name))
            .map(|it| it.1))
    };
    wait_until("both are counted", || Ok(metric("cluster_members{")? == Some(2.0)))?;
    browser.wait_until("text('#members tr').includes('10.0.0.3:7400shares flowssynced')")?;
    wait_until("the peer is up", || {
        Ok(metric(r#"sync_peer_up{peer="10.0.0.3:7400"}"#)? == Some(1.0))
    })?;
    wait_until("status says so", || Ok(turnout.run("status")?.contains("2 members, led by")))?;
    // Its own file names no backend.
    assert!(turnout.try_run("doctor")?.stdout.contains("db: 10.0.0.11: it does not hold"));
    let explain = || turnout.json("explain 10.1.0.2:2000 192.0.2.10:80");
    wait_until("it forwards", || Ok(explain()?["next_hop"]["address"] == "10.0.0.11"))?;

    etcd.kill(0);
    wait_until("it is fenced", || Ok(explain()?["dropped"] == "fenced"))?;
    send(&balancer.attached_program(INTERFACE)?, 80, 1)?;
    assert_eq!(metric(r#"service_drops_total{service="db",reason="fenced"}"#)?, Some(1.0));
    wait_until("it has no lease", || Ok(metric("cluster_connected{")? == Some(0.0)))?;
    browser.wait_until("text('#members')[0].startsWith('No lease')")?;
    assert!(browser.complaints.is_empty(), "{:#?}", browser.complaints);
    Ok(())
}
