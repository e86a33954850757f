//! The configuration reader, through its public interface.

mod announce;
mod checks;
mod cluster;
mod discovery;
mod documentation;
mod files;
mod limits;
mod nat;
mod quic;
mod refusals;
mod scheduling;
mod sync;
mod values;
mod web;

use lb_core::config::{self, Config, ConfigError, ServiceConfig};

/// A file whose service `web` has `keys` from line 3, then each required key that those lack.
fn file_with(keys: &str) -> String {
    let mut text = format!("interface = 'eth0'\n[service.web]\n{keys}\n");
    for (key, value) in [("listen", "192.0.2.10:80"), ("forward", "l2"), ("backends", "10.0.0.11")]
    {
        let has = |key| keys.lines().any(|line| line.starts_with(&format!("{key} =")));
        if !(has(key) || key == "backends" && has("sentinel")) {
            text += &format!("{key} = '{value}'\n");
        }
    }
    text
}

#[track_caller]
fn service_with(keys: &str) -> ServiceConfig {
    let config = config::parse(&file_with(keys)).unwrap();
    ServiceConfig::clone(&config.services[0])
}

/// Expects one line that starts at `place`, holds `expected` and has a remedy.
#[track_caller]
fn assert_refused(result: Result<Config, ConfigError>, place: &str, expected: &str) {
    let Err(error) = result else { panic!("accepted, but expected {place}: {expected}") };
    let message = error.to_string();
    assert!(
        message.starts_with(&format!("{place}: ")) && message.contains(expected),
        "got {message}\nexpected {place}: {expected}"
    );
    assert!(message.contains("; ") && !message.contains(char::is_control), "{message}");
}
