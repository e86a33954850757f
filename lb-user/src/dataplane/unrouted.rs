//! The slow path: translated replies for which the XDP program has no next hop. The kernel
//! routes them, and in doing so resolves the next hop for those that follow.

use anyhow::{Context, Result};
use aya::{Ebpf, maps::RingBuf};
use tokio::io::{Interest, unix::AsyncFd};

use crate::{host::RawSender, task::Task};

pub struct Unrouted {
    _reader: Task,
}

impl Unrouted {
    pub fn follow(object: &mut Ebpf) -> Result<Self> {
        let ring = RingBuf::try_from(object.take_map("unrouted").context("no slow path")?)?;
        #[allow(unsafe_code, reason = "tokio cannot know that the descriptor stays open")]
        // SAFETY: the ring owns its descriptor, and never replaces it.
        let mut ring = unsafe { AsyncFd::register_with_interest(ring, Interest::READABLE) }
            .map_err(std::io::Error::from)?;
        let sender = RawSender::open()?;
        let reader = async move {
            while let Ok(mut ready) = ring.readable_mut().await {
                let sent = ready.get_inner_mut().next().map(|packet| sender.send(&packet));
                if sent.is_none() {
                    ready.clear_ready();
                }
                // Health checks share this thread.
                tokio::task::coop::consume_budget().await;
            }
        };
        Ok(Self { _reader: Task::spawn(reader) })
    }
}
