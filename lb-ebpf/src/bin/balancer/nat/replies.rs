//! Where a client's datagrams go to several backends, an ICMP error about a reply does not show
//! whose that was. So the last large reply leaves a note, in the table of fragments.

use lb_common::{
    flow::{Flow, UDP},
    fragments::{Datagram, First},
    headers::Headers,
    image::{Image, Number},
};

use crate::maps;

/// Every path takes this much, also after a change of family.
const ALWAYS_FITS: u32 = 500;

#[inline(never)]
pub fn remember(
    image: &impl Image,
    outside: &Flow,
    reply: &Headers,
    backend: Number,
) -> Option<()> {
    let note = note(image, outside).filter(|_| reply.length > ALWAYS_FITS)?;
    let first = First { protocol: UDP, ports: outside.ports, backend };
    note.remember(maps::fragment_cell(note.cell)?, first, maps::now());
    Some(())
}

#[inline(never)]
pub fn last_sender(image: &impl Image, outside: &Flow) -> Number {
    let recall = |note: Datagram| {
        note.recall(maps::fragment_cell(note.cell)?, image.header()?.hz, maps::now())
    };
    note(image, outside).and_then(recall).map_or(Number::NONE, |first| first.backend)
}

#[inline(always)]
fn note(image: &impl Image, outside: &Flow) -> Option<Datagram> {
    // A datagram has a protocol number in place of the last argument.
    let (place, tag) = image.header()?.flow_hash.of(outside, u32::MAX);
    Some(Datagram { cell: place % lb_common::fragments::CELLS, tag })
}
