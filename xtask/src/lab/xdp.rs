//! Feeding frames straight to the XDP program on an interface, with `BPF_PROG_TEST_RUN`.

use anyhow::{Context, Result, bail};
use aya::programs::{TestRun, TestRunOptions, Xdp, loaded_programs};
use aya_obj::programs::XdpAttachType;

use super::{Node, Packet};

#[derive(Debug, PartialEq)]
pub enum Outcome {
    Dropped,
    Passed(Vec<u8>),
    Sent(Vec<u8>),
}

/// The program that was attached when this was made. A reload may attach another.
pub struct AttachedProgram(pub Xdp);

impl Node {
    pub fn attached_program(&self, device: &str) -> Result<AttachedProgram> {
        let link: serde_json::Value =
            serde_json::from_str(&self.run(&format!("ip -json link show {device}"))?)?;
        let id =
            link[0]["xdp"]["prog"]["id"].as_u64().with_context(|| format!("no XDP on {device}"))?;
        let info = loaded_programs().flatten().find(|info| u64::from(info.id()) == id);
        let info = info.context("the program has gone")?;
        Ok(AttachedProgram(Xdp::from_program_info(
            info,
            "attached".into(),
            XdpAttachType::Interface,
        )?))
    }
}

impl AttachedProgram {
    pub fn image_pages(&self) -> Result<u32> {
        let maps = self.0.info()?.map_ids()?.unwrap_or_default();
        let mut maps = maps.into_iter().flat_map(aya::maps::MapInfo::from_id);
        Ok(maps.find(|map| map.name() == b"image").context("it has no image")?.max_entries())
    }

    /// What a NAT service makes of `packet`, which it must not drop.
    pub fn translate(&self, packet: &Packet) -> Result<Packet> {
        match self.run(&packet.frame())? {
            Outcome::Sent(frame) => Packet::decode(&frame),
            other => bail!("{packet:?} was not sent but {other:02x?}"),
        }
    }

    pub fn run(&self, frame: &[u8]) -> Result<Outcome> {
        self.run_from(0, frame)
    }

    /// As if it came in by the device with this index, which must be of this thread's node.
    pub fn run_from(&self, device: u32, frame: &[u8]) -> Result<Outcome> {
        const MOST_GROWTH: usize = 256;
        let mut out = vec![0; frame.len() + MOST_GROWTH];
        // A `struct xdp_md`.
        let context = [0, frame.len() as u32, 0, device, 0, 0];
        let options = TestRunOptions {
            ctx_in: Some(bytemuck::bytes_of(&context)),
            data_in: Some(frame),
            data_out: Some(&mut out),
            ..TestRunOptions::new()
        };
        let result = self.0.test_run(options)?;
        out.truncate(result.data_size_out as usize);
        Ok(match result.return_value {
            1 => Outcome::Dropped,
            2 => Outcome::Passed(out),
            3 => Outcome::Sent(out),
            action => bail!("the program returned the action {action}"),
        })
    }
}
