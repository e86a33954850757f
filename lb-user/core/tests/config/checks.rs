//! The keys of the checks that speak a protocol, or run a command.

use lb_core::config::{CheckKind, Config, ConfigError, Protocol, RedisRole, Trust, password};

use crate::{assert_refused, file_with, files::load};

pub const CERTIFICATE: &str = "-----BEGIN CERTIFICATE-----\nMAA=\n-----END CERTIFICATE-----\n";

fn read(keys: &str) -> Result<Config, ConfigError> {
    let files: [(_, &[u8]); _] = [
        ("etc/ca", CERTIFICATE.as_bytes()),
        ("etc/cut", &CERTIFICATE.as_bytes()[..33]),
        ("etc/secret", b"hunter2\n"),
        ("etc/lines", b"hunter2\nhunter2\n"),
        ("etc/empty", b"\n"),
    ];
    load(file_with(keys), &files)
}

fn kind(keys: &str) -> CheckKind {
    read(keys).unwrap().services[0].checks[0].kind.clone()
}

#[test]
fn host_and_server_name_stand_in_for_each_other() {
    for (keys, host, name) in [
        ("", "192.0.2.10:80", "192.0.2.10"),
        (", host = 'a.test:8443'", "a.test:8443", "a.test"),
        (", host = '[2001:db8::1]'", "[2001:db8::1]", "2001:db8::1"),
        (", server_name = 'b.test'", "b.test", "b.test"),
        (", server_name = '2001:db8::1'", "[2001:db8::1]:80", "2001:db8::1"),
        (", host = 'a.test', server_name = 'b.test'", "a.test", "b.test"),
    ] {
        let CheckKind::Http(check) = kind(&format!("check = {{ type = 'https'{keys} }}")) else {
            panic!("not http")
        };
        let tls = check.tls.unwrap();
        assert_eq!((&*check.host, &*tls.server_name, &tls.trust), (host, name, &Trust::System));
    }
}

#[test]
fn any_key_of_tls_turns_it_on_for_grpc() {
    for (keys, has_tls) in
        [("service = 'a'", false), ("tls = true", true), ("ca_file = 'ca'", true)]
    {
        let kind = kind(&format!("check = {{ type = 'grpc', {keys} }}"));
        assert!(matches!(kind, CheckKind::Grpc(check) if check.tls.is_some() == has_tls), "{keys}");
    }
}

#[test]
fn dns_goes_by_udp_unless_the_service_has_none() {
    for (listen, socket) in [
        ("['192.0.2.1:54', '192.0.2.1:53/udp']", (Protocol::Udp, 53)),
        ("'192.0.2.1:54'", (Protocol::Tcp, 54)),
    ] {
        assert_eq!(kind(&format!("listen = {listen}\ncheck = 'dns'")).socket(), Some(socket));
    }
}

#[test]
fn a_command_gets_the_backends_address_and_port() {
    let keys = "forward = 'full-nat'\nbackends = ['10.0.0.1', '10.0.0.2:81']\n\
                check = { type = 'command', command = ['bin/a', '{address}:{port}', '{x} $y'] }";
    let config = read(keys).unwrap();
    for (port, filled) in [(None, "10.0.0.2:80"), (Some(81), "10.0.0.2:81")] {
        let check = config.services[0].checks[0].for_port(port);
        let CheckKind::Command(command) = &check.kind else { panic!("not a command") };
        assert_eq!(command.arguments_for([10, 0, 0, 2].into()), ["etc/bin/a", filled, "{x} $y"]);
    }
    let portless = "listen = '192.0.2.1:*'\ncheck = { type = 'command', command = ";
    assert!(read(&format!("{portless}'true' }}")).is_ok());
    assert_refused(read(&format!("{portless}['a', '{{port}}'] }}")), "etc/main:4", "needs a port");
}

#[test]
fn a_password_stays_in_its_file() {
    let kind = kind("check = { type = 'redis', role = 'MASTER', password_file = 'secret' }");
    assert!(!format!("{kind:?}").contains("hunter2"));
    assert!(matches!(kind, CheckKind::Redis(check) if check.role == Some(RedisRole::Primary)));
    assert_eq!(password::decode(b"\xef\xbb\xbf a b \r\n").unwrap(), " a b ");
}

#[test]
fn a_glob_skips_a_password_that_a_later_file_names() {
    let service = file_with("check = { type = 'redis', password_file = 'a' }");
    let (top, service) = service.split_once('\n').unwrap();
    let files = [("etc/d/a", &b"hunter2"[..]), ("etc/d/b", service.as_bytes())];
    assert_eq!(load(format!("{top}\ninclude = 'd/*'"), &files).unwrap().services.len(), 1);
}

#[test]
fn mistakes_are_refused_with_the_remedy() {
    for (keys, expected) in [
        ("'http', ca_file = 'ca'", "does not apply to this type"),
        ("'https', ca_file = 'absent'", "create the file"),
        ("'https', ca_file = 'secret'", "holds no certificate"),
        ("'https', ca_file = 'cut'", "is damaged"),
        ("'https', ca_file = 'ca', verify = false", "contradicts"),
        ("'https', server_name = 'a.test:443'", "is not a host name"),
        ("'https', load_header = 'X-Load:'", "cannot hold ':'"),
        ("'grpc', tls = false, verify = false", "contradicts"),
        ("'grpc', path = '/'", "does not apply to this type"),
        ("'dns', query = 'a..test'", "is not a DNS name"),
        ("'dns', query = 'a.test AXFR'", "unknown record type"),
        ("'dns', rcode = 'nxdomian'", "did you mean \"nxdomain\""),
        ("'redis', role = 'replica', min_replicas = 1", "only to a primary"),
        ("'redis', role = 'primary', max_lag = '5s'", "add min_replicas"),
        ("'redis', role = 'primary', min_replicas = 1, max_lag = '5ms'", "from \"1s\""),
        ("'redis', password_file = 'empty'", "is an empty file"),
        ("'redis', password_file = 'lines'", "is not one line"),
        ("'redis', password = 'hunter2'", "did you mean \"password_file\""),
        ("'command'", "has no command"),
        ("'command', command = []", "is empty"),
        ("'command', command = ['']", "names no program"),
        ("'command', command = 'ping -c1'", "no shell"),
        ("'command', command = ['a', 1]", "in quotes"),
        ("'command', command = [\"a\\u0000\"]", "NUL"),
    ] {
        let result = read(&format!("check = {{ type = {keys} }}"));
        assert!(!format!("{result:?}").contains("hunter2"));
        assert_refused(result, "etc/main:3", expected);
    }
}

#[test]
fn http_asks_for_a_role_in_a_failover_service_unless_it_sets_fall() {
    for (keys, asks_role) in [
        ("check = 'http'", false),
        ("scheduler = 'failover'\ncheck = 'http'", true),
        ("scheduler = 'failover'\ncheck = { type = 'http', fall = 3 }", false),
    ] {
        assert!(matches!(kind(keys), CheckKind::Http(it) if it.asks_role == asks_role), "{keys}");
    }
}
