//! The backends' servers. They answer each request with the same bytes and their own number.

use std::{io, net::SocketAddr};

use anyhow::Result;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpSocket, TcpStream, UdpSocket},
    runtime::{Builder, Runtime},
    task::JoinHandle,
};
use xtask::lab::{Addresses, Family, Node, SERVICE};

use super::{HEALTH_PORT, PORT};

pub const REQUEST_LENGTH: usize = size_of::<u64>();
pub type Answer = [u8; REQUEST_LENGTH + 1];

pub struct Servers {
    runtime: Runtime,
    /// Each with the task that accepts its checks, while it is healthy.
    backends: Vec<(Node, Option<JoinHandle<()>>)>,
}

impl Servers {
    pub fn start(nodes: &[Node]) -> Result<Self> {
        let runtime = Builder::new_multi_thread().worker_threads(1).enable_io().build()?;
        let backends = nodes.iter().map(|node| (node.clone(), None)).collect();
        let mut servers = Self { runtime, backends };
        for (number, node) in (1..).zip(nodes) {
            node.enter(|| {
                let _runtime = servers.runtime.enter();
                // NAT sends to a backend's own address.
                let ports = |host: Addresses| Family::BOTH.map(|family| host.port(family, PORT));
                for address in [SERVICE, node.address].into_iter().flat_map(ports) {
                    tokio::spawn(serve_tcp(listen(address)?, number));
                    let socket = std::net::UdpSocket::bind(address)?;
                    socket.set_nonblocking(true)?;
                    tokio::spawn(serve_udp(UdpSocket::from_std(socket)?, number));
                }
                Ok(())
            })?;
            servers.set_health(number, true)?;
        }
        Ok(servers)
    }

    pub fn set_health(&mut self, number: u8, healthy: bool) -> Result<()> {
        let (node, task) = &mut self.backends[usize::from(number - 1)];
        if let Some(task) = task.take_if(|_| !healthy) {
            task.abort();
            // It ends as cancelled, and has closed the port by then.
            let _ = self.runtime.block_on(task);
        } else if healthy && task.is_none() {
            let [v4, v6] = node.enter(|| {
                let _runtime = self.runtime.enter();
                let [v4, v6] = Family::BOTH.map(|it| listen(node.address.port(it, HEALTH_PORT)));
                Ok([v4?, v6?].map(|listener| serve_tcp(listener, number)))
            })?;
            *task = Some(self.runtime.spawn(async { ((), ()) = tokio::join!(v4, v6) }));
        }
        Ok(())
    }
}

fn listen(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    // A child that another thread has just forked may still hold the listener before.
    socket.set_reuseport(true)?;
    socket.bind(address)?;
    socket.listen(4096)
}

async fn serve_tcp(listener: TcpListener, number: u8) {
    loop {
        let (stream, _) = listener.accept().await.expect("the lab has descriptors to spare");
        tokio::spawn(answer_until_closed(stream, number));
    }
}

async fn answer_until_closed(mut stream: TcpStream, number: u8) -> io::Result<()> {
    let mut answer: Answer = [number; _];
    loop {
        stream.read_exact(&mut answer[..REQUEST_LENGTH]).await?;
        stream.write_all(&answer).await?;
    }
}

async fn serve_udp(socket: UdpSocket, number: u8) -> io::Result<()> {
    let mut answer: Answer = [number; _];
    loop {
        let (_, client) = socket.recv_from(&mut answer[..REQUEST_LENGTH]).await?;
        socket.send_to(&answer, client).await?;
    }
}
