//! Each scheduler, between real clients and servers, in a direct mode and with NAT.
//!
//! `client -- router -- balancer, web-1...`

mod changes;
mod keys;
mod least_conn;
mod pools;
mod shares;

use anyhow::Result;
use xtask::lab::Family;

use crate::connections::rig::{Config, Conversation, Rig, Transport};

/// A module of tests that runs `$test` with a `forward` of each kind.
macro_rules! direct_and_nat {
    ($($test:ident),* $(,)?) => {$(
        mod $test {
            #[test]
            fn gue() -> anyhow::Result<()> {
                super::$test("gue")
            }

            #[test]
            fn full_nat() -> anyhow::Result<()> {
                super::$test("full-nat")
            }
        }
    )*};
}
pub(crate) use direct_and_nat;

fn config(forward: &str, scheduler: &str, weights: &[u16]) -> Config {
    let config = Config::new(weights.len() as u8).set("forward", format!("'{forward}'"));
    let config = config.unset("table_size").set("scheduler", format!("'{scheduler}'"));
    (1..).zip(weights).fold(config, |config, (backend, weight)| config.weigh(backend, *weight))
}

/// Of one family, as `dnat` and a client's address have.
fn open_ipv4(rig: &Rig, transport: Transport, count: usize) -> Result<Vec<Conversation>> {
    let open = |_| Conversation::open(transport, Family::V4, 0);
    rig.lab.client.enter(|| (0..count).map(open).collect())
}

fn backends(conversations: &[Conversation]) -> Vec<u8> {
    conversations.iter().map(Conversation::backend).collect()
}

/// How often each of the first `N` backends occurs.
fn counts<const N: usize>(backends: &[u8]) -> [usize; N] {
    std::array::from_fn(|index| backends.iter().filter(|it| usize::from(**it) == index + 1).count())
}
