//! Where the sockets of one try connect to.

use std::net::SocketAddr;

/// Checks only hand this to `tcp::connect` or `udp::connect`.
#[derive(Clone, Copy, Debug)]
pub struct Target {
    address: SocketAddr,
}

impl Target {
    /// The backend's own address, and the check's port.
    pub fn address(self) -> SocketAddr {
        self.address
    }
}

impl From<SocketAddr> for Target {
    fn from(address: SocketAddr) -> Self {
        Self { address }
    }
}
