//! Keeps tables of flows from changing while they are copied. Packets take a frozen table for a
//! full one, which prolongs moves and refuses new NAT flows, but breaks no connection.

use std::{
    mem::offset_of,
    sync::mpsc::{self, RecvTimeoutError},
    thread,
    time::Duration,
};

use anyhow::{Result, ensure};
use lb_common::image::{Header, Table};
use lb_core::time::Moment;

use super::{Kernel, mapped::Exclusive};

const LEASE: Duration = Duration::from_secs(Header::FREEZE_SECONDS as u64);

/// Runs `copy` and then `switch` with `tables` frozen in `image`. If the freeze ran out during
/// the copy, as when the controller was stopped, it fails before the switch.
pub fn while_frozen(
    image: &Exclusive,
    tables: &[Table],
    kernel: &Kernel,
    copy: impl FnOnce() -> Result<()>,
    switch: impl FnOnce() -> Result<()>,
) -> Result<()> {
    let freeze_until = |until: Moment| {
        for table in tables {
            image.publish(
                offset_of!(Header, frozen_until) + *table as usize * size_of::<u64>(),
                until.0,
            );
        }
    };
    let renew = |until: Moment| {
        let now = kernel.now()?;
        ensure!(
            now.moment < until,
            "the controller was held up while it copied the flows; try again"
        );
        let until = now.hz.after(now.moment, LEASE);
        freeze_until(until);
        Ok(until)
    };
    let work = || {
        let mut until = renew(Moment::NEVER)?;
        kernel.wait_for_packets();
        let (copying, done) = mpsc::channel::<()>();
        thread::scope(|scope| {
            let renewer = scope.spawn(move || {
                while done.recv_timeout(LEASE / 8) == Err(RecvTimeoutError::Timeout) {
                    until = renew(until)?;
                }
                renew(until)
            });
            let copied = copy();
            drop(copying);
            renewer.join().expect("renewing does not panic").and(copied)
        })?;
        switch()
    };
    // After a switch, the freeze stays for the packets that are still on the old tables.
    work().inspect_err(|_| freeze_until(Moment(0)))
}
