//! Reads the headers of a packet that may be a check's: one without options, and no fragment.

use aya_ebpf::programs::TcContext;
use lb_common::{
    flow::{Address, Family, Flow, Ports, TCP, UDP},
    headers::ETHERNET,
    image::Backend,
    probe::{Carrier, ECHO_WORDS, Ends},
};

/// The types of an echo request and of its reply.
#[inline(always)]
pub fn echo_types(family: Family) -> [u8; 2] {
    match family {
        Family::V4 => [8, 0],
        Family::V6 => [128, 129],
    }
}

/// The type and code of "port unreachable", and the code for a host.
#[inline(always)]
pub fn unreachable(family: Family) -> [u8; 3] {
    match family {
        Family::V4 => [3, 3, 1],
        Family::V6 => [1, 4, 3],
    }
}

pub struct Packet {
    /// From its `client` to its `service`. The ports are whatever follows the IP header.
    pub flow: Flow,
    /// The four bytes after those.
    pub second_word: u32,
    pub payload_length: u16,
    pub protocol: u8,
}

impl Packet {
    #[inline(always)]
    pub fn outermost(ctx: &TcContext) -> Option<Self> {
        Self::at(ctx, ETHERNET, Family::of_ether_type(ctx.skb.protocol() as u16)?)
    }

    #[inline(always)]
    fn at(ctx: &TcContext, at: u32, family: Family) -> Option<Self> {
        const FRAGMENT: u32 = 0x3fff_u32.to_be();
        let (client, service, [ports, second_word], payload_length, protocol) = match family {
            Family::V4 => {
                let [start, piece, rest, from, to, a, b]: [u32; 7] = ctx.load(at as usize).ok()?;
                (start as u8 == Backend::IPV4_START && piece & FRAGMENT == 0).then_some(())?;
                let length = (u32::from_be(start) as u16).checked_sub(family.header_length())?;
                ([from, 0, 0, 0], [to, 0, 0, 0], [a, b], length, (rest >> 8) as u8)
            }
            Family::V6 => {
                let w: [u32; 12] = ctx.load(at as usize).ok()?;
                let (from, to) = ([w[2], w[3], w[4], w[5]], [w[6], w[7], w[8], w[9]]);
                (from, to, [w[10], w[11]], u16::from_be(w[1] as u16), (w[1] >> 16) as u8)
            }
        };
        let (client, service) = (Address(client), Address(service));
        let flow = Flow { family, client, service, ports: Ports(ports) };
        Some(Self { flow, second_word, payload_length, protocol })
    }

    /// The offset of what follows the outermost IP header.
    #[inline(always)]
    pub fn transport(&self) -> u32 {
        ETHERNET + u32::from(self.flow.family.header_length())
    }

    #[inline(always)]
    pub fn icmp_type_and_code(&self) -> Option<[u8; 2]> {
        let start = (self.flow.ports.0 as u16).to_le_bytes();
        (self.protocol == self.flow.family.icmp()).then_some(start)
    }

    /// The packet that a "destination unreachable" is about. "Too big" is left to the controller.
    #[inline(always)]
    pub fn refused(&self, ctx: &TcContext) -> Option<Self> {
        const TOO_BIG: [u8; 2] = [3, 4];
        let [kind, ..] = unreachable(self.flow.family);
        self.icmp_type_and_code().filter(|it| it[0] == kind && *it != TOO_BIG)?;
        let quote = Self::at(ctx, self.transport() + 8, self.flow.family);
        quote.filter(|quote| matches!(quote.protocol, TCP | UDP))
    }

    /// What it is, and its number at this host.
    #[inline(always)]
    pub fn carrier(&self, is_reply: bool) -> Option<(Carrier, u16)> {
        let ports = self.flow.ports;
        let port = if is_reply { ports.service() } else { ports.client() };
        match self.protocol {
            TCP => Some((Carrier::Tcp, port)),
            UDP => Some((Carrier::Udp, port)),
            _ => {
                let ([request, reply], [kind, _]) =
                    (echo_types(self.flow.family), self.icmp_type_and_code()?);
                let is_echo = kind == if is_reply { reply } else { request }
                    && usize::from(self.payload_length) == 4 * ECHO_WORDS;
                is_echo.then_some((Carrier::Echo, u32::from_be(self.second_word) as u16))
            }
        }
    }

    /// `None` unless it is TCP.
    #[inline(always)]
    pub fn tcp_flags(&self, ctx: &TcContext) -> Option<u8> {
        (self.protocol == TCP).then(|| ctx.load(self.transport() as usize + 13).ok())?
    }

    #[inline(always)]
    pub fn goes_out_between(&self, ends: &Ends) -> bool {
        self.goes(ends.family(), &ends.host, &ends.backend)
    }

    #[inline(always)]
    pub fn comes_back_between(&self, ends: &Ends) -> bool {
        self.goes(ends.family(), &ends.backend, &ends.host)
    }

    #[inline(always)]
    fn goes(&self, family: Family, from: &Address, to: &Address) -> bool {
        let flow = &self.flow;
        flow.family == family && flow.client.is(from, family) && flow.service.is(to, family)
    }
}
