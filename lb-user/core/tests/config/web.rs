use lb_core::config::parse;

use crate::{assert_refused, file_with};

fn file(http: &str) -> String {
    format!("http = {http}\n{}", file_with(""))
}

#[test]
fn http_is_off_unless_it_has_an_address() {
    assert_eq!(parse(&file_with("")).unwrap().http, None);
    for (written, meant) in [
        ("'0.0.0.0:9180'", "0.0.0.0:9180"),
        ("' [::]:9180 '", "[::]:9180"),
        ("'LocalHost:80'", "127.0.0.1:80"),
        ("'192.0.2.10:81'", "192.0.2.10:81"),
    ] {
        assert_eq!(parse(&file(written)).unwrap().http.unwrap().to_string(), meant);
    }
}

#[test]
fn an_address_that_cannot_work_is_refused() {
    for (written, expected) in [
        ("9180", "cannot be a number"),
        ("true", "cannot be a boolean"),
        ("':9180'", "has no valid IP address"),
        ("'example.com:9180'", "has no valid IP address"),
        ("'127.0.0.1'", "has no valid port"),
        ("'127.0.0.1:0'", "has no valid port"),
        ("'http://127.0.0.1:9180'", "is a URL"),
        ("'192.0.2.10:80'", "service \"web\" listens there"),
    ] {
        assert_refused(parse(&file(written)), "turnout.toml:1", expected);
    }
}
