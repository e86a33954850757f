//! `status` and `drain --wait`, as a terminal and as a pipe get them.

use anyhow::Result;
use serde_json::Value;
use xtask::lab::{INTERFACE, MinimalLab, Turnout, wait_until};

use super::{failing_service, file, send, service};
use crate::support::assert_refused;

#[test]
fn it_shows_rates_shares_and_reasons_in_colour_only_on_a_terminal() -> Result<()> {
    let MinimalLab { balancer, .. } = &MinimalLab::new()?;
    let web = service("web", 80, "'10.2.0.11', { address = '10.2.0.12', weight = 3 }");
    let turnout = Turnout::started(balancer, &file(&(web + &failing_service("db", 81))))?;
    let program = balancer.attached_program(INTERFACE)?;

    // One flow gives all of the traffic to one backend, whatever the shares.
    let mut status = Value::Null;
    wait_until("there is a rate", || {
        send(&program, 80, 1)?;
        status = turnout.json("status --service web")?;
        Ok(status["rate"]["packets"] != 0)
    })?;
    let web = &status["services"][0];
    let of = |key: &str| [0, 1].map(|nth| web["backends"][nth][key].as_f64().unwrap_or(-1.0));
    assert!([[0.0, 1.0], [1.0, 0.0]].contains(&of("actual_share")), "{web:#}");
    assert_eq!(of("share"), [63.0 / 251.0, 188.0 / 251.0]);
    assert_eq!(web["rate"]["bytes"], status["rate"]["bytes"]);
    wait_until("the rate falls", || Ok(turnout.status()?["rate"]["packets"] == 0))?;

    let piped = turnout.run("status")?;
    let line =
        |start: &str| piped.lines().rfind(|line| line.starts_with(start)).unwrap_or_default();
    let words = Vec::from_iter(line("db ").split_whitespace());
    assert!(
        matches!(words[..], ["db", "down", age, .., "connection", "refused"] if age.ends_with('s')),
        "{piped}"
    );
    let end = |start, word: &str| line(start).find(word).map(|at| at + word.len());
    assert_eq!(
        [end("10.2.0.11", "25.1%"), end("10.2.0.12", "74.9%")],
        [end("BACKEND", "SHARE"); 2],
        "{piped}"
    );
    let on_terminal = |variables: &str, command: &str| {
        balancer
            .run(&format!("env TERM=xterm {variables} script -qec 'turnout {command}' /dev/null"))
    };
    assert!(on_terminal("", "status")?.contains("\x1b[31mdown\x1b[0m"));
    assert!(!piped.contains('\x1b') && !on_terminal("NO_COLOR=1", "status")?.contains('\x1b'));
    assert_refused(&turnout.try_run("status --service other")?, &["no service \"other\""]);

    // It reports again and again, and ends when its reader does.
    let watched = balancer.run("sh -c 'turnout status --watch --json | head -n 2'")?;
    let reports: Vec<Value> =
        watched.lines().map(serde_json::from_str).collect::<Result<_, _>>()?;
    assert_eq!(Vec::from_iter(reports.iter().map(|it| &it["services"][1]["name"])), ["web", "web"]);

    let waited = turnout.try_run("drain 10.2.0.11 --wait --idle 1h --timeout 2s")?;
    assert_refused(&waited, &["10.2.0.11 of service", "silent for 0s of 1h; 0 of 1 done"]);
    Ok(())
}
