//! The listener follows the file, only reads, and outlasts clients that misbehave.

use std::{
    io::{ErrorKind, Read, Write},
    net::{TcpListener, TcpStream},
    time::Duration,
};

use anyhow::Result;
use xtask::lab::{INTERFACE, MinimalLab, Node, Turnout, wait_until};

use super::{HTTP, file, get};
use crate::support::{assert_refused, expect_refusal};

fn connect(node: &Node) -> Result<TcpStream> {
    let stream = node.enter(|| Ok(TcpStream::connect(HTTP)?))?;
    stream.set_read_timeout(Some(Duration::from_secs(25)))?;
    Ok(stream)
}

/// All that comes until the listener closes the connection, which it must.
fn rest(mut stream: TcpStream) -> String {
    let mut bytes = Vec::new();
    if let Err(error) = stream.read_to_end(&mut bytes) {
        assert_eq!(error.kind(), ErrorKind::ConnectionReset);
    }
    String::from_utf8_lossy(&bytes).into_owned()
}

fn exchange(node: &Node, request: &str) -> Result<String> {
    let mut stream = connect(node)?;
    // It may hang up on a long one.
    let _ = stream.write_all(request.as_bytes());
    Ok(rest(stream))
}

#[test]
fn reloads_add_move_and_remove_it() -> Result<()> {
    let MinimalLab { balancer, gateway } = &MinimalLab::new()?;
    let at = |address: &str| file("").replace(HTTP, address);
    let answers = |node: &Node, address| node.curl(&format!("http://{address}/healthz")).is_ok();
    let _taken = balancer.enter(|| Ok(TcpListener::bind("127.0.0.1:9181")?))?;
    expect_refusal(balancer, &at("127.0.0.1:9181"), &["refused.toml:3", "another port"])?;

    let without = format!("interface = '{INTERFACE}'\nmax_flows = 1024");
    let mut turnout = Turnout::started(balancer, &without)?;
    assert!(!answers(balancer, HTTP));
    turnout.reload(&at("0.0.0.0:9180"))?;
    assert!(answers(balancer, HTTP) && answers(gateway, "10.0.0.2:9180"));
    turnout.reload(&at(HTTP))?;
    wait_until("only loopback is served", || Ok(!answers(gateway, "10.0.0.2:9180")))?;
    assert!(answers(balancer, HTTP));

    // A reload that fails, for this key or a later reason, leaves the listener where it was.
    let bad_backend = "[service.web]\nlisten = '192.0.2.10:80'\nforward = 'l2'\n\
                       check = 'none'\nbackends = '10.0.0.2'";
    for (config, words) in [
        (at("127.0.0.1:9181"), "another port"),
        (at("10.0.0.99:9180"), "an address that this host holds"),
        (at("127.0.0.1:9182") + bad_backend, "an address of this host"),
    ] {
        turnout.write(&config)?;
        assert_refused(&turnout.try_run("reload")?, &[words]);
        assert!(answers(balancer, HTTP) && !answers(balancer, "127.0.0.1:9182"));
    }

    turnout.reload(&at(HTTP))?;
    turnout.kill();
    turnout.start()?;
    assert_eq!(get(balancer, "/healthz")?, "ok");
    turnout.reload(&without)?;
    wait_until("it is closed", || Ok(!answers(balancer, HTTP)))
}

#[test]
fn it_only_reads_and_bounds_its_clients() -> Result<()> {
    let MinimalLab { balancer, .. } = &MinimalLab::new()?;
    let turnout = Turnout::started(balancer, &file(""))?;
    let mut idle: Vec<_> = (0..200).map(|_| connect(balancer)).collect::<Result<_>>()?;
    let mut unfinished = connect(balancer)?;
    unfinished.write_all(b"GET /metrics HTTP/1.1\r\n")?;

    // Clients are accepted in order, so the oldest have gone by the time that this is answered.
    assert_eq!(get(balancer, "/healthz")?, "ok");
    let open = balancer.run(&format!("ss --no-header --tcp state established src {HTTP}"))?;
    assert!(open.lines().count() <= 130, "{open}");

    for (request, expected) in [
        ("POST /healthz HTTP/1.1\r\nContent-Length: 999999999999\r\n\r\n", "HTTP/1.1 405"),
        ("DELETE /status.json HTTP/1.1\r\n\r\n", "HTTP/1.1 405"),
        ("GET /other HTTP/1.1\r\n\r\n", "HTTP/1.1 404"),
        ("HEAD /healthz HTTP/1.0\r\n\r\n", "HTTP/1.0 200"),
        ("nonsense\r\n\r\n", "HTTP/1.1 400"),
    ] {
        let answer = exchange(balancer, request)?;
        assert!(answer.starts_with(expected), "{request}: {answer}");
    }
    let long = format!("GET /healthz HTTP/1.1\r\nCookie: {}\r\n\r\n", "x".repeat(100_000));
    assert!(!exchange(balancer, &long)?.contains(" 200 "));
    assert!(!rest(unfinished).contains(" 200 "));
    assert!(!rest(idle.remove(199)).contains(" 200 "));

    let served: serde_json::Value = serde_json::from_str(&get(balancer, "/status.json")?)?;
    assert_eq!(served["interfaces"], turnout.status()?["interfaces"]);
    balancer.run(&format!("ip link delete {INTERFACE}"))?;
    wait_until("it is not healthy", || {
        Ok(exchange(balancer, "GET /healthz HTTP/1.1\r\n\r\n")?.starts_with("HTTP/1.1 503"))
    })
}
