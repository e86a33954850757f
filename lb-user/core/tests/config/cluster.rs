use lb_core::{
    config::{Drains, SharedFiles, parse},
    state::succeed,
};

use crate::{assert_refused, checks::CERTIFICATE, files::load};

fn member(keys: &str) -> String {
    format!("interface = 'eth0'\n[cluster]\nname = 'edge'\n{keys}\n")
}

#[test]
fn endpoints_take_tls_from_their_scheme_or_from_having_secrets() {
    let endpoints = |keys: &str| {
        let files = [("etc/ca", CERTIFICATE.as_bytes()), ("etc/secret", b"secret")];
        let cluster = load(member(keys), &files).unwrap().cluster.unwrap();
        Vec::from_iter(cluster.etcd.iter().map(ToString::to_string)).join(" ")
    };
    assert_eq!(
        endpoints("etcd = ['127.0.0.1', 'HTTPS://Etcd.Example:1/', '[fd00::1]:2', 'fd00::2']"),
        "http://127.0.0.1:2379 https://etcd.example:1 http://[fd00::1]:2 http://[fd00::2]:2379"
    );
    assert_eq!(endpoints("etcd = 'a'\nca_file = 'ca'"), "https://a:2379");
    assert_eq!(endpoints("etcd = 'a'\nuser = 'u'\npassword_file = 'secret'"), "https://a:2379");
    let unused =
        load(member("etcd = 'http://a'\nca_file = 'ca'"), &[("etc/ca", CERTIFICATE.as_bytes())]);
    assert_refused(unused, "etc/main:4", "TLS files unused");
}

#[test]
fn a_wrong_table_is_explained() {
    for (keys, expected) in [
        ("etcd = []", "is empty"),
        ("etcd = 'unix://a'", "not http or https"),
        ("etcd = 'http://a:1,http://b:1'", "several entries"),
        ("etcd = 'a:99999'", "invalid port"),
        ("lease = '1s'\netcd = 'a'", "2 to 600"),
        ("lease = '2500ms'\netcd = 'a'", "whole seconds"),
        ("node = 'a/b'\netcd = 'a'", "slash"),
        ("user = 'u'\netcd = 'a'", "add password_file"),
        ("key_file = 'k'\netcd = 'a'", "add cert_file"),
        ("ca_file = 'turnout.toml'\netcd = 'a'", "BEGIN"),
        ("nodes = 'a'", "did you mean \"node\""),
        ("claim = false", "move it up"),
    ] {
        assert_refused(parse(&member(keys)), "turnout.toml:4", expected);
    }
    assert_refused(parse(&member("etcd = 'a'\n[service.web]")), "turnout.toml:5", "cluster apply");
    assert_refused(
        parse(&crate::file_with("backends = 'registered'")),
        "turnout.toml:3",
        "needs a cluster",
    );
}

#[test]
fn drains_follow_a_renamed_service_and_end_with_their_backend() {
    let services = |name: &str, backends: &str| {
        let text = format!(
            "[service.{name}]\nlisten = '192.0.2.1:80'\nforward = 'l2'\nbackends = {backends}"
        );
        SharedFiles::of_text(&text).services().unwrap()
    };
    let drains = |name: &str, backends: &[&str]| {
        (name.into(), backends.iter().map(|it| it.to_string()).collect())
    };
    let old = services("a", "['10.0.0.1', '10.0.0.2', 'registered']");
    let before = Drains::from([drains("a", &["10.0.0.1", "10.0.0.2", "10.0.0.3"])]);
    let after = |new: Vec<_>| succeed(&old, &new, &before, false).unwrap();
    assert_eq!(
        after(services("a", "['10.0.0.2', 'registered']")),
        [drains("a", &["10.0.0.2", "10.0.0.3"])].into()
    );
    assert_eq!(
        after(services("b", "'10.0.0.1'")),
        ["a", "b"].map(|name| drains(name, &["10.0.0.1"])).into()
    );
    assert_eq!(after(Vec::new()), Drains::new());
}

#[test]
fn published_services_may_not_hide_a_members_own_listeners() {
    let sync = "[sync]\nlisten = '10.0.0.2'\nkey_file = 'key'";
    let file = format!("http = '10.0.0.2:9180'\n{}{sync}", member("etcd = 'a'"));
    let own = load(file, &[("etc/key", b"0123456789abcdef")]).unwrap();
    let with = |listen: &str| {
        let text =
            format!("[service.web]\nlisten = '{listen}'\nforward = 'l2'\nbackends = '10.0.0.1'");
        own.with_services(SharedFiles::of_text(&text).services().unwrap())
    };
    assert_refused(with("10.0.0.2:9180"), "etc/main:1", "http would never be reached");
    assert_refused(with("10.0.0.2:7000-8000"), "etc/main:7", "[sync] would never be reached");
    for listen in ["10.0.0.2:9180/udp", "10.0.0.3:7400", "10.0.0.2:80"] {
        assert_eq!(with(listen).unwrap().services.len(), 1);
    }
}
