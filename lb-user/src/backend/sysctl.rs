//! The interface's IPv4 settings that a hidden address depends on. For each of them the kernel
//! uses the larger of the interface's value and that of `all`.

use std::fs;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

pub struct Requirement {
    pub name: &'static str,
    fit: &'static [i32],
    /// What an unfit value is changed to.
    remedy: i32,
}

/// 3 hides addresses of host scope and nothing else. 1 and 2 hide all of other devices, and 8 all.
pub const HIDE_HOST_SCOPE: Requirement =
    Requirement { name: "arp_ignore", fit: &[1, 2, 3, 8], remedy: 3 };
/// For an address that somebody else added with a wider scope.
pub const HIDE_OTHER_DEVICES: Requirement =
    Requirement { name: "arp_ignore", fit: &[1, 2, 8], remedy: 1 };
/// Otherwise an ARP request names the source of the reply that caused it: the service address.
pub const ANNOUNCE_OWN_ADDRESS: Requirement =
    Requirement { name: "arp_announce", fit: &[2], remedy: 2 };
/// The way back to a client need not be the way that its tunnelled packets came.
pub const LOOSE_REVERSE_PATH: Requirement =
    Requirement { name: "rp_filter", fit: &[0, 2], remedy: 2 };

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Change {
    pub before: i32,
    pub after: i32,
}

impl Requirement {
    /// `None` if the interface meets it already.
    pub fn change_for(&self, interface: &str) -> Result<Option<Change>> {
        self.change_from(read("all", self.name)?, read(interface, self.name)?)
    }

    fn change_from(&self, all: i32, own: i32) -> Result<Option<Change>> {
        let Self { name, fit, remedy } = *self;
        if fit.contains(&all.max(own)) {
            return Ok(None);
        }
        ensure!(
            fit.contains(&all.max(remedy)),
            "net.ipv4.conf.all.{name} is {all}, which overrides the {remedy} that the interface \
             needs: run `sysctl net.ipv4.conf.all.{name}={remedy}`"
        );
        Ok(Some(Change { before: own, after: remedy }))
    }
}

impl Change {
    pub fn apply(self, interface: &str, name: &str) -> Result<()> {
        write(interface, name, self.after)
    }

    /// Leaves a value alone that somebody has changed since.
    pub fn undo(self, interface: &str, name: &str) -> Result<()> {
        if read(interface, name)? == self.after {
            write(interface, name, self.before)?;
        }
        Ok(())
    }
}

fn path(interface: &str, name: &str) -> String {
    format!("/proc/sys/net/ipv4/conf/{interface}/{name}")
}

fn read(interface: &str, name: &str) -> Result<i32> {
    let path = path(interface, name);
    let text = fs::read_to_string(&path).with_context(|| format!("cannot read {path}"))?;
    text.trim().parse().with_context(|| format!("{path} holds no number"))
}

fn write(interface: &str, name: &str, value: i32) -> Result<()> {
    let path = path(interface, name);
    fs::write(&path, value.to_string()).with_context(|| {
        format!("cannot write {value} to {path} (in a container, set it from outside)")
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn new_value(requirement: &Requirement, all: i32, own: i32) -> Option<i32> {
        requirement.change_from(all, own).unwrap().map(|change| change.after)
    }

    #[test]
    fn only_an_unfit_value_in_effect_is_changed() {
        assert_eq!(new_value(&HIDE_HOST_SCOPE, 0, 0), Some(3));
        assert_eq!(new_value(&HIDE_HOST_SCOPE, 1, 0), None);
        assert_eq!(new_value(&HIDE_HOST_SCOPE, 1, 5), Some(3));
        assert_eq!(new_value(&HIDE_OTHER_DEVICES, 0, 3), Some(1));
        assert_eq!(new_value(&LOOSE_REVERSE_PATH, 0, 0), None);
        assert_eq!(new_value(&LOOSE_REVERSE_PATH, 1, 0), Some(2));
        assert_eq!(new_value(&LOOSE_REVERSE_PATH, 2, 1), None);
    }

    #[test]
    fn a_value_of_all_that_cannot_be_overridden_is_refused() {
        let error = HIDE_OTHER_DEVICES.change_from(3, 0).err().unwrap().to_string();
        assert!(error.contains("sysctl net.ipv4.conf.all.arp_ignore=1"), "{error}");
    }
}
