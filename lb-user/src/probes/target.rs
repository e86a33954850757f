//! Where the sockets of one try connect to, and by which way.

use std::{
    io,
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr},
    num::NonZeroU32,
};

use lb_common::probe::Carrier;
use socket2::Socket;

use crate::dataplane::Pass;

/// What Linux accepts as `TCP_MAXSEG`.
const MSS: (u16, u16) = (88, 32767);

/// Checks only hand this to `tcp::connect` or `udp::connect`.
#[derive(Clone, Copy)]
pub struct Target {
    address: SocketAddr,
    course: Option<Course>,
}

/// What a socket needs to take the clients' path.
#[derive(Clone, Copy)]
pub struct Course {
    pub pass: Pass,
    pub interface: u32,
    pub mss: u16,
}

impl Target {
    pub fn new(backend: IpAddr, port: u16, course: Option<Course>) -> Self {
        Self { address: SocketAddr::new(backend, port), course }
    }

    /// The backend's own address, and the check's port.
    pub fn address(self) -> SocketAddr {
        self.address
    }

    pub fn pass(self) -> Option<Pass> {
        self.course.map(|course| course.pass)
    }

    /// For a socket that is yet to connect.
    pub fn prepare(self, socket: &Socket, carrier: Carrier) -> io::Result<()> {
        let Some(Course { pass, interface, mss }) = self.course else { return Ok(()) };
        // Replies from all backends look alike, so the port must be no other socket's. Binding
        // sees to that if it covers both families and comes before the choice of a device.
        let any: IpAddr = if self.address.is_ipv4() {
            Ipv4Addr::UNSPECIFIED.into()
        } else {
            socket.set_only_v6(false)?;
            Ipv6Addr::UNSPECIFIED.into()
        };
        socket.bind(&SocketAddr::new(any, 0).into())?;
        // Despite its name, it suits both families.
        socket.bind_device_by_index_v4(NonZeroU32::new(interface))?;
        if carrier == Carrier::Tcp {
            socket.set_tcp_mss(mss.clamp(MSS.0, MSS.1).into())?;
        }
        let local = socket.local_addr()?.as_socket().ok_or(io::ErrorKind::InvalidData)?;
        pass.issue(carrier, local.port(), socket.cookie()?);
        Ok(())
    }
}

impl From<SocketAddr> for Target {
    fn from(address: SocketAddr) -> Self {
        Self { address, course: None }
    }
}
