//! What every kind of check must do, and what each makes of odd answers.

use std::{fs, path::Path};

use lb_core::table::Portion;
use tokio::time::{Instant, sleep};

use super::*;

const OVER_TCP: [&str; 6] =
    ["'http'", "'https', verify = false", "'grpc'", "'dns'", "'redis'", "'grpc', verify = false"];

/// `keys` begins with the value of `type`.
fn configured(keys: &str, port: u16) -> Probe {
    let file = format!(
        "interface = 'eth0'\n[service.web]\nlisten = '192.0.2.1:{port}'\nforward = 'l2'\n\
         backends = '10.0.0.1'\ncheck = {{ type = {keys} }}"
    );
    probe(lb_core::config::parse(&file).unwrap().services[0].checks[0].kind.clone())
}

async fn first_verdict(probe: &Probe) -> Health {
    let (mut prober, mut verdicts) = Prober::new(Handle::current());
    prober.watch(unknown([probe]));
    next(&mut verdicts).await.health
}

#[track_caller]
fn assert_down(health: Health, ending: &str) {
    assert!(matches!(&health, Health::Down(reason) if reason.ends_with(ending)), "{health:?}");
}

async fn listen() -> (TcpListener, u16) {
    let listener = TcpListener::bind(ANY_PORT).await.unwrap();
    let port = listener.local_addr().unwrap().port();
    (listener, port)
}

async fn until(mut condition: impl FnMut() -> bool) {
    let waiting = async {
        while !condition() {
            sleep(Duration::from_millis(5)).await;
        }
    };
    timeout(PATIENCE, waiting).await.unwrap();
}

#[tokio::test]
async fn silence_times_out_delays_no_other_and_is_hung_up_on() {
    let (_socket, port) = closed_tcp_port();
    for keys in OVER_TCP {
        let (listener, silent_port) = listen().await;
        let (mut silent, other) = (configured(keys, silent_port), configured(keys, port));
        silent.check.timeout = Duration::from_hours(1);
        let (mut prober, mut verdicts) = Prober::new(Handle::current());
        prober.watch(unknown([&silent]));
        let (mut stream, _) = listener.accept().await.unwrap();
        prober.watch(unknown([&silent, &other]));
        assert_down(next(&mut verdicts).await.health, "connection refused");
        drop(prober);
        let _ = timeout(PATIENCE, stream.read_to_end(&mut Vec::new())).await.expect(keys);

        silent.check.timeout = MOMENT;
        assert_down(first_verdict(&silent).await, "no answer within 50ms");
    }
}

#[tokio::test]
async fn an_endless_answer_fails_without_a_timeout_and_is_not_quoted() {
    for keys in OVER_TCP {
        let (listener, port) = listen().await;
        let _server = Task::spawn(async move {
            let (mut stream, _) = listener.accept().await.unwrap();
            stream.read_u8().await.unwrap();
            stream.write_all(b"$999999999999\r\n").await.unwrap();
            while stream.write_all(&b"babble".repeat(1000)).await.is_ok() {}
        });
        let mut probe = configured(keys, port);
        probe.check.timeout = Duration::from_hours(1);
        let health = first_verdict(&probe).await;
        assert!(!health.is_up() && !format!("{health:?}").contains("babble"), "{health:?}");
    }
}

#[tokio::test]
async fn probes_that_start_together_drift_apart() {
    let (listener, port) = listen().await;
    let probes = (1..=64).map(|rise| {
        let mut probe = configured("'tcp'", port);
        (probe.check.interval, probe.check.rise) = (Duration::from_hours(1), rise);
        (probe, None)
    });
    let (mut prober, mut verdicts) = Prober::new(Handle::current());
    prober.watch(probes.collect());
    for _ in 0..64 {
        listener.accept().await.unwrap();
        next(&mut verdicts).await;
    }
    let end = Instant::now() + Duration::from_mins(60);
    tokio::time::pause();
    tokio::time::advance(end - Instant::now()).await;
    tokio::time::resume();
    let mut again = 0;
    while timeout(MOMENT * 10, listener.accept()).await.is_ok() {
        again += 1;
    }
    // Half of them are due before the interval is over, and half after.
    assert!((8..=56).contains(&again), "{again}");
}

