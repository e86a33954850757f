//! The virtual machine's virtio-net cards. They come in pairs that reach only each other.

use std::{fs, process::Command};

use anyhow::{Context, Result};

use super::Node;
use crate::host;

/// Each test has its own, since a card returns late from a namespace, and changed.
#[derive(Clone, Copy)]
pub enum Cable {
    Plain,
    Jumbo,
}

impl Cable {
    pub const ALL: [Self; 2] = [Self::Plain, Self::Jumbo];

    /// The addresses of the cards at its two ends.
    pub fn macs(self) -> [String; 2] {
        [0, 1].map(|end| format!("02:ca:b1:e0:{:02x}:{end:02x}", self as u8))
    }
}

impl Node {
    /// Takes one end of a [`Cable`] from the virtual machine, and brings it up as `device`.
    pub fn take_card(&self, mac: &str, device: &str) -> Result<()> {
        let has_mac = |card: &fs::DirEntry| {
            fs::read_to_string(card.path().join("address")).is_ok_and(|own| own.trim() == mac)
        };
        let card = fs::read_dir("/sys/class/net")?.flatten().find(has_mac);
        let card = card.with_context(|| format!("no card has {mac}: use `cargo xtask vm`"))?;
        let mut ip = Command::new("ip");
        ip.args(["link", "set"]).arg(card.file_name());
        host::run(ip.args(["netns", &self.namespaces.network_path(), "name", device, "up"]))
    }
}
