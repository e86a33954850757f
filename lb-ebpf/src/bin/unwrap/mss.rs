//! Lowers the segment size that an outgoing SYN offers.

use core::mem::offset_of;

use aya_ebpf::programs::TcContext;
use lb_common::{flow::TCP, unwrap::TunnelAddress};

use crate::ip::{Header, NETWORK_AT};

const TCP_HEADER: u32 = 20;
const SYN: u8 = 0x02;
const MSS_KIND_AND_LENGTH: [u8; 2] = [2, 4];

/// Linux puts the MSS before all options but a signature, and a signed segment is best left alone.
#[repr(C)]
struct TcpStart {
    _ports_and_numbers: [u8; 12],
    data_offset: u8,
    flags: u8,
    _window: [u8; 2],
    checksum: [u8; 2],
    _urgent: [u8; 2],
    first_option: [u8; 2],
    mss: [u8; 2],
}

pub struct Offer {
    ip: Header,
    mss: u16,
}

impl Offer {
    #[inline(always)]
    pub fn parse(ctx: &TcContext) -> Option<Self> {
        let ip = Header::outermost(ctx).filter(|ip| ip.protocol == TCP && !ip.is_fragment)?;
        let tcp: TcpStart = ctx.load(NETWORK_AT + ip.length as usize).ok()?;
        let has_options = u32::from(tcp.data_offset >> 4) * 4 > TCP_HEADER;
        (tcp.flags & SYN != 0 && has_options && tcp.first_option == MSS_KIND_AND_LENGTH)
            .then_some(Self { ip, mss: u16::from_be_bytes(tcp.mss) })
    }

    #[inline(always)]
    pub fn source(&self) -> &TunnelAddress {
        &self.ip.source
    }

    /// Asks for packets of at most `longest` bytes, unless it asks for less already.
    #[inline(always)]
    pub fn limit(&self, ctx: &TcContext, longest: u32) -> Option<()> {
        // RFC 6691: the sender makes room for options itself.
        let headers = u32::from(self.ip.family.header_length()) + TCP_HEADER;
        let mss = u16::try_from(longest.checked_sub(headers)?).ok()?;
        if mss == 0 || mss >= self.mss {
            return None;
        }
        let (at, old, new) = (NETWORK_AT + self.ip.length as usize, self.mss.to_be(), mss.to_be());
        ctx.store(at + offset_of!(TcpStart, mss), &new, 0).ok()?;
        // The helper leaves a checksum alone that the card is yet to finish.
        ctx.l4_csum_replace(at + offset_of!(TcpStart, checksum), old.into(), new.into(), 2).ok()
    }
}
