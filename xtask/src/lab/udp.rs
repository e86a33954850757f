//! A UDP server that answers with its node's name, and a client for it.

use std::{
    io::ErrorKind,
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, UdpSocket},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    thread::{self, JoinHandle},
    time::Duration,
};

use anyhow::{Context, Result};

use super::Node;

const STOP_CHECK_INTERVAL: Duration = Duration::from_millis(20);
const ANSWER_TIMEOUT: Duration = Duration::from_secs(5);

/// Closes its port when dropped.
pub struct UdpServer {
    stop: Arc<AtomicBool>,
    thread: Option<JoinHandle<()>>,
}

impl Node {
    /// Answers each datagram with the node's name. Answers come from `address`, so give the
    /// service's own and no wildcard.
    pub fn serve_udp(&self, address: SocketAddr) -> Result<UdpServer> {
        let socket = self.enter(|| Ok(UdpSocket::bind(address)?))?;
        socket.set_read_timeout(Some(STOP_CHECK_INTERVAL))?;
        let stop = Arc::new(AtomicBool::new(false));
        let (name, stopped) = (self.name.clone(), stop.clone());
        let thread = thread::spawn(move || {
            while !stopped.load(Ordering::Relaxed) {
                let answered = socket
                    .recv_from(&mut [0; 1])
                    .and_then(|(_, client)| socket.send_to(name.as_bytes(), client));
                if let Some(error) = answered.err().filter(|e| e.kind() != ErrorKind::WouldBlock) {
                    eprintln!("UDP server on {name}: {error}");
                }
            }
        });
        Ok(UdpServer { stop, thread: Some(thread) })
    }

    /// A socket on a new port that hears only from `server`.
    pub fn connect_udp(&self, server: SocketAddr) -> Result<UdpSocket> {
        let any: IpAddr = match server {
            SocketAddr::V4(_) => Ipv4Addr::UNSPECIFIED.into(),
            SocketAddr::V6(_) => Ipv6Addr::UNSPECIFIED.into(),
        };
        let socket = self.enter(|| Ok(UdpSocket::bind((any, 0))?))?;
        socket.connect(server)?;
        socket.set_read_timeout(Some(ANSWER_TIMEOUT))?;
        Ok(socket)
    }

    /// Sends one datagram from a new port and returns the answer.
    pub fn ask_udp(&self, server: SocketAddr) -> Result<String> {
        let socket = self.connect_udp(server)?;
        socket.send(b"who is there?")?;
        let mut answer = [0; 64];
        let length = socket.recv(&mut answer).with_context(|| format!("{server} is silent"))?;
        Ok(String::from_utf8_lossy(&answer[..length]).into_owned())
    }
}

impl Drop for UdpServer {
    fn drop(&mut self) {
        self.stop.store(true, Ordering::Relaxed);
        if let Some(thread) = self.thread.take() {
            // A panic there has been printed already.
            let _ = thread.join();
        }
    }
}
