//! The largest values that a configuration may hold.

use std::{ops::RangeInclusive, time::Duration};

pub const SERVICES: usize = 4_096;
/// In all services together.
pub const LISTENS: usize = 16_384;
pub const BACKENDS_PER_SERVICE: usize = 4_096;
/// In all services together.
pub const BACKENDS: usize = 65_535;
pub const CHECKS_PER_SERVICE: usize = 16;
pub const WEIGHT: u16 = u16::MAX;
pub const TABLE_SIZE: u32 = 1_048_573;
/// In all services together.
pub const SLOTS: usize = 300_000_000;
pub const MAX_FLOWS: RangeInclusive<u32> = 8..=100_000_000;
/// The longest UDP payload has this byte.
pub const KEY_OFFSET: u16 = 65_526;
pub const RISE_AND_FALL: u32 = 1_000;

/// In the main file and all included files together.
pub const CONFIG_BYTES: usize = 16 << 20;
pub const SEED_BYTES: usize = 64 << 10;
pub const PASSWORD_BYTES: usize = 4_096;
pub const SYNC_KEY_BYTES: RangeInclusive<usize> = 16..=4_096;
pub const SYNC_PEERS: usize = 256;
pub const CA_BYTES: usize = 4 << 20;
/// For all the arguments of a command together.
pub const COMMAND_BYTES: usize = 64 << 10;
pub const NAME_BYTES: usize = 128;
/// For each of a check's `path`, `host`, `contains`, `load_header` and `service`.
pub const HTTP_TEXT_BYTES: usize = 4_096;

const DAY: u64 = 24 * 60 * 60;
/// For `sticky` and `slow_start` too.
pub const IDLE_TIMEOUT: Duration = Duration::from_secs(7 * DAY);
/// For `drain_timeout` and `down_grace`.
pub const GRACE: Duration = Duration::from_secs(365 * DAY);
/// For a check's `interval` and `timeout`.
pub const CHECK_TIME: RangeInclusive<Duration> =
    Duration::from_millis(1)..=Duration::from_secs(DAY);
