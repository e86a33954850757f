//! The routes in `[announce]`'s table, through a balancer's life.

use std::time::{Duration, Instant};

use anyhow::Result;
use serde_json::{Value, json};
use xtask::lab::{Family, Node, Turnout, wait_until, wait_until_within};

use crate::support::{
    assert_refused,
    farm::{Farm, WEB, service, web_service},
    footprint,
};

const WEB_ONLY: [&str; 1] = ["192.0.2.10"];
const BOTH: [&str; 2] = ["192.0.2.10", "2001:db8::10"];
const NONE: [&str; 0] = [];

fn config(announce: &str, services: &str) -> String {
    format!("interface = 'lan0'\n[announce]\n{announce}\n{services}")
}

fn ipv6_service(farm: &Farm) -> String {
    service("six", "[2001:db8::10]:80", "l2", &farm.backends, Family::V6)
}

fn announced(node: &Node, table: u32) -> Result<Vec<String>> {
    let routes = node.run("ip -json -N route show table all proto 84")?;
    let routes: Vec<Value> = serde_json::from_str(&routes)?;
    let in_table =
        routes.iter().filter(|route| route["table"].as_str() == Some(&table.to_string()));
    Ok(in_table.filter_map(|route| Some(route["dst"].as_str()?.to_owned())).collect())
}

fn wait_for_routes(node: &Node, expected: &[&str]) -> Result<()> {
    wait_until(&format!("{expected:?} are announced"), || Ok(announced(node, 100)? == expected))
}

#[test]
fn routes_outlast_a_restart_and_a_flush_and_leave_others_alone() -> Result<()> {
    let farm = Farm::new(1)?;
    let (node, services) = (&farm.balancer, web_service(&farm.backends) + &ipv6_service(&farm));
    let add_others = || {
        let others =
            ["192.0.2.10", "192.0.2.99", "2001:db8::10", "192.0.2.98 proto 84 metric 70000"];
        let add = |it| node.run(&format!("ip route add table 100 blackhole {it}")).map(drop);
        others.into_iter().try_for_each(add)
    };
    let mut turnout = Turnout::started(node, &config("table = 100\nlinger = '0s'", &services))?;
    assert_eq!(announced(node, 100)?, BOTH);
    let expected = json!({ "serving": true, "withheld": [], "table": 100, "announced": BOTH });
    assert_eq!(turnout.status()?["standing"], expected);

    let monitor = node.spawn("ip monitor route")?;
    let mut marks = 1..;
    let mut hear_mark = || {
        wait_until("the monitor reports", || {
            let table = 1000 + marks.next().unwrap_or_default();
            node.run(&format!("ip route add blackhole 203.0.113.1 table {table}"))?;
            let mark = format!("table {table}");
            Ok(wait_until_within(Duration::from_millis(200), "", || {
                Ok(monitor.log().contains(&mark))
            })
            .is_ok())
        })
    };
    hear_mark()?;
    turnout.kill();
    turnout.start()?;
    hear_mark()?;
    assert!(!monitor.log().contains("Deleted"), "{}", monitor.log());

    for family in Family::BOTH {
        node.run(&format!("{} route flush table 100", family.ip()))?;
    }
    wait_for_routes(node, &BOTH)?;
    turnout.run("detach")?;
    turnout.finish()?;

    add_others()?;
    let before = footprint(node)?;
    turnout.start()?;
    assert_eq!(announced(node, 100)?, ["192.0.2.10", "192.0.2.98", "2001:db8::10"]);
    turnout.reload(&config("table = 70000\nlinger = '0s'", &services))?;
    assert_eq!(announced(node, 70_000)?, BOTH);
    turnout.reload(&format!("interface = 'lan0'\n{services}"))?;
    assert_eq!(announced(node, 70_000)?, NONE);
    turnout.reload(&config("table = 100\nlinger = '0s'", &services))?;
    turnout.kill();
    turnout.run("detach")?;
    assert_eq!(footprint(node)?, before);
    Ok(())
}

