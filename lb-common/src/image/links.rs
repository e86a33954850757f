//! What the image holds of the links: which frames are of a configured interface, and which
//! addresses the balancer answers for.

use bytemuck::{Pod, Zeroable};

use super::{Image, List, PerfectHash, Span};
use crate::flow::{Address, Family};

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct LinkDirectory {
    /// Nonzero if any [`Inlet`] has a tag.
    pub has_tags: u64,
    /// The offset of a [`PerfectHash`] of [`Inlet`] entries.
    pub inlets: u64,
    /// For IPv4 and for IPv6: [`Owned`] entries, in order.
    pub owned: [List; 2],
}

/// A VLAN in 16 bits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Pod, Zeroable)]
#[repr(transparent)]
pub struct Tag(pub u16);

impl Tag {
    pub const NONE: Self = Self(0);
    /// The EtherTypes of 802.1Q and 802.1ad.
    pub const CUSTOMER: u16 = 0x8100;
    pub const SERVICE: u16 = 0x88a8;
    const ID: u16 = 0xfff;
    const IS_SERVICE: u16 = 0x1000;

    /// VLAN 0 only carries a priority, and counts as none.
    #[inline(always)]
    pub fn new(protocol: u16, control: u16) -> Self {
        match control & Self::ID {
            0 => Self::NONE,
            id => Self(id | (u16::from(protocol == Self::SERVICE) * Self::IS_SERVICE)),
        }
    }

    /// Of a tag's four bytes in wire order, or of 0.
    #[inline(always)]
    pub fn from_word(word: u32) -> Self {
        Self::new(u16::from_be(word as u16), u32::from_be(word) as u16)
    }

    #[inline(always)]
    pub fn to_word(self) -> u32 {
        let protocol = if self.0 & Self::IS_SERVICE == 0 { Self::CUSTOMER } else { Self::SERVICE };
        (u32::from(protocol) << 16 | u32::from(self.0 & Self::ID)).to_be()
    }
}

/// One way in which a configured interface's frames arrive.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Inlet {
    pub device: u32,
    pub tag: u32,
    /// The configured interface's index.
    pub link: u32,
    pub reserved: u32,
}

impl Inlet {
    #[inline(always)]
    pub fn key(device: u32, tag: Tag) -> (Address, Family, u32) {
        (Address([device, 0, 0, 0]), Family::V4, tag.0.into())
    }
}

/// Addresses that are the balancer's, though the host does not hold them.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Owned {
    pub span: Span,
    /// The interface on which ARP or NDP is answered for them, or 0, and the answer.
    pub link: u32,
    pub mac_head: u32,
    pub mac_tail: u16,
    /// Nonzero if a cluster's members [take turns](crate::tenure) to answer.
    pub is_shared: u16,
    pub reserved: [u16; 10],
}

const _: () = assert!(size_of::<Owned>() == 64);

impl AsRef<Span> for Owned {
    #[inline(always)]
    fn as_ref(&self) -> &Span {
        &self.span
    }
}

impl LinkDirectory {
    /// The configured interface that a frame belongs to.
    #[inline(always)]
    pub fn link(&self, image: &impl Image, device: u32, tag: Tag) -> Option<u32> {
        let (address, family, tag) = Inlet::key(device, tag);
        let inlets: &PerfectHash = image.at(self.inlets)?;
        let inlet: &Inlet = inlets.candidate(image, &address, family, tag)?;
        (inlet.device == device && inlet.tag == tag).then_some(inlet.link)
    }

    #[inline(always)]
    pub fn owned<'a>(
        &self,
        image: &'a impl Image,
        address: &Address,
        family: Family,
    ) -> Option<&'a Owned> {
        let owned = if family == Family::V4 { &self.owned[0] } else { &self.owned[1] };
        Some(owned.find(image, address.numeric(family), 0)?.1)
    }
}
