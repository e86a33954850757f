mod kinds;

use std::{
    io,
    net::{IpAddr, Ipv4Addr, SocketAddr},
};

use lb_core::{
    checks::replies::load::Load,
    config::{Check, CheckKind, HttpCheck},
};
use socket2::{Domain, Protocol, Socket, Type};
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    net::{TcpListener, TcpSocket, UdpSocket},
    time::timeout,
};

use super::{failure::Failure, udp::UdpProbe, *};

const LOOPBACK: IpAddr = IpAddr::V4(Ipv4Addr::LOCALHOST);
const ANY_PORT: SocketAddr = SocketAddr::new(LOOPBACK, 0);
/// For what must happen.
const PATIENCE: Duration = Duration::from_secs(20);
/// For what must not.
const MOMENT: Duration = Duration::from_millis(50);

fn probe(kind: CheckKind) -> Probe {
    let interval = Duration::from_millis(5);
    Probe {
        address: LOOPBACK,
        via: None,
        check: Check {
            kind,
            interval,
            timeout: PATIENCE,
            rise: 2,
            fall: 3,
            follows_backend_port: false,
        },
    }
}

fn http_check(port: u16) -> HttpCheck {
    let (path, host) = ("/up?a=1".into(), "example.com".into());
    HttpCheck {
        port,
        path,
        host,
        status: vec![200..=399],
        contains: None,
        load_header: "Turnout-Load".into(),
        asks_role: false,
        tls: None,
    }
}

async fn get(target: SocketAddr, check: &HttpCheck, limit: Duration) -> Result<Load, Failure> {
    http::probe(&mut Default::default(), target.into(), check, limit).await
}

fn unknown<const N: usize>(probes: [&Probe; N]) -> FxHashMap<Probe, Option<Health>> {
    probes.into_iter().map(|probe| (probe.clone(), None)).collect()
}

async fn next(verdicts: &mut UnboundedReceiver<Verdict>) -> Verdict {
    timeout(PATIENCE, verdicts.recv()).await.unwrap().unwrap()
}

fn failed(reason: &str) -> Result<(), Failure> {
    Err(Failure::Backend(reason.into()))
}

/// Refuses connections, and keeps its port from other tests.
fn closed_tcp_port() -> (TcpSocket, u16) {
    let socket = TcpSocket::new_v4().unwrap();
    socket.bind(ANY_PORT).unwrap();
    let port = socket.local_addr().unwrap().port();
    (socket, port)
}

/// Answers one request, and returns its text.
async fn answer(listener: &TcpListener, response: &[u8]) -> String {
    let mut stream = BufReader::new(listener.accept().await.unwrap().0);
    let mut request = String::new();
    while !request.ends_with("\r\n\r\n") {
        assert_ne!(stream.read_line(&mut request).await.unwrap(), 0);
    }
    // The probe hangs up on a response that is too long.
    let _ = stream.write_all(response).await;
    request
}

#[tokio::test]
async fn tcp_follows_a_port_as_it_opens_and_closes() {
    let (socket, port) = closed_tcp_port();
    let refused = Health::Down(format!("tcp port {port}: connection refused").into());
    let (mut prober, mut verdicts) = Prober::new(Handle::current());
    prober.watch(unknown([&probe(CheckKind::Tcp { port })]));
    assert_eq!(next(&mut verdicts).await.health, refused);
    let listener = socket.listen(1024).unwrap();
    assert_eq!(next(&mut verdicts).await.health, Health::Up);
    drop(listener);
    assert_eq!(next(&mut verdicts).await.health, refused);
}

#[tokio::test]
async fn tcp_closes_with_a_reset_and_so_skips_time_wait() {
    let listener = TcpListener::bind(ANY_PORT).await.unwrap();
    assert_eq!(tcp::probe(listener.local_addr().unwrap().into(), PATIENCE).await, Ok(()));
    let error = listener.accept().await.unwrap().0.read_u8().await.unwrap_err();
    assert_eq!(error.kind(), io::ErrorKind::ConnectionReset);
}

#[tokio::test]
async fn a_known_health_is_not_repeated_and_a_running_probe_is_not_restarted() {
    let listener = TcpListener::bind(ANY_PORT).await.unwrap();
    let tcp = probe(CheckKind::Tcp { port: listener.local_addr().unwrap().port() });
    let (mut prober, verdicts) = Prober::new(Handle::current());
    prober.watch([(tcp.clone(), Some(Health::Up))].into_iter().collect());
    prober.watch(unknown([&tcp]));
    for _ in 0..4 {
        timeout(PATIENCE, listener.accept()).await.unwrap().unwrap();
    }
    assert!(verdicts.is_empty());
}

