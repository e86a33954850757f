//! `turnout import`. The lab's tests show that the real programs accept these samples.

use std::{fs, path::Path, process::Command};

use serde_json::Value;

const SAMPLES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/import");
const ALL: [(&str, &str); 4] = [
    ("nginx", "nginx/nginx.conf"),
    ("haproxy", "haproxy.cfg"),
    ("keepalived", "keepalived/keepalived.conf"),
    ("ipvsadm", "ipvsadm.rules"),
];

/// Standard output, or else standard error.
fn turnout(directory: &Path, args: &[&str]) -> Result<String, String> {
    let mut command = Command::new(env!("CARGO_BIN_EXE_turnout"));
    let output = command.current_dir(directory).args(args).output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    assert!(matches!(output.status.code(), Some(0 | 1)), "{output:?}");
    if output.status.success() { Ok(text(output.stdout)) } else { Err(text(output.stderr)) }
}

/// Whatever it gives must pass `check`.
fn import_in(directory: &Path, args: &[&str]) -> Result<String, String> {
    let toml = turnout(directory, &[&["import"], args].concat())?;
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, &toml).unwrap();
    turnout(directory, &["check", file.path().to_str().unwrap()]).expect(&toml);
    Ok(toml)
}

fn import(dialect: &str, text: impl AsRef<[u8]>) -> Result<String, String> {
    let directory = tempfile::tempdir().unwrap();
    fs::write(directory.path().join("file"), text).unwrap();
    import_in(directory.path(), &[dialect, "file", "--interface", "lan0", "--address", "192.0.2.1"])
}

#[test]
fn each_sample_gives_its_file_and_no_password() {
    for (dialect, file) in ALL {
        let expected = fs::read_to_string(format!("{SAMPLES}/{dialect}.toml")).unwrap();
        let toml =
            import_in(Path::new(SAMPLES), &[dialect, file, "--ignore-access-rules"]).unwrap();
        assert!(toml == expected, "{dialect}:\n{toml}");
        assert!(!toml.contains("hunter2"));
    }
}

#[test]
fn a_file_from_windows_reads_the_same() {
    for (dialect, file) in [
        ALL[1],
        ALL[3],
        ("nginx", "nginx/streams/mysql.conf"),
        ("keepalived", "keepalived/conf.d/more.conf"),
    ] {
        let text = fs::read_to_string(format!("{SAMPLES}/{file}")).unwrap();
        let saved = format!("\u{feff}{}", text.trim_end().replace('\n', " \r\n"));
        assert_eq!(import(dialect, saved).unwrap(), import(dialect, text).unwrap());
    }
}

/// Each line in turn gives way to one that no program knows.
#[test]
fn nothing_is_left_out_silently() {
    for (dialect, file, unknown) in [
        ("nginx", "nginx/streams/mysql.conf", "frobnicate on;"),
        ("haproxy", "haproxy.cfg", "frobnicate on"),
        ("keepalived", "keepalived/conf.d/more.conf", "frobnicate on"),
        ("ipvsadm", "ipvsadm.rules", "--frobnicate on"),
    ] {
        let text = fs::read_to_string(format!("{SAMPLES}/{file}")).unwrap();
        let (lines, plain): (Vec<_>, _) = (text.lines().collect(), import(dialect, &text).unwrap());
        for place in 1..=lines.len() {
            let text = [&lines[..place], &[unknown], &lines[place..]].concat().join("\n");
            let toml = import(dialect, text).unwrap();
            let is_listed = |toml: &str, line| toml.contains(&format!("# file:{line}: "));
            // Or else the block around it is.
            let is_indented = |line: &&str| line.starts_with([' ', '\t', '}']) || line.is_empty();
            let head = lines[..place].iter().rposition(|line| !is_indented(line)).unwrap() + 1;
            assert!(
                is_listed(&toml, place + 1) || is_listed(&plain, head),
                "{file}:{place}\n{toml}"
            );
        }
    }
}

