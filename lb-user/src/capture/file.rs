//! The pcapng file: frames as they came are on the interface `before`, and as they left on `after`.

use std::{
    io::Write,
    time::{Duration, SystemTime, UNIX_EPOCH},
};

use anyhow::Result;
use lb_common::capture::{SNAP_LENGTH, Sighting};
use nix::time::ClockId;
use pcap_file::{
    DataLink,
    pcapng::{
        PcapNgWriter,
        blocks::{
            enhanced_packet::{EnhancedPacketBlock, EnhancedPacketOption},
            interface_description::{InterfaceDescriptionBlock, InterfaceDescriptionOption},
            opt_common::CommonOption,
        },
    },
};

/// Each with its direction, as `epb_flags` has it.
const SIDES: [(&str, u32); 2] = [("before", 1), ("after", 2)];

pub struct CaptureFile<W: Write> {
    /// In memory, so that `out` gets whole blocks.
    blocks: PcapNgWriter<Vec<u8>>,
    out: W,
    /// When the monotonic clock read zero.
    boot: Duration,
}

impl<W: Write> CaptureFile<W> {
    pub fn new(out: W) -> Result<Self> {
        let mut blocks = PcapNgWriter::new(Vec::new())?;
        for (name, _) in SIDES {
            let mut interface =
                InterfaceDescriptionBlock::new(DataLink::ETHERNET, SNAP_LENGTH as u32);
            interface.options.push(InterfaceDescriptionOption::IfName(name.into()));
            blocks.write_pcapng_block(interface)?;
        }
        let uptime = Duration::from(ClockId::CLOCK_MONOTONIC.now()?);
        let boot = SystemTime::now().duration_since(UNIX_EPOCH)?.saturating_sub(uptime);
        Ok(Self { blocks, out, boot })
    }

    pub fn add(&mut self, sighting: &Sighting, frames: [&[u8]; 2], comment: &str) -> Result<()> {
        for (side, frame) in frames.into_iter().enumerate().filter(|(_, frame)| !frame.is_empty()) {
            self.blocks.write_pcapng_block(EnhancedPacketBlock {
                interface_id: side as u32,
                timestamp: self.boot + Duration::from_nanos(sighting.time),
                original_len: sighting.lengths[side],
                data: frame.into(),
                options: vec![
                    EnhancedPacketOption::Flags(SIDES[side].1),
                    EnhancedPacketOption::Common(CommonOption::Comment(comment.into())),
                ],
            })?;
        }
        Ok(())
    }

    pub fn flush(&mut self) -> std::io::Result<()> {
        self.out.write_all(self.blocks.get_ref())?;
        self.blocks.get_mut().clear();
        self.out.flush()
    }
}
