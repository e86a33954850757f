//! TCP options, for connections on a port that the backend may remember.

use core::ops::ControlFlow::{Break, Continue};

use lb_common::{
    checksum::Sum,
    headers::Headers,
    nat::Offer,
    verifier::{repeat, unknown},
};

use crate::{
    compose::{BODY_WORDS, Body},
    frame::{Frame, checked_once},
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
fn load(frame: Frame, start: u32, length: u32) -> Option<&'static mut Body> {
    let body = maps::body()?;
    body.clear();
    frame.load(start as usize, &mut body.0, length as usize)?;
    Some(body)
}

/// Calls `visit` with the bytes from each option on. The zeros after the last one end them.
#[inline(always)]
fn each(body: &mut Body, mut visit: impl FnMut(&mut [u8; LONGEST])) {
    let bytes: &mut [u8; 4 * BODY_WORDS] = bytemuck::must_cast_mut(&mut body.0);
    let mut next = unknown(0) as usize;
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
#[inline(always)]
pub fn edit(frame: Frame, packet: &Headers, shift: u32) -> u32 {
    let is_syn = packet.tcp.is_syn().into();
    edit_options(frame, packet.transport() + 20, packet.options_length, shift, is_syn)
}

checked_once! {
    fn edit_options(frame, start, length, shift, is_syn) {
        let Some(body) = load(frame, start, length) else { return 0 };
        let before = body.sum();
        each(body, |option| edit_one(option, shift, is_syn != 0));
        frame.store(start as usize, &body.0, length as usize);
        Sum::default().without(before).with(body.sum()).partial().into()
    }
}

#[inline(always)]
fn edit_one(option: &mut [u8; LONGEST], shift: u32, is_syn: bool) {
    match (option[0], usize::from(option[1])) {
        (TIMESTAMP, 10) if is_syn => option[..10].copy_from_slice(&[NOP; 10]),
        (SACK, length) if !is_syn => {
            for edge in (0..8).take_while(|edge| 6 + edge * 4 <= length) {
                let edge = &mut option[2 + edge * 4..][..4];
                let number = u32::from_be_bytes([edge[0], edge[1], edge[2], edge[3]]);
                edge.copy_from_slice(&number.wrapping_sub(shift).to_be_bytes());
            }
        }
        _ => {}
    }
}

/// What a SYN offers.
#[inline(always)]
pub fn read_offer(frame: Frame, packet: &Headers) -> Offer {
    Offer::from_word(read_options(frame, packet.transport() + 20, packet.options_length))
}

checked_once! {
    fn read_options(frame, start, length) {
        let Some(body) = load(frame, start, length) else { return 0 };
        let mut offer = Offer::from_word(unknown(0));
        each(body, |option| match (option[0], option[1]) {
            (MSS, 4) => offer.mss = u16::from_be_bytes([option[2], option[3]]),
            (WINDOW_SCALE, 3) => offer.set_window_scale(option[2]),
            (SACK_PERMITTED, 2) => offer.permit_sack(),
            _ => {}
        });
        offer.to_word()
    }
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