#[test]
fn wildcards_take_each_address_unless_another_service_has_it() {
    let server = |listen| format!("server {{ listen {listen}; proxy_pass 10.0.0.1:1; }}\n");
    let text = ["80", "192.0.2.1:80", "81", "80-82"].map(server).concat();
    let toml = import("nginx", text).unwrap();
    assert!(toml.contains("# file:1: 192.0.2.1:80 is left out: file:2 has it"), "{toml}");
    assert!(toml.contains("# file:4: left out: listen \"192.0.2.1:80-82\" overlaps"), "{toml}");
    assert_eq!(toml.matches("[service.").count(), 2, "{toml}");
}

#[test]
fn a_service_that_turned_clients_away_is_not_opened_to_them() {
    let open = "server { listen 1; proxy_pass 10.0.0.1:1; }";
    let http = |rule| {
        format!("server {{ listen 2; location / {{ proxy_pass http://10.0.0.2; }}\n{rule} }}")
    };
    let listen = |name, lines| format!("listen {name}\n server a 10.0.0.1:1\n {lines}\n");
    let haproxy = |lines| listen("open", "bind :1") + &listen("closed", lines);
    for (dialect, text, rule) in [
        ("nginx", format!("{open} server {{ listen 2; proxy_pass 10.0.0.2:1;\n deny all; }}"), 2),
        ("nginx", format!("stream {{ {open} }} http {{\n\n deny all; {} }}", http("")), 3),
        (
            "nginx",
            format!("stream {{ {open} }} http {{ {} }}", http("location /a { auth_basic x; }")),
            2,
        ),
        (
            "nginx",
            format!("{open} upstream b {{ server 10.0.0.2:2; }} server {{\n deny all; }}"),
            2,
        ),
        ("haproxy", haproxy("bind :2\n tcp-request connection reject if !{ src 10.0.0.0/8 }"), 7),
        ("haproxy", haproxy("bind :2\n.if 1\n tcp-request content reject\n.endif"), 8),
        ("haproxy", haproxy("bind :2 ssl crt a ca-file b verify required"), 6),
        ("haproxy", haproxy("bind :2\n use_backend none unless { src ::1 }\nbackend none"), 7),
        (
            "haproxy",
            haproxy("bind :2\n use_backend no if FALSE")
                + &listen("no", "tcp-request content reject"),
            7,
        ),
    ] {
        let toml = import(dialect, text).unwrap();
        assert!(toml.contains(&format!("the clients that file:{rule} keeps out")), "{toml}");
        let services = lb_core::config::parse(&toml).unwrap().services;
        let ports = Vec::from_iter(services.iter().map(|service| service.listens[0].first_port));
        assert_eq!(ports, [1], "{toml}");
    }
    let toml = import("haproxy", haproxy("bind :2 ssl crt-list sites")).unwrap();
    assert!(toml.contains("`crt-list` at file:6") && !toml.contains("[service.closed"), "{toml}");
    let toml = import("nginx", http("auth_basic off; allow all;")).unwrap();
    assert!(toml.contains("[service."), "{toml}");
}

#[test]
fn an_include_that_cannot_be_read_may_hide_access_rules() {
    let server = |port, line| format!("server {{ listen {port}; proxy_pass a; {line} }}\n");
    let file = |common: &str, own| {
        let upstream = "upstream a { server 10.0.0.1:1; include more; }";
        format!("stream {{ {common}\n{}{} {upstream} }}", server(1, own), server(2, ""))
    };
    for (text, place, services) in [
        (file("", "include office.conf;"), Some(2), 1),
        (file("", "include rules/*/*.conf;"), Some(2), 1),
        (file("include office.conf;", ""), Some(1), 0),
        (file("include *.conf;", "include nginx/proxy_params;"), None, 2),
        (format!("include modules/*.conf; {}", file("", "")), None, 2),
    ] {
        let toml = import("nginx", &text).unwrap();
        assert_eq!(toml.matches("[service.").count(), services, "{toml}");
        assert!(place.is_none_or(|line| toml.contains(&format!("what file:{line} includes"))));
        assert!(toml.contains("more cannot be read") && !toml.contains("`include`"), "{toml}");
    }
}

