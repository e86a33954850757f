//! Makes the clients of ended connections fail at once, even those that only wait.
//!
//! A reset counts only with the exact sequence number, which the table does not keep. But a
//! client answers any segment outside its window with an ACK (RFC 9293, 3.10.7.4), and the XDP
//! program, or the backend that has the flow now, answers that with the right reset.

use std::{net::IpAddr, time::Duration};

use etherparse::PacketBuilder;
use lb_common::flow::Flow;
use tokio::{sync::mpsc, time::sleep};

use crate::host::RawSender;

/// 3,200 a second, which stays below the rate at which the XDP program sends resets.
const BURST: usize = 32;
const PAUSE: Duration = Duration::from_millis(10);
/// Clients beyond this find out when they next speak.
const MOST_WAITING: usize = 200_000;

pub struct Severed(mpsc::Sender<Flow>);

impl Severed {
    pub fn new() -> Self {
        let (flows, waiting) = mpsc::channel(MOST_WAITING);
        tokio::spawn(prompt_all(waiting));
        Self(flows)
    }

    pub fn prompt(&self, flows: Vec<Flow>) {
        let _ = flows.into_iter().try_for_each(|flow| self.0.try_send(flow));
    }
}

async fn prompt_all(mut waiting: mpsc::Receiver<Flow>) {
    let mut burst = Vec::new();
    while waiting.recv_many(&mut burst, BURST).await > 0 {
        match RawSender::open() {
            Ok(sender) => burst.iter().for_each(|flow| sender.send(&stray_segment(flow))),
            Err(error) => tracing::warn!("{error:#}"),
        }
        burst.clear();
        sleep(PAUSE).await;
    }
}

fn stray_segment(flow: &Flow) -> Vec<u8> {
    let ip = match (flow.service.to_ip(flow.family), flow.client.to_ip(flow.family)) {
        (IpAddr::V4(from), IpAddr::V4(to)) => PacketBuilder::ipv4(from.octets(), to.octets(), 64),
        _ => PacketBuilder::ipv6(bytemuck::cast(flow.service), bytemuck::cast(flow.client), 64),
    };
    let mut packet = Vec::new();
    let tcp = ip.tcp(flow.ports.service(), flow.ports.client(), fastrand::u32(..), 0).ack(0);
    tcp.write(&mut packet, &[]).expect("an empty segment fits");
    packet
}