#[tokio::test]
async fn a_silent_backend_delays_no_other_and_is_hung_up_on_when_unwanted() {
    let listener = TcpListener::bind(ANY_PORT).await.unwrap();
    let mut silent = probe(CheckKind::Http(http_check(listener.local_addr().unwrap().port())));
    silent.check.timeout = Duration::from_hours(1);
    let (_socket, port) = closed_tcp_port();
    let other = probe(CheckKind::Tcp { port });

    let (mut prober, mut verdicts) = Prober::new(Handle::current());
    prober.watch(unknown([&silent]));
    let (mut stream, _) = listener.accept().await.unwrap();
    prober.watch(unknown([&silent, &other]));
    assert_eq!(*next(&mut verdicts).await.probe, other);

    prober.watch(unknown([&other]));
    let end = timeout(PATIENCE, stream.read_to_end(&mut Vec::new())).await.unwrap();
    assert_eq!(end.unwrap_err().kind(), io::ErrorKind::ConnectionReset);
}

#[tokio::test]
async fn udp_discounts_silence_just_after_a_refusal() {
    let server = UdpSocket::bind(ANY_PORT).await.unwrap();
    let open = server.local_addr().unwrap();
    // A connected socket refuses everyone but its peer.
    let exclusive = UdpSocket::bind(ANY_PORT).await.unwrap();
    exclusive.connect(open).await.unwrap();
    let closed = exclusive.local_addr().unwrap();

    let mut udp = UdpProbe::default();
    assert_eq!(udp.probe(closed.into(), PATIENCE).await, failed("connection refused"));
    assert_eq!(udp.probe(open.into(), MOMENT).await, Err(Failure::Inconclusive));
    assert_eq!(UdpProbe::default().probe(open.into(), MOMENT).await, Ok(()));

    let _echo = Task::spawn(async move {
        while let Ok((_, client)) = server.recv_from(&mut [0]).await {
            server.send_to(b"hello", client).await.unwrap();
        }
    });
    assert_eq!(udp.probe(open.into(), PATIENCE).await, Ok(()));
}

#[tokio::test]
async fn ping_passes_on_loopback_or_says_that_it_is_not_allowed() {
    let may_open = |kind| Socket::new(Domain::IPV4, kind, Some(Protocol::ICMPV4)).is_ok();
    let expected = if may_open(Type::DGRAM) || may_open(Type::RAW) {
        Health::Up
    } else {
        Health::Down("ping: operation not permitted".into())
    };
    let first = probe(CheckKind::Ping);
    let second = Probe { address: Ipv4Addr::new(127, 0, 0, 2).into(), ..first.clone() };
    let (mut prober, mut verdicts) = Prober::new(Handle::current());
    prober.watch(unknown([&first, &second]));
    for _ in 0..2 {
        assert_eq!(next(&mut verdicts).await.health, expected);
    }
}

#[tokio::test]
async fn http_judges_status_and_body() {
    const LACKING: &str = "the body lacks \"ready\"";
    const INVALID: &str = "the answer is not valid HTTP/1";
    const CUT_SHORT: &str = "the connection closed before a whole answer";
    let listener = TcpListener::bind(ANY_PORT).await.unwrap();
    let target = listener.local_addr().unwrap();
    let ok = "HTTP/1.1 200 OK\r\n";
    let padding = "x".repeat(200_000);
    let chunks = "Transfer-Encoding: chunked\r\n\r\n2\r\nre\r\n3\r\nady\r\n0\r\n\r\n";
    for (response, contains, expected) in [
        ("HTTP/1.0 302 Found\r\n\r\n".to_owned(), None, Ok(())),
        ("HTTP/1.1 503 Busy\r\n\r\nready".to_owned(), Some("ready"), failed("status 503")),
        (format!("{ok}{chunks}"), Some("ready"), Ok(())),
        (format!("{ok}{}", &chunks[..40]), Some("ready"), failed(CUT_SHORT)),
        (format!("{ok}{}z\r\n", &chunks[..30]), Some("ready"), failed(INVALID)),
        (format!("{ok}Content-Length: 4\r\n\r\nready"), Some("ready"), failed(LACKING)),
        (format!("{ok}Content-Length: 6\r\n\r\nready"), Some("ready"), failed(CUT_SHORT)),
        (format!("{ok}Content-Length: 999999\r\n\r\nready{padding}"), Some("ready"), Ok(())),
        (format!("{ok}Content-Length: some\r\n\r\n"), None, failed(INVALID)),
        (format!("HTTP/1.1 103 Hints\r\nLink: <a>\r\n\r\n{ok}\r\n"), None, Ok(())),
        ("HTTP/1.1 200\nA: b\n\nready".to_owned(), Some("ready"), Ok(())),
        (format!("{ok}A: b\r\n"), None, failed(CUT_SHORT)),
        (format!("{ok}\r\nready{padding}"), Some("ready"), Ok(())),
        (format!("{ok}\r\n{padding}ready"), Some("ready"), failed(LACKING)),
        (format!("{ok}X: {padding}\r\n\r\n"), None, failed(INVALID)),
        ("\x1b[2JSSH-2.0\r\n".to_owned(), None, failed(INVALID)),
        (String::new(), None, failed(CUT_SHORT)),
    ] {
        let check = HttpCheck { contains: contains.map(Into::into), ..http_check(target.port()) };
        let (outcome, request) =
            tokio::join!(get(target, &check, PATIENCE), answer(&listener, response.as_bytes()));
        assert_eq!(outcome.map(drop), expected, "{response:.60}");
        assert!(request.starts_with("GET /up?a=1 HTTP/1.1\r\nHost: example.com\r\n"), "{request}");
        assert!(request.contains("\r\nConnection: close\r\n"), "{request}");
    }
    let silence = get(target, &http_check(target.port()), MOMENT).await;
    assert_eq!(silence.map(drop), failed("no answer within 50ms"));
}

