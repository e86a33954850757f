//! The metrics, and the rules and the dashboard that use them, as real `promtool` sees them.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result};
use serde_json::{Value, json};
use xtask::lab::{INTERFACE, MinimalLab, Node, Turnout};

use super::{ODD_NAME, failing_service, file, get, send, service};
use crate::support::json::items;

const ALERTS: &str = include_str!("../../../../deploy/monitoring/alerts.yml");
const DASHBOARD: &str = include_str!("../../../../deploy/monitoring/grafana.json");
const REFERENCE: &str = include_str!("../../../../docs/monitoring.md");

/// By series, without the prefix.
pub fn scrape(node: &Node) -> Result<BTreeMap<String, f64>> {
    let text = get(node, "/metrics")? + "\n";
    node.write("/run/lab/metrics", &text)?;
    node.run("sh -c 'promtool check metrics < /run/lab/metrics'")?;
    let mut samples = BTreeMap::new();
    for line in text.lines().filter(|line| !line.starts_with('#')) {
        let sample = line.strip_prefix("turnout_").and_then(|line| line.rsplit_once(' '));
        let (series, value) = sample.context(line.to_owned())?;
        assert!(samples.insert(series.to_owned(), value.parse()?).is_none(), "twice: {series}");
    }
    Ok(samples)
}

fn names(text: &str) -> BTreeSet<&str> {
    let words = text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
    words.filter(|word| word.starts_with("turnout_") && *word != "turnout_").collect()
}

#[test]
fn the_rules_the_dashboard_and_the_reference_name_what_exists() -> Result<()> {
    let MinimalLab { balancer, .. } = &MinimalLab::new()?;
    let services = service("web", 80, "'10.2.0.11', { address = '10.2.0.12', weight = 0 }")
        + &failing_service(ODD_NAME, 81);
    let _turnout = Turnout::started(balancer, &file(&services))?;
    let program = balancer.attached_program(INTERFACE)?;
    send(&program, 80, 7)?;
    send(&program, 99, 3)?;

    let samples = scrape(balancer)?;
    let odd = ODD_NAME.replace('\\', "\\\\").replace('"', "\\\"");
    let first = r#"{service="web",backend="10.2.0.11",address="10.2.0.11"}"#;
    for (series, value) in [
        ("healthy".to_owned(), 1),
        (r#"packets_total{outcome="forwarded"}"#.to_owned(), 7),
        (r#"drops_total{reason="no_service"}"#.to_owned(), 3),
        (r#"service_backends{service="web",state="up"}"#.to_owned(), 2),
        (format!("backend_packets_total{first}"), 7),
        (format!("backend_bytes_total{first}"), 7 * 40),
        (format!("backend_share_ratio{first}"), 1),
        (format!(r#"service_up{{service="{odd}"}}"#), 0),
        (format!(r#"backend_up{{service="{odd}",backend="{odd}",address="10.0.0.1:9"}}"#), 0),
    ] {
        assert_eq!(samples.get(&series), Some(&value.into()), "{series} in {samples:#?}");
    }

    let text = get(balancer, "/metrics")?;
    let existing = names(&text);
    assert_eq!(names(REFERENCE), existing);
    for used in [names(ALERTS), names(DASHBOARD)] {
        assert!(used.len() > 5 && used.is_subset(&existing), "{:?}", &used - &existing);
    }
    let dashboard: Value = serde_json::from_str(DASHBOARD)?;
    let queries = items(&dashboard["panels"]).flat_map(|panel| items(&panel["targets"]));
    let rules = queries.zip(0..).map(|(query, nth)| {
        let query = query["expr"].as_str().unwrap_or_default().replace("$__rate_interval", "1m");
        json!({ "record": format!("query{nth}"), "expr": query })
    });
    let rules = json!({ "groups": [{ "name": "dashboard", "rules": Vec::from_iter(rules) }] });
    balancer.write("/run/lab/dashboard.yml", rules.to_string())?;
    balancer.write("/run/lab/alerts.yml", ALERTS)?;
    balancer
        .run("promtool check rules --lint-fatal /run/lab/alerts.yml /run/lab/dashboard.yml")
        .map(drop)
}

#[test]
fn no_counter_falls_across_reloads_and_restarts() -> Result<()> {
    let MinimalLab { balancer, .. } = &MinimalLab::new()?;
    let web = |first: &str| {
        service("web", 80, &format!("{{ name = 'a', address = '{first}' }}, '10.2.0.12'"))
    };
    let other = |name| service(name, 81, "'10.2.0.13'");
    let crowd =
        String::from_iter((0..600).map(|nth| format!("'10.3.{}.{}',", nth / 200, 1 + nth % 200)));
    let crowd = service("crowd", 82, &crowd).replace("251", "601");
    let mut turnout = Turnout::started(balancer, &file(&(web("10.2.0.11") + &other("old"))))?;
    let (mut last, mut sent) = (scrape(balancer)?, 0.0);
    let mut check = || {
        let program = balancer.attached_program(INTERFACE)?;
        [80, 81, 99].into_iter().try_for_each(|port| send(&program, port, 20))?;
        let now = scrape(balancer)?;
        for (series, before) in last.iter().filter(|(series, _)| series.contains("_total")) {
            assert!(now.get(series).is_none_or(|now| now >= before), "{series} fell from {before}");
        }
        sent += 60.0;
        let of = |outcome| now[&format!("packets_total{{outcome=\"{outcome}\"}}")];
        assert_eq!(of("forwarded") + of("dropped"), sent);
        last = now;
        anyhow::Ok(())
    };
    check()?;
    // A service goes; another takes its columns; the map grows; a name moves to another address.
    for services in [
        web("10.2.0.11"),
        web("10.2.0.11") + &other("new"),
        web("10.2.0.11") + &other("new") + &crowd,
        web("10.2.0.14") + &other("new"),
    ] {
        turnout.reload(&file(&services))?;
        check()?;
    }
    turnout.kill();
    turnout.start()?;
    check()
}
