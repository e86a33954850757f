//! Brings the host to a wanted set of addresses. Adding, removing and undoing a failed attempt
//! are all this one operation. Each change is recorded before it is made, so that `--remove`
//! also cleans up after a run that was killed.

use anyhow::{Result, ensure};
use rtnetlink::Handle;

use super::{
    addresses::{self, HostAddresses},
    dead_ends,
    interface::Interface,
    programs::{Programs, identity},
    record::{DeviceChanges, Held, RecordFile},
    sysctl::{self, Change, Requirement},
};
use crate::host::netlink::tc::{Filters, Hook, Qdisc};

const PRIORITY: u16 = 20;

pub async fn converge(
    netlink: &Handle,
    record: &mut RecordFile,
    interface: &Interface,
    wanted: &Held,
) -> Result<()> {
    let name = interface.name.as_str();
    let host = HostAddresses::read(netlink).await?;
    let requirements = requirements(wanted, &host);
    let entry = record.interface(name);
    if entry.device.index != interface.index {
        entry.device = DeviceChanges { index: interface.index, ..DeviceChanges::default() };
    }
    entry.held = wanted.clone();

    // The settings hide the addresses, so they come first and go last.
    if let Some(index) = interface.index {
        ensure_not_own(wanted, &host, name, index)?;
        meet(&requirements, record, name)?;
        add_addresses(netlink, record, wanted, &host).await?;
        set_filters(&Filters { name, index }, record, wanted)?;
    }
    for address in record.unheld(&record.dead_ends) {
        dead_ends::remove(address)?;
        record.dead_ends.remove(&address);
    }
    for address in record.unheld(&record.added_addresses) {
        host.remove(netlink, address).await?;
        record.added_addresses.remove(&address);
    }
    restore_all_but(&requirements, record, name)?;

    if wanted.is_empty() {
        record.interfaces.remove(name);
    }
    record.save()
}

fn ensure_not_own(wanted: &Held, host: &HostAddresses, name: &str, index: u32) -> Result<()> {
    for &address in wanted.keys() {
        ensure!(
            !host.is_on(index, address),
            "{address} is an address of {name} itself, where it cannot be hidden: give --address \
             the service's address, or take this one off {name}"
        );
    }
    Ok(())
}

/// IPv6 needs none: a device answers NDP only for its own addresses.
fn requirements(wanted: &Held, host: &HostAddresses) -> Vec<Requirement> {
    let ipv4 = || wanted.iter().filter(|(address, _)| address.is_ipv4());
    if ipv4().next().is_none() {
        return Vec::new();
    }
    let has_wide_scope = ipv4().any(|(&address, _)| host.is_beyond_host_scope(address));
    let hide = if has_wide_scope { sysctl::HIDE_OTHER_DEVICES } else { sysctl::HIDE_HOST_SCOPE };
    let mut requirements = vec![hide, sysctl::ANNOUNCE_OWN_ADDRESS];
    if ipv4().any(|(_, sources)| !sources.is_empty()) {
        requirements.push(sysctl::LOOSE_REVERSE_PATH);
    }
    requirements
}

fn meet(requirements: &[Requirement], record: &mut RecordFile, interface: &str) -> Result<()> {
    for requirement in requirements {
        let Some(change) = requirement.change_for(interface)? else { continue };
        let changes = &mut record.interface(interface).device.sysctls;
        let earlier = changes.get(requirement.name).filter(|it| it.after == change.before);
        let before = earlier.unwrap_or(&change).before;
        changes.insert(requirement.name.into(), Change { before, ..change });
        record.save()?;
        change.apply(interface, requirement.name)?;
    }
    Ok(())
}

fn restore_all_but(needed: &[Requirement], record: &mut RecordFile, interface: &str) -> Result<()> {
    let changes = &mut record.interface(interface).device.sysctls;
    for (name, change) in changes.clone() {
        if !needed.iter().any(|requirement| requirement.name == name) {
            change.undo(interface, &name)?;
            changes.remove(&name);
        }
    }
    Ok(())
}

async fn add_addresses(
    netlink: &Handle,
    record: &mut RecordFile,
    wanted: &Held,
    host: &HostAddresses,
) -> Result<()> {
    let missing: Vec<_> = wanted.keys().copied().filter(|&it| !host.contains(it)).collect();
    record.added_addresses.extend(&missing);
    record.dead_ends.extend(wanted.keys());
    record.save()?;
    for address in missing {
        addresses::add(netlink, address).await?;
    }
    wanted.keys().try_for_each(|&address| dead_ends::add(address))
}

fn set_filters(filters: &Filters, record: &mut RecordFile, wanted: &Held) -> Result<()> {
    let name = filters.name;
    let Some(mut programs) = Programs::load(wanted)? else {
        return remove_filters(filters, &mut record.interface(name).device);
    };
    let qdisc = filters.qdisc()?;
    let device = &mut record.interface(name).device;
    let mut places = Vec::new();
    for &hook in qdisc.unwrap_or(Qdisc::Clsact).hooks() {
        let survey = filters.survey(identity(hook))?;
        let replaces = survey.own == Some(PRIORITY);
        // Turnout's may be another instance's, whose tunnels we do not know.
        ensure!(
            !survey.taken.contains(&PRIORITY) || (replaces && device.added_filters),
            "{name} already has an {hook} filter at priority {priority} that this instance did \
             not add. See `tc filter show dev {name} {hook}`, and move or delete it",
            hook = hook.name(),
            priority = PRIORITY
        );
        places.push((hook, replaces));
    }
    device.added_qdisc |= qdisc.is_none();
    device.added_filters = true;
    record.save()?;
    if qdisc.is_none() {
        filters.add_qdisc()?;
    }
    places.into_iter().try_for_each(|(hook, replaces)| {
        filters.attach(programs.at(hook)?, identity(hook), PRIORITY, replaces)
    })
}

fn remove_filters(filters: &Filters, device: &mut DeviceChanges) -> Result<()> {
    for hook in Hook::BOTH {
        if device.added_filters {
            filters.detach(identity(hook))?;
        }
    }
    if device.added_qdisc {
        filters.remove_qdisc_if_unused()?;
    }
    (device.added_filters, device.added_qdisc) = (false, false);
    Ok(())
}
