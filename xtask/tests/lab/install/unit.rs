//! A systemd unit's commands, for a node that runs no systemd.

use anyhow::{Context, Result};
use xtask::lab::Node;

pub struct Unit(String);

impl Unit {
    pub fn read(node: &Node, path: &str) -> Result<Self> {
        Ok(Self(String::from_utf8(node.read(path)?)?))
    }

    fn value(&self, key: &str) -> Result<&str> {
        let mut values =
            self.0.lines().filter_map(|line| line.strip_prefix(key)?.strip_prefix('='));
        values.next().with_context(|| format!("the unit has no {key}"))
    }

    /// With the unit's capabilities and no others.
    pub fn command(&self, key: &str) -> Result<String> {
        let kept = self.value("CapabilityBoundingSet")?.replace("CAP_", ",+").replace(' ', "");
        let kept = kept.to_lowercase();
        Ok(format!("setpriv --no-new-privs --bounding-set=-all{kept} {}", self.value(key)?))
    }
}