#[test]
fn a_drained_balancer_withdraws_for_good_and_still_forwards() -> Result<()> {
    let mut farm = Farm::new(1)?;
    let node = &farm.balancer.clone();
    let check = "when_down = 'withdraw'\ncheck = { type = 'tcp', interval = '50ms', fall = 1, \
                 timeout = '20s' }";
    let file = config("table = 100", &(web_service(&farm.backends) + check));
    let file = format!("http = '127.0.0.1:9180'\n{file}");
    let mut turnout = Turnout::started(node, &file)?;
    let health = || node.run("curl --silent --write-out %{http_code} 127.0.0.1:9180/healthz");
    assert_eq!(health()?, "ok\n200");
    assert_eq!(turnout.json("drain --self --wait --idle 100ms")?["withheld"], json!(["drained"]));
    assert_eq!(announced(node, 100)?, NONE);
    assert_eq!(farm.answering(WEB)?, ["web-1"]);
    let busy = turnout.try_run("drain --self --wait --idle 1h --timeout 100ms")?;
    assert_refused(&busy, &["still getting packets"]);
    assert_eq!(turnout.try_run("drain --self web-1")?.code, Some(2));

    turnout.reload(&file)?;
    for is_reboot in [false, true] {
        turnout.kill();
        if is_reboot {
            turnout.cut_power()?;
        }
        turnout.start()?;
        assert!(turnout.run("status")?.contains("withdrawn: it is drained"));
        assert_eq!(health()?, "withdrawn: it is drained, until `turnout enable --self`\n503");
        assert_eq!(announced(node, 100)?, NONE);
    }
    turnout.run("enable --self --wait")?;
    assert_eq!(health()?, "ok\n200");
    assert_eq!(announced(node, 100)?, WEB_ONLY);

    farm.servers.clear();
    wait_for_routes(node, &NONE)?;
    let _nginx = farm.backends[0].start_nginx()?;
    wait_for_routes(node, &WEB_ONLY)?;
    farm.router.run("ip link set balancer down")?;
    wait_until("the link is missed", || {
        Ok(turnout.status()?["standing"]["withheld"] == json!(["no_link"]))
    })
}

#[test]
fn an_address_is_announced_last_and_withdrawn_first() -> Result<()> {
    let farm = Farm::new(1)?;
    let (node, web, six) = (&farm.balancer, web_service(&farm.backends), ipv6_service(&farm));
    let held_up = "check = { type = 'command', timeout = '60s', command = ['sh', '-c', \
                   'touch /run/lab/asked; until [ -e /run/lab/go ]; do sleep 0.05; done'] }\n";
    let lasting = |services: &str| config("table = 100\nlinger = '1h'", services);
    let mut turnout = Turnout::new(node);
    turnout.write(&lasting(&format!("{web}{held_up}")))?;
    let controller = turnout.spawn(&format!("run {}", turnout.file()))?;
    wait_until("the first check runs", || Ok(node.read("/run/lab/asked").is_ok()))?;
    assert_eq!(announced(node, 100)?, NONE);
    node.write("/run/lab/go", "")?;
    wait_for_routes(node, &WEB_ONLY)?;
    assert_eq!(farm.answering(WEB)?, ["web-1"]);
    drop(controller);

    // Each of these would take the hour, and serves the address meanwhile.
    let run = format!("run {}", turnout.file());
    for (command, has_controller) in
        [("reload", true), ("detach", true), (&run[..], false), ("detach", false)]
    {
        turnout.write(&lasting(&web))?;
        turnout.start()?;
        assert_eq!(announced(node, 100)?, WEB_ONLY);
        if !has_controller {
            turnout.kill();
        }
        turnout.write(&lasting(&six))?;
        let mut leaving = turnout.spawn(command)?;
        wait_for_routes(node, &NONE)?;
        assert_eq!(farm.answering(WEB)?, ["web-1"]);
        assert!(leaving.is_running()?, "{command}: {}", leaving.log());
        turnout.kill();
    }

    let linger = Duration::from_millis(500);
    let brief = |services: &str| config(&format!("table = 100\nlinger = '{linger:?}'"), services);
    turnout.write(&brief(&web))?;
    turnout.start()?;
    let started = Instant::now();
    turnout.reload(&brief(&six))?;
    assert_eq!(announced(node, 100)?, ["2001:db8::10"]);
    turnout.run("detach")?;
    assert!(started.elapsed() >= 2 * linger);
    Ok(())
}
