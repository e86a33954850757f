//! The messages, in postcard's encoding. The order of fields and variants is the wire format: any
//! change needs a new [`PROTOCOL`].
//!
//! Lane ids and backend numbers are the sender's, and mean what its last [`ServiceReport`] said.

use std::{
    net::{IpAddr, SocketAddr},
    sync::Arc,
};

use lb_common::flow::{Address, Family, Flow, Ports};
use serde::{Deserialize, Serialize};

use super::Occasion;
use crate::config::{Endpoint, Listen, Protocol};

/// Agreed on in the TLS handshake.
pub const PROTOCOL: &[u8] = b"turnout-sync/1";
/// Enough for both lanes of the largest table to be moving, each slot with a clock of its own.
pub const LONGEST_MESSAGE: usize = 32 << 20;

#[derive(Debug, thiserror::Error)]
#[error("it sent a message that cannot be read")]
pub struct Malformed;

/// What a subscriber sends.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Request {
    /// Comes first.
    Hello {
        /// Random for each controller, so that one can tell that it has reached itself.
        id: u64,
        /// Where it listens, if the other is to subscribe in return.
        listen: Option<SocketAddr>,
    },
    Pulse,
    Copy,
    Keepers {
        lane: u32,
    },
}

/// What a subscriber is sent.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Message {
    pub sent: Millis,
    pub report: Report,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Report {
    /// Comes first, and then each second. A newcomer's slots have no past to inherit.
    Pulse {
        id: u64,
        is_newcomer: bool,
    },
    Service(Arc<ServiceReport>),
    Gone {
        service: Arc<str>,
    },
    /// Each slot's `previous`.
    Keepers {
        lane: u32,
        slots: Vec<u16>,
    },
    Flows {
        occasion: Occasion,
        tracked: Vec<TrackedFlow>,
        translated: Vec<TranslatedFlow>,
    },
    /// Slots whose flows found no room, and when.
    Failures {
        lane: u32,
        slots: Vec<(u32, Millis)>,
    },
    /// Backends that are leaving at some balancer, and that the sender still forwards to.
    Busy(Vec<(Arc<str>, Endpoint)>),
    CopyEnd,
}

/// A time on the sender's clock.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Millis(pub u64);

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct ServiceReport {
    pub name: Arc<str>,
    /// Its first, by which it is known where it has another name.
    pub listen: Listen,
    pub is_nat: bool,
    /// By number.
    pub backends: Vec<Option<BackendReport>>,
    pub lanes: Vec<LaneReport>,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct BackendReport {
    pub endpoint: Endpoint,
    pub name: Arc<str>,
    /// It takes new flows, or may have some.
    pub is_in_use: bool,
    /// For TCP and for UDP.
    pub is_cut: [bool; 2],
    /// Since when it has been drained or removed.
    pub leaving: Option<Millis>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum LaneKind {
    Tracked(Protocol),
    Translated(Protocol),
    /// Clients' addresses.
    Sticky,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct LaneReport {
    pub id: u32,
    pub kind: LaneKind,
    /// Milliseconds for which an entry outlives its last renewal.
    pub life: u32,
    /// Equal where flows hash to the same slots.
    pub shape: u64,
    pub coverage: Coverage,
    /// A digest of each slot's `previous`, by identity.
    pub keepers: u64,
    /// The slots that are moving, by when their clocks started.
    pub moves: Vec<(Millis, Vec<u32>)>,
}

/// Which flows have entries.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Coverage {
    OnChange,
    /// Those that have spoken lately.
    Learning,
    All,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TrackedFlow {
    pub lane: u32,
    pub backend: u16,
    pub flow: Tuple,
    /// From the lowest bit: made by a SYN, closed, half-open or closed.
    pub progress: u8,
    /// Milliseconds since its last renewal.
    pub silence: u32,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TranslatedFlow {
    pub lane: u32,
    pub backend: u16,
    pub outside: Tuple,
    pub inside: Tuple,
    /// As [`State::portable`](lb_common::nat::State::portable) has them.
    pub flags: u8,
    /// If not, the client has opened another flow from the same port since.
    pub is_linked: bool,
    pub shift: u32,
    pub handshake: u32,
    pub sequence: u32,
    pub silence: u32,
}

/// Sender, receiver and their ports, as in a packet.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Tuple {
    V4([u8; 4], [u8; 4], [u8; 4]),
    V6([u8; 16], [u8; 16], [u8; 4]),
}

impl From<Flow> for Tuple {
    fn from(Flow { family, client, service, ports }: Flow) -> Self {
        let ports = ports.0.to_le_bytes();
        match family {
            Family::V4 => Self::V4(client.0[0].to_le_bytes(), service.0[0].to_le_bytes(), ports),
            Family::V6 => Self::V6(bytemuck::cast(client), bytemuck::cast(service), ports),
        }
    }
}

impl From<Tuple> for Flow {
    fn from(tuple: Tuple) -> Self {
        let (client, service, ports): (IpAddr, IpAddr, _) = match tuple {
            Tuple::V4(client, service, ports) => (client.into(), service.into(), ports),
            Tuple::V6(client, service, ports) => (client.into(), service.into(), ports),
        };
        Self {
            family: Family::of(client),
            client: Address::from(client),
            service: Address::from(service),
            ports: Ports(u32::from_le_bytes(ports)),
        }
    }
}

pub trait Wire: Sized {
    fn encode(&self) -> Vec<u8>;
    fn decode(bytes: &[u8]) -> Result<Self, Malformed>;
}

macro_rules! wire {
    ($($message:ty),*) => {$(
        impl Wire for $message {
            fn encode(&self) -> Vec<u8> {
                postcard::to_allocvec(self).expect("every list knows its length")
            }

            fn decode(bytes: &[u8]) -> Result<Self, Malformed> {
                match postcard::take_from_bytes(bytes) {
                    Ok((message, [])) => Ok(message),
                    _ => Err(Malformed),
                }
            }
        }
    )*};
}

wire!(Request, Message);
