//! TCP options, for connections on a port that the backend may remember.

use core::ops::ControlFlow::{Break, Continue};

use lb_common::{checksum::Sum, nat::Offer, repeat::repeat};

use super::packet::Parsed;
use crate::{
    compose::{BODY_WORDS, Body},
    frame::Frame,
    maps,
};

const END: u8 = 0;
const NOP: u8 = 1;
const MSS: u8 = 2;
const WINDOW_SCALE: u8 = 3;
const SACK_PERMITTED: u8 = 4;
const SACK: u8 = 5;
const TIMESTAMP: u8 = 8;
const LONGEST: usize = 40;

#[inline(always)]
fn load(frame: Frame, packet: &Parsed) -> Option<&'static mut Body> {
    let body = maps::body()?;
    body.clear();
    frame.load(packet.transport() + 20, &mut body.0, packet.options_length as usize)?;
    Some(body)
}

/// Calls `visit` with the bytes from each option on. The zeros after the last one end them.
#[inline(always)]
fn each(body: &mut Body, mut visit: impl FnMut(&mut [u8; LONGEST])) {
    let bytes: &mut [u8; 4 * BODY_WORDS] = bytemuck::must_cast_mut(&mut body.0);
    let mut next = 0;
    repeat(LONGEST as u32, |_| {
        let at = next % 64;
        let Some(option) = bytes[at..].first_chunk_mut() else { return Break(()) };
        let length = usize::from(option[1]);
        match option[0] {
            NOP => next = at + 1,
            kind if kind == END || length < 2 || at + length > LONGEST => return Break(()),
            _ => {
                visit(option);
                next = at + length;
            }
        }
        Continue(())
    });
}

/// Takes the timestamp out of a SYN, since the backend would compare it with another client's,
/// and shifts SACK blocks back. Returns what that adds to the checksum's sum.
#[inline(never)]
pub fn edit(frame: Frame, packet: &Parsed, shift: u32) -> u32 {
    let Some(body) = load(frame, packet) else { return 0 };
    let (before, is_syn) = (body.sum(), packet.tcp.is_syn());
    each(body, |option| match (option[0], usize::from(option[1])) {
        (TIMESTAMP, 10) if is_syn => option[..10].copy_from_slice(&[NOP; 10]),
        (SACK, length) if !is_syn => {
            for edge in (0..8).take_while(|edge| 6 + edge * 4 <= length) {
                let edge = &mut option[2 + edge * 4..][..4];
                let number = u32::from_be_bytes([edge[0], edge[1], edge[2], edge[3]]);
                edge.copy_from_slice(&number.wrapping_sub(shift).to_be_bytes());
            }
        }
        _ => {}
    });
    frame.store(packet.transport() + 20, &body.0, packet.options_length as usize);
    Sum::default().without(before).with(body.sum()).partial().into()
}

/// Notes in `offer` what a SYN offers.
#[inline(never)]
pub fn read_offer(frame: Frame, packet: &Parsed, offer: &mut Offer) {
    let Some(body) = load(frame, packet) else { return };
    each(body, |option| match (option[0], option[1]) {
        (MSS, 4) => offer.mss = u16::from_be_bytes([option[2], option[3]]),
        (WINDOW_SCALE, 3) => offer.set_window_scale(option[2]),
        (SACK_PERMITTED, 2) => offer.permit_sack(),
        _ => {}
    });
}

/// The options of a SYN that offers the same.
#[inline(always)]
pub fn write_offer(offer: Offer) -> [u32; 3] {
    let [high, low] = offer.mss.to_be_bytes();
    let options = [
        if offer.mss == 0 { [NOP; 4] } else { [MSS, 4, high, low] },
        offer.window_scale().map_or([NOP; 4], |scale| [NOP, WINDOW_SCALE, 3, scale]),
        if offer.permits_sack() { [NOP, NOP, SACK_PERMITTED, 2] } else { [NOP; 4] },
    ];
    options.map(u32::from_le_bytes)
}
