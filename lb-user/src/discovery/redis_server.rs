//! Connections to a sentinel, or to a server that it names.

use std::{net::SocketAddr, path::Path};

use anyhow::{Context, Result, bail};
use redis::{
    AsyncConnectionConfig, RedisConnectionInfo,
    aio::{MultiplexedConnection, PubSub},
    cmd,
};
use tokio::net::TcpStream;

use crate::{
    runtime::{bounded, task::Task},
    secrets,
};

/// A connection ends after this much. A sentinel's is then opened again, well within the life of
/// its vote.
const MAX_BYTES: u64 = 16 << 20;

pub struct Server {
    pub commands: MultiplexedConnection,
    address: SocketAddr,
    settings: RedisConnectionInfo,
    _transport: Task,
}

impl Server {
    /// Gives the password only to a server that asks for one, since one that has none refuses it.
    pub async fn connect(host: &str, port: u16, password_file: Option<&Path>) -> Result<Self> {
        let stream = TcpStream::connect((host, port)).await?;
        let (address, stream) = (stream.peer_addr()?, bounded::stream(stream, MAX_BYTES));
        let mut settings = RedisConnectionInfo::default().set_skip_set_lib_name();
        let patient = AsyncConnectionConfig::new().set_response_timeout(None);
        let (mut commands, transport) =
            MultiplexedConnection::new_with_config(&settings, stream, patient).await?;
        let _transport = Task::spawn(transport);

        match cmd("PING").exec_async(&mut commands).await {
            Err(error) if error.code() == Some("NOAUTH") => {
                let Some(path) = password_file else {
                    bail!("it wants a password; add password_file")
                };
                let password = secrets::read_password(path).context("cannot use password_file")?;
                cmd("AUTH").arg(&password).exec_async(&mut commands).await?;
                settings = settings.set_password(password);
            }
            answered => answered?,
        }
        Ok(Self { commands, address, settings, _transport })
    }

    /// A second connection, since one that subscribes can do nothing else.
    pub async fn subscriber(&self) -> Result<PubSub> {
        let stream = bounded::stream(TcpStream::connect(self.address).await?, MAX_BYTES);
        Ok(PubSub::new(&self.settings, stream).await?)
    }
}
