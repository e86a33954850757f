//! A command's side of the control socket.

use std::{
    io::{self, Read},
    net::Shutdown,
    os::unix::net::UnixStream,
};

use anyhow::{Context, Result, anyhow};
use serde::de::DeserializeOwned;

use super::Request;
use crate::{host::requirements, instance::Instance};

pub fn ask<T: DeserializeOwned>(instance: &Instance, request: &Request) -> Result<T> {
    try_ask(instance, request)?.ok_or_else(|| {
        anyhow!("no controller is running for {instance}; start one with `turnout run`")
    })
}

/// `None` if no controller is there.
pub fn try_ask<T: DeserializeOwned>(instance: &Instance, request: &Request) -> Result<Option<T>> {
    use io::ErrorKind::{ConnectionRefused, NotFound};
    requirements::root()?;
    let socket = match UnixStream::connect(instance.socket()) {
        Err(error) if matches!(error.kind(), NotFound | ConnectionRefused) => return Ok(None),
        socket => socket.context("cannot reach the controller")?,
    };
    let exchange = || -> Result<Result<T, String>> {
        io::Write::write_all(&mut &socket, &serde_json::to_vec(request)?)?;
        socket.shutdown(Shutdown::Write)?;
        // Several times as fast as parsing from the socket.
        let mut answer = Vec::new();
        (&socket).read_to_end(&mut answer)?;
        Ok(serde_json::from_slice(&answer)?)
    };
    let answer =
        exchange().context("the controller gave no answer that this command understands")?;
    answer.map(Some).map_err(anyhow::Error::msg)
}