#[test]
fn ports_may_go_by_name_and_lines_be_a_script() {
    let script = "#!/bin/sh\nipvsadm -C\n/sbin/ipvsadm --add-service --tcp-service 192.0.2.9:https -p\n\
                  ipvsadm -a -t 192.0.2.9:443 -r 10.0.0.1:http -m # the old one\n";
    let toml = import("ipvsadm", script).unwrap();
    for line in ["listen = \"192.0.2.9:443\"", "sticky = \"6m\"", "backends = \"10.0.0.1:80\""] {
        assert!(toml.contains(line), "{toml}");
    }
}

#[test]
fn names_stay_text() {
    let text = "listen \"a\\\"]\\n[b\"\n bind :1\n server 'x\", weight = 9' 10.0.0.1\n\
                listen a.b\n bind :2\n server 'x\", weight = 9' 10.0.0.1\n \"odd\\nkey = 1\"";
    let toml = import("haproxy", text).unwrap();
    let config = lb_core::config::parse(&toml).unwrap();
    let [service] = &config.services[..] else { panic!("{toml}") };
    assert_eq!((&*service.name, &*service.backends[0].name), ("a.b", "x\", weight = 9"));
}

#[test]
fn json_has_the_notes_apart() {
    let json = turnout(Path::new(SAMPLES), &["import", "ipvsadm", "ipvsadm.rules", "--json"]);
    let json: Value = serde_json::from_str(&json.unwrap()).unwrap();
    assert_eq!((&json["services"], &json["notes"][0]["line"]), (&4.into(), &1.into()));
}

#[test]
fn bad_files_are_refused_with_the_place() {
    let deep = "a {".repeat(100_000);
    let [commented, quoted] = ["a { # }\n", "a \"}\" {\n"].map(|line| line.repeat(100_000));
    let defined = "$OPEN=a {\n".to_owned() + &"$OPEN\n".repeat(100_000);
    let endless = format!("{}s1000ms", u64::MAX);
    let doubling = "$A=xx\n".to_owned() + &"$A=$A$A\n".repeat(100) + "}";
    let many = (0..4097).map(|n| format!("listen s{n}\n bind :{}\n server a 10.0.0.1\n", n + 1));
    for (dialect, text, expected) in [
        ("nginx", "", "holds nothing to import"),
        ("nginx", "stream {\n server {\n", "is not nginx's syntax: expected '}'"),
        ("nginx", "include file;", "file:1: file includes itself"),
        ("nginx", "upstream a {\n server 10.0.0.1:1 weight=x; }", "file:2: `server` has \"x\""),
        (
            "nginx",
            &format!("server {{ proxy_pass a:1; proxy_timeout {endless}; }}"),
            "is not a time",
        ),
        ("haproxy", &format!("listen a\n timeout client {endless}"), "is not a time"),
        ("nginx", &deep, "file:1: blocks are over 64 deep"),
        ("nginx", &commented, "file:65: blocks are over 64 deep"),
        ("nginx", &quoted, "file:65: blocks are over 64 deep"),
        ("keepalived", &commented, "file:65: blocks are over 64 deep"),
        ("keepalived", &defined, "file:66: blocks are over 64 deep"),
        ("haproxy", "bind :80", "file:1: is outside any section"),
        ("haproxy", "listen a\n bind ':80", "file:2: a ' is not closed"),
        ("haproxy", &many.collect::<String>(), "limit of 4096 services"),
        ("keepalived", "\nvirtual_server 192.0.2.1 80 {", "file:2: this block is never closed"),
        ("keepalived", "include absent.conf", "absent.conf: cannot be read"),
        ("keepalived", &doubling, "file:102: this brace belongs to nothing"),
        ("ipvsadm", "-a -t 192.0.2.1:80 -r 10.0.0.1", "file:1: no earlier -A line"),
        ("ipvsadm", "IP Virtual Server version 1.2.1", "ipvsadm-save -n"),
    ] {
        let error = import(dialect, text).unwrap_err();
        assert!(error.contains(expected), "{expected}: {error}");
    }
}
