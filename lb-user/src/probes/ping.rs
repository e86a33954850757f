//! The `ping` check, over one socket for each address family.

use std::{
    io,
    net::{IpAddr, SocketAddr},
    sync::{
        Arc, Mutex, MutexGuard, PoisonError, Weak,
        atomic::{AtomicU32, Ordering},
    },
    time::Duration,
};

use etherparse::{
    IcmpEchoHeader, Icmpv4Header, Icmpv4Type, Icmpv6Header, Icmpv6Type, Ipv4HeaderSlice,
};
use lb_common::probe::{Carrier, ECHO_WORDS};
use nix::sys::socket::{setsockopt, sockopt};
use rustc_hash::FxHashMap;
use socket2::{Domain, Protocol, Socket, Type};
use tokio::{net::UdpSocket, sync::oneshot, time};

use super::{failure::Failure, target::Target};
use crate::runtime::task::Task;

/// Requests to dead neighbours hold send buffer while ARP waits for them. With the default size,
/// a few hundred would keep all the living ones from being asked.
const BUFFER_BYTES: usize = 32 << 20;

/// The random payload that ties a reply to its request.
type Token = [u8; 4 * ECHO_WORDS - 8];
type Waiters = Mutex<FxHashMap<Token, oneshot::Sender<()>>>;

/// Each socket is open only while some probe holds it.
#[derive(Default)]
pub struct PingSockets {
    v4: Mutex<Weak<EchoSocket>>,
    v6: Mutex<Weak<EchoSocket>>,
    /// Requests along the clients' path.
    sent: AtomicU32,
}

impl PingSockets {
    fn for_address(&self, address: IpAddr) -> io::Result<Arc<EchoSocket>> {
        let mut shared = lock(if address.is_ipv4() { &self.v4 } else { &self.v6 });
        let socket =
            shared.upgrade().map_or_else(|| EchoSocket::open(address).map(Arc::new), Ok)?;
        *shared = Arc::downgrade(&socket);
        Ok(socket)
    }
}

pub struct Pinger {
    sockets: Arc<PingSockets>,
    held: Option<Arc<EchoSocket>>,
}

impl Pinger {
    pub fn new(sockets: Arc<PingSockets>) -> Self {
        Self { sockets, held: None }
    }

    pub async fn probe(&mut self, target: Target, timeout: Duration) -> Result<(), Failure> {
        let address = target.address().ip();
        let echo = self.held.insert(self.sockets.for_address(address)?);
        let token = fastrand::u128(..).to_ne_bytes();
        let (sender, reply) = oneshot::channel();
        lock(&echo.waiters).insert(token, sender);
        let _waiting = WaiterGuard { waiters: &echo.waiters, token };

        // No ticket has the number 0, so that one goes to the backend's own address.
        let mut sequence = 0;
        if let Some(pass) = target.pass() {
            sequence = (self.sockets.sent.fetch_add(1, Ordering::Relaxed) % 0xffff) as u16 + 1;
            pass.issue(Carrier::Echo, sequence, echo.cookie);
        }
        let request = echo_request(address, sequence, token);
        let sending = echo.socket.send_to(&request, SocketAddr::new(address, 0));
        time::timeout(timeout, sending).await.map_err(|_| Failure::Inconclusive)??;
        let answer =
            time::timeout(timeout, reply).await.map_err(|_| Failure::timed_out(timeout))?;
        answer.map_err(|_| Failure::Inconclusive)
    }
}

struct WaiterGuard<'a> {
    waiters: &'a Waiters,
    token: Token,
}

impl Drop for WaiterGuard<'_> {
    fn drop(&mut self) {
        lock(self.waiters).remove(&self.token);
    }
}

struct EchoSocket {
    socket: Arc<UdpSocket>,
    cookie: u64,
    waiters: Arc<Waiters>,
    _receiver: Task,
}