#[tokio::test]
async fn http_reports_load_and_draining_whatever_the_status() {
    let (listener, port) = listen().await;
    for (keys, head, expected) in [
        ("'http'", "200 OK\r\nturnout-load: 75", Health::Loaded(Portion(8))),
        ("'http'", "503 No\r\nTurnout-Load: draining", Health::Loaded(Portion::NONE)),
        ("'http', load_header = 'X-Load'", "200 OK\r\nX-Load: 50", Health::Loaded(Portion(16))),
        ("'http'", "200 OK\r\nX-Load: 50", Health::Up),
    ] {
        let (mut probe, response) = (configured(keys, port), format!("HTTP/1.1 {head}\r\n\r\n"));
        probe.check.interval = Duration::from_hours(1);
        let both = tokio::join!(first_verdict(&probe), answer(&listener, response.as_bytes()));
        assert_eq!(both.0, expected);
    }
}

#[tokio::test]
async fn a_redis_that_is_loading_is_down_without_waiting_for_fall() {
    let (listener, port) = listen().await;
    let (mut prober, mut verdicts) = Prober::new(Handle::current());
    prober.watch([(configured("'redis'", port), Some(Health::Up))].into_iter().collect());
    let (mut stream, _) = listener.accept().await.unwrap();
    stream.read_u8().await.unwrap();
    stream.write_all(b"-LOADING Redis is loading the dataset in memory\r\n").await.unwrap();
    assert_down(next(&mut verdicts).await.health, "it is loading its data");
}

#[tokio::test]
async fn dns_is_not_fooled_by_an_echo_of_the_longest_query() {
    let server = UdpSocket::bind(ANY_PORT).await.unwrap();
    let name = format!("_{}", &format!("{}.", "a".repeat(62)).repeat(4)[..251]);
    let mut probe =
        configured(&format!("'dns', query = '{name}'"), server.local_addr().unwrap().port());
    let CheckKind::Dns(check) = &mut probe.check.kind else { panic!("not dns") };
    check.protocol = lb_core::config::Protocol::Udp;
    let _echo = Task::spawn(async move {
        let mut query = [0; 512];
        let (length, client) = server.recv_from(&mut query).await.unwrap();
        server.send_to(&query[..length], client).await.unwrap();
    });
    assert_down(first_verdict(&probe).await, "not a DNS response to the query");
}

#[tokio::test]
async fn a_command_is_judged_by_its_exit_status() {
    let run =
        async |list| first_verdict(&configured(&format!("'command', command = {list}"), 80)).await;
    let same = "['sh', '-c', 'test $TURNOUT_ADDRESS:$TURNOUT_PORT = $0', '127.0.0.1:80']";
    assert_eq!(run(same).await, Health::Up);
    assert_eq!(run("['test', '{address};{port}', '=', '127.0.0.1;80']").await, Health::Up);
    assert_down(run("['sh', '-c', 'exit 3']").await, "command: exit status 3");
    assert_down(run("['sh', '-c', 'kill $$']").await, "killed by signal 15");
    assert_down(run("'/absent'").await, "\"/absent\": No such file or directory (os error 2)");
}

#[tokio::test]
async fn a_command_ends_with_its_children_at_the_timeout_or_when_unwanted() {
    for times_out in [false, true] {
        let file = tempfile::NamedTempFile::new().unwrap();
        let script = format!("sleep 60 & echo $$ $! >> {}; wait", file.path().display());
        let mut probe = configured(&format!("'command', command = ['sh', '-c', '{script}']"), 80);
        probe.check.timeout = if times_out { MOMENT } else { Duration::from_hours(1) };
        let (mut prober, _verdicts) = Prober::new(Handle::current());
        prober.watch(unknown([&probe]));
        let written = || fs::read_to_string(file.path()).unwrap();
        until(|| written().ends_with('\n')).await;
        let _prober = times_out.then_some(prober);
        for id in written().split_whitespace() {
            // A zombie has no program.
            until(|| !Path::new(&format!("/proc/{id}/exe")).exists()).await;
        }
    }
}
