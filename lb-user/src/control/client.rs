//! A command's side of the control socket.

use std::{
    io::{self, Read, Write},
    net::Shutdown,
    os::unix::net::UnixStream,
};

use anyhow::{Context, Result, anyhow};
use serde::{Deserialize, de::DeserializeOwned};

use super::Request;
use crate::{host::requirements, instance::Instance};

const NO_ANSWER: &str = "the controller gave no answer that this command understands";

type Answer<T> = Result<T, String>;

pub fn ask<T: DeserializeOwned>(instance: &Instance, request: &Request) -> Result<T> {
    try_ask(instance, request)?.ok_or_else(|| not_running(instance))
}

/// `None` if no controller is there.
pub fn try_ask<T: DeserializeOwned>(instance: &Instance, request: &Request) -> Result<Option<T>> {
    let Some(mut socket) = send(instance, request)? else { return Ok(None) };
    // Several times as fast as parsing from the socket.
    let mut answer = Vec::new();
    socket.read_to_end(&mut answer).context(NO_ANSWER)?;
    let answer: Answer<T> = serde_json::from_slice(&answer).context(NO_ANSWER)?;
    answer.map(Some).map_err(anyhow::Error::msg)
}

/// For a request that holds until the connection is closed.
pub fn hold(instance: &Instance, request: &Request) -> Result<UnixStream> {
    let socket = send(instance, request)?.ok_or_else(|| not_running(instance))?;
    let answer = Answer::<()>::deserialize(&mut serde_json::Deserializer::from_reader(&socket));
    answer.context(NO_ANSWER)?.map(|()| socket).map_err(anyhow::Error::msg)
}

fn not_running(instance: &Instance) -> anyhow::Error {
    anyhow!("no controller is running for {instance}; start one with `turnout run`")
}

fn send(instance: &Instance, request: &Request) -> Result<Option<UnixStream>> {
    use io::ErrorKind::{ConnectionRefused, NotFound};
    requirements::root()?;
    let mut socket = match UnixStream::connect(instance.socket()) {
        Err(error) if matches!(error.kind(), NotFound | ConnectionRefused) => return Ok(None),
        socket => socket.context("cannot reach the controller")?,
    };
    let sent = socket.write_all(&serde_json::to_vec(request)?);
    // As text, or a caller might take a broken pipe here for that of its own output.
    let sent = sent.and_then(|()| socket.shutdown(Shutdown::Write));
    sent.map_err(|error| anyhow!("{NO_ANSWER}: {error}"))?;
    Ok(Some(socket))
}