#[tokio::test]
async fn http_finds_the_end_of_an_answer_that_comes_in_pieces_and_is_not_closed() {
    let listener = TcpListener::bind(ANY_PORT).await.unwrap();
    let target = listener.local_addr().unwrap();
    let check = HttpCheck { contains: Some("ready".into()), ..http_check(target.port()) };
    for (response, expected) in [
        ("200 OK\r\ncontent-length: 5\r\n\r\nready", Ok(())),
        ("200 OK\r\nTransfer-Encoding: Chunked\r\n\r\n5;a=b\r\nready\r\n0\r\n\r\n", Ok(())),
        ("204 Nothing\r\n\r\n", failed("the body lacks \"ready\"")),
    ] {
        let dribble = async {
            let (mut stream, _) = listener.accept().await.unwrap();
            stream.set_nodelay(true).unwrap();
            for byte in format!("HTTP/1.1 {response}").bytes() {
                stream.write_u8(byte).await.unwrap();
                tokio::task::yield_now().await;
            }
            stream
        };
        let (outcome, _open) = tokio::join!(get(target, &check, PATIENCE), dribble);
        assert_eq!(outcome.map(drop), expected, "{response}");
    }
}

#[tokio::test]
async fn only_a_503_denies_a_role() {
    let listener = TcpListener::bind(ANY_PORT).await.unwrap();
    let target = listener.local_addr().unwrap();
    let check = HttpCheck { asks_role: true, ..http_check(target.port()) };
    for (status, expected) in
        [(503, Err(Failure::Definite("status 503".into()))), (500, failed("status 500"))]
    {
        let response = format!("HTTP/1.0 {status} No\r\n\r\n");
        let (outcome, _) =
            tokio::join!(get(target, &check, PATIENCE), answer(&listener, response.as_bytes()));
        assert_eq!(outcome.map(drop), expected);
    }
}

#[test]
fn every_path_that_the_configuration_allows_can_be_requested() {
    for (start, c) in ('!'..='~').flat_map(|c| [("/", c), ("/?", c)]) {
        let path = format!("{start}{c}");
        let file = format!(
            "interface = 'eth0'\n[service.web]\nlisten = '192.0.2.1:80'\nforward = 'l2'\n\
             backends = '10.0.0.1'\ncheck = {{ type = 'http', path = \"{start}\\u{:04x}\" }}",
            c as u32
        );
        if lb_core::config::parse(&file).is_ok() {
            assert_eq!(path.parse::<hyper::Uri>().unwrap().to_string(), path);
        } else {
            assert!(!c.is_ascii_alphanumeric());
        }
    }
}

#[test]
fn the_balancers_own_shortages_are_no_result() {
    for errno in [libc::EMFILE, libc::ENFILE, libc::ENOBUFS, libc::ENOMEM] {
        assert_eq!(Failure::from(io::Error::from_raw_os_error(errno)), Failure::Inconclusive);
    }
    let unreachable = io::Error::from_raw_os_error(libc::EHOSTUNREACH);
    assert_eq!(Err(unreachable.into()), failed("no route to host"));
}