impl EchoSocket {
    fn open(address: IpAddr) -> io::Result<Self> {
        let (domain, protocol) = match address {
            IpAddr::V4(_) => (Domain::IPV4, Protocol::ICMPV4),
            IpAddr::V6(_) => (Domain::IPV6, Protocol::ICMPV6),
        };
        // A datagram socket sees only its own replies, but `ping_group_range` may deny it to root.
        let open = |kind: Type| Socket::new(domain, kind.nonblocking(), Some(protocol));
        let socket = open(Type::DGRAM).or_else(|_| open(Type::RAW))?;
        setsockopt(&socket, sockopt::SndBufForce, &BUFFER_BYTES)
            .or_else(|_| socket.set_send_buffer_size(BUFFER_BYTES))?;
        setsockopt(&socket, sockopt::RcvBufForce, &BUFFER_BYTES)
            .or_else(|_| socket.set_recv_buffer_size(BUFFER_BYTES))?;

        let cookie = socket.cookie()?;
        let has_ip_header = address.is_ipv4() && socket.r#type()? == Type::RAW;
        let socket = Arc::new(UdpSocket::from_std(socket.into())?);
        let waiters = Arc::<Waiters>::default();
        let receiver = Task::spawn(deliver_replies(socket.clone(), has_ip_header, waiters.clone()));
        Ok(Self { socket, cookie, waiters, _receiver: receiver })
    }
}

async fn deliver_replies(socket: Arc<UdpSocket>, has_ip_header: bool, waiters: Arc<Waiters>) {
    let mut buffer = [0; 128];
    loop {
        if let Ok((length, sender)) = socket.recv_from(&mut buffer).await
            && let Some(token) = reply_token(sender.ip(), has_ip_header, &buffer[..length])
            && let Some(waiter) = lock(&waiters).remove(&token)
        {
            // The probe may have just timed out.
            let _ = waiter.send(());
        }
    }
}

fn echo_request(address: IpAddr, seq: u16, token: Token) -> Vec<u8> {
    let echo = IcmpEchoHeader { id: std::process::id() as u16, seq };
    let header = match address {
        IpAddr::V4(_) => {
            Icmpv4Header::with_checksum(Icmpv4Type::EchoRequest(echo), &token).to_bytes().to_vec()
        }
        // RFC 3542, section 3.1: the kernel fills in an ICMPv6 checksum.
        IpAddr::V6(_) => Icmpv6Header::new(Icmpv6Type::EchoRequest(echo)).to_bytes().to_vec(),
    };
    [&header[..], &token].concat()
}

fn reply_token(sender: IpAddr, has_ip_header: bool, mut packet: &[u8]) -> Option<Token> {
    if has_ip_header {
        packet = &packet[Ipv4HeaderSlice::from_slice(packet).ok()?.slice().len()..];
    }
    let payload = if sender.is_ipv4() {
        let (header, payload) = Icmpv4Header::from_slice(packet).ok()?;
        matches!(header.icmp_type, Icmpv4Type::EchoReply(_)).then_some(payload)
    } else {
        let (header, payload) = Icmpv6Header::from_slice(packet).ok()?;
        matches!(header.icmp_type, Icmpv6Type::EchoReply(_)).then_some(payload)
    };
    payload?.try_into().ok()
}

/// No critical section here can leave its data half changed.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_whole_echo_replies_count() {
        let token = [7; 16];
        for (sender, reply_type) in [("192.0.2.1", 0), ("2001:db8::1", 129)] {
            let sender = sender.parse().unwrap();
            let mut packet = echo_request(sender, 1, token);
            assert_eq!(reply_token(sender, false, &packet), None);
            packet[0] = reply_type;
            assert_eq!(reply_token(sender, false, &packet), Some(token));
            for length in 0..packet.len() {
                assert_eq!(reply_token(sender, false, &packet[..length]), None);
                assert_eq!(reply_token(sender, true, &packet[..length]), None);
            }
        }
    }
}
