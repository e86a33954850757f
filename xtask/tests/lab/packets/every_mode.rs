//! A bench with a service for each [`Mode`], and what its backends and clients receive.

use std::{net::IpAddr, ops::Range};

use anyhow::{Result, ensure};
use etherparse::LaxIpSlice;
use xtask::lab::{Control, Family, INTERFACE, MinimalLab, Packet, Subnet, Transport};

use super::{Bench, ETHERNET, Tunnelled, client};
use crate::support::{modes::Mode, shapes::reassembled, wrapping::framed};

/// Hosts on the balancer's link. Each one's MAC address ends with its number.
const BACKENDS: Range<u8> = 11..19;
pub const TCP_AND_UDP: [Transport; 2] =
    [Transport::Tcp { control: Some(Control::Syn), sequence: 9, ack: None }, Transport::UDP];

/// A flow that is open, with the next packet of each end as that end sends it.
pub struct Conversation {
    pub mode: Mode,
    pub backend: IpAddr,
    pub request: Packet,
    pub reply: Packet,
}

/// A lab in which no frame reaches the balancer but those that a test feeds it.
pub fn quiet_lab(mtu: u16) -> Result<MinimalLab> {
    let lab = MinimalLab::new()?;
    lab.gateway.run(&format!("tc qdisc add dev {INTERFACE} root pfifo limit 0"))?;
    for node in [&lab.balancer, &lab.gateway] {
        node.run(&format!("ip link set {INTERFACE} mtu {mtu}"))?;
    }
    let neighbours = BACKENDS.chain([1]).flat_map(|host| {
        Family::BOTH.map(|family| {
            let address = Subnet::NEAR.host(host).of(family);
            format!("neigh replace {address} dev {INTERFACE} lladdr 02:00:00:00:00:{host:02x}\n")
        })
    });
    // Without an MTU on its route, `l2` takes for granted that what came in fits.
    let routes = Family::BOTH.map(|family| {
        format!(
            "route prepend {} dev {INTERFACE} mtu {mtu} metric {}\n",
            Subnet::NEAR.prefix(family),
            u8::from(family == Family::V6)
        )
    });
    lab.balancer.write("/run/lab/batch", String::from_iter(neighbours.chain(routes)))?;
    lab.balancer.run("ip -batch /run/lab/batch")?;
    Ok(lab)
}

/// `keys` go into each service.
pub fn services(keys: impl Fn(Mode) -> &'static str) -> String {
    let backends = || BACKENDS.map(|host| Subnet::NEAR.host(host));
    Mode::all().map(|mode| mode.service_table(backends()) + keys(mode) + "\n").collect()
}

impl Bench {
    pub fn in_every_mode() -> Result<Self> {
        Self::in_lab(quiet_lab(1500)?, &services(|_| ""), "")
    }

    /// The backend that a frame goes to, and the frame that its network stack sees.
    pub fn arrival(&self, mode: Mode, frame: &[u8]) -> Result<(IpAddr, Vec<u8>)> {
        let out = self.sent(frame)?;
        let backend = Subnet::NEAR.host(out[5]).of(mode.backends);
        if !mode.is_tunnel() {
            let to = LaxIpSlice::from_slice(&out[ETHERNET..])?.0.destination_addr();
            ensure!(to == backend || !mode.is_nat(), "{to} is sent to {backend}");
            return Ok((backend, out));
        }
        let Tunnelled { tunnel, backend: to, inner, .. } = Tunnelled::decode(&out)?;
        assert_eq!((&*format!("{tunnel:?}").to_lowercase(), to), (mode.forward, backend));
        Ok((backend, framed([0; 6], &inner)))
    }

    pub fn converse(&self, mode: Mode, transport: Transport, port: u16) -> Result<Conversation> {
        let first = Packet::new(transport, client(mode.service, port), mode.listen());
        if mode.is_nat() {
            let flow = self.open(&first)?;
            let (backend, reply) = (flow.arrived.to.ip(), flow.arrived.answer());
            return Ok(Conversation { mode, backend, request: flow.sent, reply });
        }
        let (backend, request) = (self.arrival(mode, &first.frame())?.0, first.answer().answer());
        Ok(Conversation { mode, backend, reply: request.answer(), request })
    }

    /// Over TCP and UDP, in each mode.
    pub fn conversations(&self, port: u16) -> Result<Vec<Conversation>> {
        let both = |mode| TCP_AND_UDP.map(|transport| self.converse(mode, transport, port));
        Mode::all().flat_map(both).collect()
    }

    /// A request, in the frames that `shape` makes of it, reaches the flow's backend. So does the
    /// reply reach the client, if it comes this way.
    pub fn assert_carries(
        &self,
        Conversation { mode, backend, request, reply }: &Conversation,
        payload: &[u8],
        shape: impl Fn(&[u8]) -> Result<Vec<Vec<u8>>>,
    ) -> Result<()> {
        let mut arrived = Vec::new();
        for frame in shape(&request.clone().carrying(payload).frame())? {
            let (to, out) = self.arrival(*mode, &frame)?;
            assert_eq!(to, *backend, "{mode:?}");
            assert!(mode.is_nat() || frame[12..].starts_with(&out[12..]), "{mode:?} changed it");
            arrived.push(out);
        }
        let assert_answers = |frames: &[Vec<u8>], other: &Packet| -> Result<()> {
            let got = Packet::decode(&reassembled(frames)?)?;
            assert_eq!((got.from, got.to), (other.to, other.from), "{mode:?}");
            assert!(got.payload == payload, "{mode:?} changed the payload");
            Ok(())
        };
        assert_answers(&arrived, reply)?;
        if mode.is_nat() {
            let frames = shape(&reply.clone().carrying(payload).frame())?;
            let returned: Result<Vec<_>> = frames.iter().map(|frame| self.sent(frame)).collect();
            assert_answers(&returned?, request)?;
        }
        Ok(())
    }
}
