//! The `redis` check.

use std::time::Duration;

use lb_core::{checks::replies, config::RedisCheck};
use redis::{
    AsyncConnectionConfig, RedisConnectionInfo, RedisError, aio::MultiplexedConnection, cmd,
};

use super::{
    failure::{Failure, within},
    target::Target,
    tcp,
};
use crate::{
    runtime::{bounded, task::Task},
    secrets,
};

const MAX_BYTES: u64 = 64 << 10;
/// The codes that a reason may quote, since they are known to be harmless text.
const KNOWN_ERRORS: [(&str, &str); 7] = [
    ("LOADING", "it is loading its data"),
    ("MASTERDOWN", "its link to the primary is down"),
    ("NOAUTH", "it wants a password; add password_file"),
    ("WRONGPASS", "it refuses the password"),
    ("NOPERM", "its ACL forbids PING or INFO"),
    ("DENIED", "it is in protected mode"),
    ("BUSY", "it is busy with a script"),
];

#[derive(Default)]
pub struct RedisProbe {
    password: Option<String>,
}

impl RedisProbe {
    pub async fn probe(
        &mut self,
        target: Target,
        check: &RedisCheck,
        limit: Duration,
    ) -> Result<(), Failure> {
        match check.password_file.as_deref().map(secrets::read_password).transpose() {
            Ok(password) => self.password = password,
            // A file that is being replaced must not take a primary down.
            Err(_) if self.password.is_some() => {}
            Err(error) => return Err(Failure::because("cannot use password_file", &error)),
        }
        within(limit, ask(target, check, self.password.as_deref())).await
    }
}

async fn ask(target: Target, check: &RedisCheck, password: Option<&str>) -> Result<(), Failure> {
    let stream = bounded::stream(tcp::connect(target).await?, MAX_BYTES);
    let quiet = RedisConnectionInfo::default().set_skip_set_lib_name();
    let patient = AsyncConnectionConfig::new().set_response_timeout(None);
    let (mut server, transport) =
        MultiplexedConnection::new_with_config(&quiet, stream, patient).await?;
    let _transport = Task::spawn(transport);

    if let Some(password) = password {
        cmd("AUTH").arg(password).exec_async(&mut server).await?;
    }
    if cmd("PING").query_async::<String>(&mut server).await? != "PONG" {
        return Err(Failure::Backend("the answer to PING is not PONG".into()));
    }
    if check.role.is_none() {
        return Ok(());
    }
    let info: String = cmd("INFO").arg("replication").query_async(&mut server).await?;
    replies::redis::fault(check, &info).map_or(Ok(()), |fault| Err(Failure::Definite(fault)))
}

impl From<RedisError> for Failure {
    fn from(error: RedisError) -> Self {
        let known = KNOWN_ERRORS.iter().find(|(code, _)| error.code() == Some(code));
        match known {
            // It serves no data in these states, whatever its role.
            Some(("LOADING" | "MASTERDOWN", reason)) => Self::Definite((*reason).into()),
            Some((_, reason)) => Self::Backend((*reason).into()),
            None if error.code().is_some() => Self::Backend("it answers with an error".into()),
            None => Self::Backend("the answer is cut short, too long or not Redis's".into()),
        }
    }
}
