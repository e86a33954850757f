//! A damaged image is refused, or else gives a state that can be put in force and adopted again.
#![no_main]

use std::{
    mem::offset_of,
    sync::{Arc, LazyLock},
    time::SystemTime,
};

use bytemuck::Zeroable;
use lb_common::{hash::FlowHash, image::Header};
use lb_core::{
    config,
    flows::Sizes,
    image::{Writer, adopt},
    network::Network,
    state::{
        Blueprint, Legacy, Scope,
        facts::{Observed, Verdicts},
    },
    time::{Hz, Moment, Now},
};

const NOW: Now = Now { moment: Moment(1000), hz: Hz(100), wall: SystemTime::UNIX_EPOCH };
const WORDS: usize = 4 << 10;

/// With three of `backends`, in a service of each kind.
fn blueprint(backends: [u8; 3]) -> Arc<Blueprint> {
    let backends = backends.map(|host| format!("10.0.0.{host}"));
    let services = [("ipip", 1), ("full-nat", 2)].map(|(forward, host)| {
        format!(
            "[service.{forward}]\nlisten = ['192.0.2.{host}:80', '192.0.2.{host}:80/udp']\n\
             forward = '{forward}'\nbackends = {backends:?}\ntable_size = 31\n"
        )
    });
    let config = config::parse(&format!("interface = 'lan0'\n{}", services.concat()));
    Arc::new(Blueprint::new(config.unwrap(), None))
}

/// What a controller that starts with `legacy` puts in force. In words, which keeps it aligned.
fn image(legacy: &Legacy, blueprint: &Arc<Blueprint>) -> Vec<u64> {
    // That leaves NAT few ports, whose list would be most of the image.
    let network = &Network { ephemeral_ports: Some(1100..=65535), ..Network::default() };
    let verdicts = &Verdicts::default();
    let balancer = legacy.configure(blueprint, true, NOW).unwrap();
    let facts = Observed { verdicts, network, failures: &[] };
    let balancer = balancer.step(&facts, NOW, Scope::Configuration).step(&facts, NOW, Scope::All);

    let mut words = vec![0; WORDS];
    let (bytes, sizes) = (bytemuck::cast_slice_mut(&mut words), Sizes::of(balancer.config()));
    let mut writer = Writer::format(bytes, FlowHash::zeroed(), sizes, NOW.hz);
    words[offset_of!(Header, root) / 8] = writer.stage(bytes, &balancer).unwrap().root;
    words
}

struct Start {
    /// It has slots that move, and a backend that was removed.
    image: Vec<u64>,
    /// The words that are not zero.
    used: Vec<usize>,
    next: Arc<Blueprint>,
}

static START: LazyLock<Start> = LazyLock::new(|| {
    let first = image(&Legacy::default(), &blueprint([1, 2, 3]));
    let image = image(&adopt(bytemuck::cast_slice(&first)).unwrap(), &blueprint([2, 3, 4]));
    let used = Vec::from_iter((0..WORDS).filter(|&index| image[index] != 0));
    Start { image, used, next: blueprint([3, 4, 5]) }
});

// Each three bytes are a place, and what to put there.
libfuzzer_sys::fuzz_target!(|changes: &[u8]| {
    let mut words = START.image.clone();
    let bytes: &mut [u8] = bytemuck::cast_slice_mut(&mut words);
    for &[low, high, value] in changes.as_chunks().0 {
        let place = usize::from(u16::from_le_bytes([low, high]));
        bytes[8 * START.used[place / 8 % START.used.len()] + place % 8] = value;
    }
    if let Ok(legacy) = adopt(bytes) {
        adopt(bytemuck::cast_slice(&image(&legacy, &START.next))).unwrap();
    }
});
