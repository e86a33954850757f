//! Commands that make no sense.

use std::{
    io::{Read, Write},
    net::Shutdown,
};

use anyhow::Result;
use serde_json::{Value, json};

use super::rig::{Config, Rig, pinned};

#[test]
fn garbage_on_the_control_socket_is_answered_with_an_error() -> Result<()> {
    let rig = Rig::start(Config::new(1))?;
    let _silent = (0..20).map(|_| rig.connect()).collect::<Result<Vec<_>>>()?;
    let mut random = fastrand::Rng::with_seed(1);
    let noise: Vec<_> = (0..100_000).map(|_| random.u8(..)).collect();
    let (deep, long) = ("[".repeat(100_000), " ".repeat(17 << 20));
    let odd = ["", "\"stat", "\"status\" \"detach\"", r#"{"reload": {"force": 7}}"#, &deep, &long];
    for garbage in odd.map(str::as_bytes).into_iter().chain([&noise[..]]) {
        let mut socket = rig.connect()?;
        // It hangs up on one that is too long.
        if socket.write_all(garbage).and_then(|()| socket.shutdown(Shutdown::Write)).is_ok() {
            let mut start = [0; 7];
            socket.read_exact(&mut start)?;
            assert_eq!(&start, b"{\"Err\":");
        }
    }
    assert_eq!(rig.reached()?, [1]);
    rig.turnout.run("reload").map(drop)
}

#[test]
fn a_well_formed_request_for_nonsense_is_refused_and_changes_nothing() -> Result<()> {
    let mut rig = Rig::start(Config::new(1))?;
    let pins = || rig.lab.balancer.run(&format!("find {}", pinned::DIR));
    let before = pins()?;
    let captures = before.lines().map(|pin| json!({ "capture": { "program": pin } }));
    let plans = ["", "/run", "/dev/zero", "a\0b"].map(|file| json!({ "plan": { "file": file } }));
    let question = |client| json!({ "client": client, "address": "0.0.0.0:0", "protocol": "udp", "payload": [] });
    let others = [
        json!({ "drain": { "selection": { "backends": [""] }, "drained": true } }),
        json!({ "flows": { "service": "\n", "limit": u64::MAX } }),
        json!({ "explain": question("::") }),
        json!({ "explain": question("0.0.0.0") }),
    ];
    for request in captures.chain(plans).chain(others) {
        let mut socket = rig.connect()?;
        socket.write_all(request.to_string().as_bytes())?;
        socket.shutdown(Shutdown::Write)?;
        // A capture that began would never end.
        let answer = serde_json::Deserializer::from_reader(socket).into_iter::<Value>().next();
        assert!(answer.transpose()?.is_some_and(|it| it["Err"].is_string()), "{request}");
    }
    // These leave before their answers.
    for request in [r#""status""#, r#"{"reload": {"force": false}}"#] {
        rig.connect()?.write_all(request.as_bytes())?;
    }
    rig.turnout.run("reload")?;
    assert_eq!(pins()?, before);
    rig.restart()?;
    assert_eq!(rig.reached()?, [1]);
    Ok(())
}
