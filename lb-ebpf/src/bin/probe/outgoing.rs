//! A check's packet, as the rewrite that clients' packets get wants it.
#![allow(unsafe_code, reason = "the context holds the packet's bounds")]

use aya_ebpf::{
    bindings::{
        __sk_buff, BPF_F_ADJ_ROOM_ENCAP_L3_IPV4, BPF_F_ADJ_ROOM_ENCAP_L3_IPV6,
        BPF_F_ADJ_ROOM_ENCAP_L4_GRE, BPF_F_ADJ_ROOM_ENCAP_L4_UDP, BPF_F_ADJ_ROOM_FIXED_GSO,
        bpf_adj_room_mode::BPF_ADJ_ROOM_MAC,
    },
    programs::TcContext,
};
use lb_common::{
    checksum::Sum,
    flow::{Address, Family},
    headers::{ETHERNET, Wire},
    probe::{ECHO_WORDS, Way},
    tunnel::Tunnel,
};
use lb_ebpf::{
    bytes::Bytes,
    rewrite::{Outgoing, rewrite},
};

/// For a packet that has the service's address by now.
#[inline(always)]
pub fn forward(ctx: &TcContext, way: &Way, hash: u64) -> Option<()> {
    let family = way.service.family();
    // The rewrite would take a frame that has its backend's MAC address for a flooded one.
    ctx.store(0, &[0_u8; 6], 0).ok()?;
    ctx.pull_data(ETHERNET + u32::from(family.header_length()) + 8).ok()?;
    rewrite(Skb(ctx.skb.skb), &way.record, family, ctx.len().wrapping_sub(ETHERNET), hash)
}

#[derive(Clone, Copy)]
struct Skb(*mut __sk_buff);

impl Wire for Skb {
    #[inline(always)]
    fn words<const N: usize>(self, offset: u32) -> Option<[u32; N]> {
        TcContext::new(self.0).load(offset as usize).ok()
    }
}

impl Outgoing for Skb {
    #[inline(always)]
    fn bytes(self) -> Bytes<0> {
        // SAFETY: the context is this packet's. Volatile, so that they stay pointers.
        unsafe {
            let start = (&raw const (*self.0).data).read_volatile();
            Bytes::between(start as usize, (&raw const (*self.0).data_end).read_volatile() as usize)
        }
    }

    /// The flags let the kernel finish checksums and split segments within the tunnel.
    #[inline(always)]
    fn make_room(self, tunnel: Tunnel, outer: Family) -> Option<()> {
        let network = match outer {
            Family::V4 => BPF_F_ADJ_ROOM_ENCAP_L3_IPV4,
            Family::V6 => BPF_F_ADJ_ROOM_ENCAP_L3_IPV6,
        };
        let transport = match tunnel {
            Tunnel::Ipip => 0,
            Tunnel::Gue => BPF_F_ADJ_ROOM_ENCAP_L4_UDP,
            Tunnel::Gre => BPF_F_ADJ_ROOM_ENCAP_L4_GRE,
        };
        let (room, flags) =
            (tunnel.overhead(outer), network | transport | BPF_F_ADJ_ROOM_FIXED_GSO);
        TcContext::new(self.0).adjust_room(room.into(), BPF_ADJ_ROOM_MAC, flags.into()).ok()
    }

    #[inline(always)]
    fn plain_ipv4(self) -> Option<(u8, [Address; 2])> {
        let [rest, from, to] = self.words(ETHERNET + 8)?;
        Some(((rest >> 8) as u8, [Address([from, 0, 0, 0]), Address([to, 0, 0, 0])]))
    }

    /// Only an echo request needs it, and that is short and of whole words.
    #[inline(always)]
    fn sum(self, start: u32, _: u32) -> u32 {
        const LONGEST: u32 = Family::V6.header_length() as u32 + 4 * ECHO_WORDS as u32;
        let words = (0..LONGEST / 4).map_while(|index| self.words::<1>(start + 4 * index));
        words.fold(Sum::default(), |sum, [word]| sum.with(word)).partial().into()
    }
}
