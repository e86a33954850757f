//! Decides which packets are a check's. `TC_ACT_UNSPEC` leaves the verdict to other filters.

use aya_ebpf::{
    bindings::{BPF_F_INGRESS, TC_ACT_SHOT, TC_ACT_UNSPEC},
    macros::classifier,
    programs::TcContext,
};
use lb_common::{
    flow::flags::{RST, SYN},
    probe::Way,
    tunnel::Tunnel,
};
use lb_ebpf::skb;

use crate::{
    maps::Booking,
    outgoing::forward,
    packet::Packet,
    readdress::{Towards, readdress, rewrite_error},
};

#[classifier]
pub fn turnout_check(ctx: TcContext) -> i32 {
    send(&ctx).unwrap_or(TC_ACT_UNSPEC)
}

#[classifier]
pub fn turnout_reply(ctx: TcContext) -> i32 {
    receive(&ctx).unwrap_or(TC_ACT_UNSPEC)
}

#[inline(always)]
fn send(ctx: &TcContext) -> Option<i32> {
    let packet = Packet::outermost(ctx).filter(|_| !skb::belongs_to_a_vlan(ctx))?;
    let (carrier, number) = packet.carrier(false)?;
    let booking = Booking::find(carrier, number).filter(|it| is_its_own(ctx, &packet, it))?;
    let way = booking.way;
    way.own.host = packet.flow.client;
    if packet.tcp_flags(ctx).is_none_or(|flags| flags & SYN != 0) {
        way.is_unanswered = 1;
    }
    // Like a client's flows, tries spread over a tunnel's sources and ports.
    let hash = u64::from(number).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    let sent = readdress(ctx, &packet, &way.service, Towards::Backend)
        .and_then(|()| forward(ctx, way, hash));
    Some(sent.map_or(TC_ACT_SHOT, |()| by_its_interface(ctx, way, 0)))
}

/// Whether the packet is one that the ticket was issued for.
#[inline(always)]
fn is_its_own(ctx: &TcContext, packet: &Packet, booking: &Booking) -> bool {
    let Way { own, service, .. } = &*booking.way;
    if booking.ticket.is_for(skb::socket_cookie(ctx)) {
        // It may pass a second filter, after it was rewritten.
        return packet.flow.family == own.family()
            && packet.flow.service.is(&own.backend, own.family());
    }
    if packet.tcp_flags(ctx).is_some_and(|flags| flags & RST != 0) {
        // The kernel's answer to a reply that came after the socket was closed.
        return packet.goes_out_between(own);
    }
    if (packet.goes_out_between(own) || packet.goes_out_between(service))
        && !Tunnel::may_be(packet.protocol, packet.flow.ports)
    {
        // Another socket has the number now, and its replies must stay as they are.
        booking.cancel();
    }
    false
}

#[inline(always)]
fn receive(ctx: &TcContext) -> Option<i32> {
    if !skb::is_for_this_host(ctx) || skb::belongs_to_a_vlan(ctx) {
        return None;
    }
    let packet = Packet::outermost(ctx)?;
    let (way, rewritten) = if let Some((carrier, number)) = packet.carrier(true) {
        let way = Booking::find(carrier, number)?.way;
        packet.comes_back_between(&way.service).then_some(())?;
        let rewritten = readdress(ctx, &packet, &way.own, Towards::Host);
        (way, rewritten)
    } else {
        let quote = packet.refused(ctx)?;
        let (carrier, number) = quote.carrier(false)?;
        let way = Booking::find(carrier, number)?.way;
        quote.goes_out_between(&way.service).then_some(())?;
        let rewritten = rewrite_error(ctx, &packet, &quote, &way.own);
        (way, rewritten)
    };
    way.is_unanswered = 0;
    // The kernel compares it with the MAC address of the interface that it is handed to.
    let exit = way.record.exit;
    let own_mac = exit.macs_head >> 48 | u64::from(exit.macs_tail) << 16;
    let [mac @ .., _, _] = own_mac.to_le_bytes();
    let addressed = rewritten.and_then(|()| ctx.store(0, &mac, 0).ok());
    Some(addressed.map_or(TC_ACT_SHOT, |()| by_its_interface(ctx, way, BPF_F_INGRESS)))
}

/// The kernel may route a ping otherwise, and a reply may come back by any interface.
#[inline(always)]
fn by_its_interface(ctx: &TcContext, way: &Way, flags: u32) -> i32 {
    if skb::interface(ctx) == way.interface {
        TC_ACT_UNSPEC
    } else {
        skb::redirect(way.interface, flags)
    }
}
