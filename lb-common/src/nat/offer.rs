//! What it takes to send a client's SYN again, from another port.

use bytemuck::{Pod, Zeroable};

#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Offer {
    /// 0 if there was none.
    pub mss: u16,
    options: u8,
    /// How many more times it may be sent. With none left, the client must try again itself.
    pub tries_left: u8,
}

impl Offer {
    const SCALE: u8 = 0x0f;
    const HAS_SCALE: u8 = 0x10;
    const SACK: u8 = 0x20;

    #[inline(always)]
    #[must_use]
    pub fn with_tries(self, tries_left: u8) -> Self {
        Self { tries_left, ..self }
    }

    /// RFC 7323, 2.3: a scale above 14 counts as 14.
    #[inline(always)]
    pub fn set_window_scale(&mut self, scale: u8) {
        self.options = self.options & Self::SACK | Self::HAS_SCALE | scale.min(14);
    }

    #[inline(always)]
    pub fn window_scale(self) -> Option<u8> {
        (self.options & Self::HAS_SCALE != 0).then_some(self.options & Self::SCALE)
    }

    #[inline(always)]
    pub fn permit_sack(&mut self) {
        self.options |= Self::SACK;
    }

    #[inline(always)]
    pub fn permits_sack(self) -> bool {
        self.options & Self::SACK != 0
    }

    #[inline(always)]
    pub fn to_word(self) -> u32 {
        bytemuck::must_cast(self)
    }

    #[inline(always)]
    pub fn from_word(word: u32) -> Self {
        bytemuck::must_cast(word)
    }
}
