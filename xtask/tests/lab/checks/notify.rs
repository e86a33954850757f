//! Events reach a command, in order.

use std::path::Path;

use anyhow::Result;
use serde_json::Value;
use xtask::lab::{Lab, Node, Turnout, wait_until};

use super::{checked, expect};

fn file(lab: &Lab, script: &str) -> String {
    let service = checked(lab, "web", "80", "type = 'tcp'");
    format!("interface = 'lan0'\nnotify = ['sh', '-c', '{script}']\n{service}")
}

/// Once there are so many.
pub fn events(node: &Node, path: &str, count: usize) -> Result<Vec<Value>> {
    let mut text = String::new();
    wait_until(&format!("{path} has {count} events"), || {
        text = String::from_utf8(node.read(path).unwrap_or_default())?;
        Ok(text.matches('\n').count() >= count)
    })?;
    text.lines().map(|line| Ok(serde_json::from_str(line)?)).collect()
}

#[test]
fn events_wait_in_order_for_a_slow_command_and_follow_reloads() -> Result<()> {
    let lab = Lab::new(1)?;
    let script = "until [ -e /run/lab/go ]; do sleep 0.05; done; cat >> /run/lab/first";
    let turnout = Turnout::started(&lab.balancer, &file(&lab, script))?;
    let _nginx = lab.backends[0].start_nginx()?;
    expect(&turnout, "web", "web-1", "up")?;
    assert!(turnout.reload("nonsense").is_err());
    turnout.reload(&file(&lab, "cat >> /run/lab/second; exit 7"))?;
    lab.balancer.write("/run/lab/go", "")?;

    let first = events(&lab.balancer, "/run/lab/first", 5)?;
    let summary: Vec<_> =
        first.iter().map(|it| (it["event"].as_str(), it["state"].as_str())).collect();
    let expected = [("backend", "down"), ("service", "down"), ("backend", "up"), ("service", "up")];
    assert_eq!(summary[..4], expected.map(|(event, state)| (Some(event), Some(state))));
    assert_eq!((&first[0]["service"], &first[0]["backend"]), (&"web".into(), &"web-1".into()));
    assert_eq!(first[0]["reason"], "tcp port 80: connection refused");
    assert!(first[4]["event"] == "reload" && first[4]["error"].is_string());
    for event in &first {
        assert!(event["message"].as_str().is_some_and(|text| turnout.log().contains(text)));
        humantime::parse_rfc3339(event["time"].as_str().unwrap_or_default())?;
    }

    let second = events(&lab.balancer, "/run/lab/second", 1)?;
    assert!(second[0]["event"] == "reload" && second[0]["error"].is_null());
    wait_until("the failure is logged", || Ok(turnout.log().contains("failed: exit status 7")))
}

#[test]
fn a_command_ends_with_the_controller() -> Result<()> {
    let lab = Lab::new(1)?;
    let script = "sleep 600 & echo $! >> /run/lab/id; wait";
    let mut turnout = Turnout::started(&lab.balancer, &file(&lab, script))?;
    let program = format!("/proc/{}/exe", events(&lab.balancer, "/run/lab/id", 1)?[0]);
    turnout.signal(xtask::lab::Signal::SIGTERM)?;
    turnout.finish()?;
    wait_until("its child is gone", || Ok(!Path::new(&program).exists()))
}
