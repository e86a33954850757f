//! From a packet's number to its ticket, and from there to its way.
#![allow(unsafe_code, reason = "the controller writes these maps too")]

use aya_ebpf::{
    bindings::{BPF_F_MMAPABLE, BPF_F_NO_PREALLOC},
    btf_maps::{Array, HashMap},
    macros::btf_map,
};
use lb_common::{
    probe::{self, Carrier, MAX_WAYS, Ticket, Way},
    shared::Shared,
};

#[btf_map(name = "tickets")]
static TICKETS: Array<u64, { probe::TICKETS }, { BPF_F_MMAPABLE as usize }> = Array::new();
#[btf_map(name = "ways")]
static WAYS: HashMap<u32, [u64; size_of::<Way>() / 8], MAX_WAYS, { BPF_F_NO_PREALLOC as usize }> =
    HashMap::new();

pub struct Booking {
    place: &'static Shared,
    pub ticket: Ticket,
    pub way: &'static mut Way,
}

impl Booking {
    #[inline(always)]
    pub fn find(carrier: Carrier, number: u16) -> Option<Self> {
        // SAFETY: `Shared` is a word that anyone may change at any time.
        let place = unsafe { &*TICKETS.get_ptr(carrier.place(number))?.cast::<Shared>() };
        let ticket = Some(Ticket(place.load())).filter(|ticket| ticket.way() != 0)?;
        // SAFETY: the sizes agree and any bits are valid. The controller replaces a way as a
        // whole, and the old one lasts until this program has ended.
        let way = unsafe { &mut *WAYS.get_ptr_mut(ticket.way())?.cast::<Way>() };
        Some(Self { place, ticket, way })
    }

    /// Unless the controller has just issued another ticket.
    #[inline(always)]
    pub fn cancel(&self) {
        self.place.replace(self.ticket.0, Ticket::NONE.0);
    }
}
