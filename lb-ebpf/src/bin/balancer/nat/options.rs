//! The TCP options of a connection on a reused port. Its SYN loses the timestamp, which the
//! backend would compare with another client's, and its SACK blocks are shifted back.

use core::ops::ControlFlow::{Break, Continue};

use lb_common::{checksum::Sum, repeat::repeat};

use super::packet::Parsed;
use crate::{compose::BODY_WORDS, frame::Frame, maps};

const END: u8 = 0;
const NOP: u8 = 1;
const SACK: u8 = 5;
const TIMESTAMP: u8 = 8;
const LONGEST: u32 = 40;

/// Returns what the change adds to the checksum's sum.
#[inline(never)]
pub fn edit(frame: Frame, packet: &Parsed, shift: u32) -> u32 {
    let Some(body) = maps::body() else { return 0 };
    let (start, length) = (packet.transport() + 20, packet.options_length as usize);
    body.clear();
    frame.load(start, &mut body.0, length);
    let before = body.sum();

    let is_syn = packet.tcp.is_syn();
    let bytes: &mut [u8; 4 * BODY_WORDS] = bytemuck::must_cast_mut(&mut body.0);
    let mut next = 0;
    // The zeros after the options end them.
    repeat(LONGEST, |_| {
        let at = next % 64;
        let length = usize::from(bytes[at + 1]);
        match bytes[at] {
            NOP => {
                next = at + 1;
                return Continue(());
            }
            END => return Break(()),
            _ if length < 2 || at + length > LONGEST as usize => return Break(()),
            TIMESTAMP if is_syn && length == 10 => bytes[at..at + 10].copy_from_slice(&[NOP; 10]),
            SACK if !is_syn => {
                for edge in (0..8).take_while(|edge| 6 + edge * 4 <= length) {
                    let edge = &mut bytes[at + 2 + edge * 4..][..4];
                    let number = u32::from_be_bytes([edge[0], edge[1], edge[2], edge[3]]);
                    edge.copy_from_slice(&number.wrapping_sub(shift).to_be_bytes());
                }
            }
            _ => {}
        }
        next = at + length;
        Continue(())
    });

    frame.store(start, &body.0, length);
    Sum::default().without(before).with(body.sum()).partial().into()
}
