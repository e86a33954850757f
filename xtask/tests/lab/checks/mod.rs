//! Checks against real servers, and what the controller makes of their results.
//!
//! `client -- router -- balancer, web-1...`

mod descriptors;
pub mod notify;
mod on_the_path;
mod protocols;
mod states;
pub mod tls;

use anyhow::{Context, Result};
use xtask::lab::{Family, Lab, SERVICE, Turnout, wait_until};

use crate::support::farm::service;

/// The timeout is for a machine that is busy.
pub const FAST: &str = "interval = '50ms', timeout = '5s'";

/// A service over all the lab's backends. `check` is the inside of its table.
fn checked(lab: &Lab, name: &str, listen: &str, check: &str) -> String {
    let listen = format!("{}:{listen}", SERVICE.v4);
    let service = service(name, &listen, "full-nat", &lab.backends, Family::V4);
    format!("{service}check = {{ {check}, {FAST} }}\n")
}

/// A file with a service for each of `checks`, which are named by their index.
fn each_checked(lab: &Lab, checks: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    let services = checks.into_iter().zip(0..).map(|(check, index)| {
        checked(lab, &index.to_string(), &(1000 + index).to_string(), check.as_ref())
    });
    format!("interface = 'lan0'\n{}", services.collect::<String>())
}

/// `expected` is `up`, or a part of the reason for being down.
pub fn expect(
    turnout: &Turnout,
    service: impl ToString,
    backend: &str,
    expected: &str,
) -> Result<()> {
    let (service, mut seen) = (service.to_string(), Default::default());
    wait_until(&format!("{backend} of {service} is: {expected}"), || {
        seen = turnout.backend(&service, backend)?;
        Ok(match expected {
            "up" => seen["state"] == "up",
            _ => seen["reason"].as_str().is_some_and(|reason| reason.contains(expected)),
        })
    })
    .with_context(|| format!("it is {seen}"))
}

/// Starts a service for each check, and expects that of `web-1`.
fn start_expecting(lab: &Lab, cases: &[(impl AsRef<str>, &str)]) -> Result<Turnout> {
    let file = each_checked(lab, cases.iter().map(|case| &case.0));
    let turnout = Turnout::started(&lab.balancer, &file)?;
    for (index, (_, expected)) in cases.iter().enumerate() {
        expect(&turnout, index, "web-1", expected)?;
    }
    Ok(turnout)
}
