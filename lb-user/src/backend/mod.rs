//! `turnout backend`: prepares a server for the packets that a balancer forwards to it.

mod addresses;
mod args;
mod converge;
mod dead_ends;
mod interface;
mod programs;
mod record;
mod sysctl;
mod warnings;

use std::{
    io::{Write, stdout},
    path::Path,
};

use anyhow::{Context, Result};
use rtnetlink::Handle;

pub use self::args::Args;
use self::{
    converge::converge,
    interface::Interface,
    record::{Held, RecordFile},
};
use crate::host::{netlink::tc::Filters, requirements};

pub async fn run(args: Args, run_dir: &Path) -> Result<()> {
    requirements::root()?;
    let (connection, netlink, _) = rtnetlink::new_connection().context("cannot open netlink")?;
    tokio::spawn(connection);
    if args.remove {
        remove(&args, &netlink, run_dir).await
    } else {
        add(&args, &netlink, run_dir).await
    }
}

async fn add(args: &Args, netlink: &Handle, run_dir: &Path) -> Result<()> {
    let interface = Interface::require(netlink, &args.interface).await?;
    interface.ensure_ethernet()?;
    let mut record = RecordFile::open(run_dir)?;
    let before = record.held(&interface.name);
    let mut wanted = before.clone();
    wanted
        .extend(args.address.iter().map(|&address| (address, args.from.iter().copied().collect())));

    if let Err(error) = converge(netlink, &mut record, &interface, &wanted).await {
        return match converge(netlink, &mut record, &interface, &before).await {
            Ok(()) => Err(error),
            Err(second) => Err(error.context(format!("could not undo the attempt ({second:#})"))),
        };
    }
    report(&interface.name, &wanted)?;
    if let Some(index) = interface.index {
        warnings::warn(&Filters { name: &interface.name, index }, &wanted)?;
    }
    Ok(())
}

async fn remove(args: &Args, netlink: &Handle, run_dir: &Path) -> Result<()> {
    let mut record = RecordFile::open(run_dir)?;
    let interface = if record.interfaces.contains_key(&args.interface) {
        // Its addresses are still on lo if the interface has gone.
        let found = Interface::find(netlink, &args.interface).await?;
        found.unwrap_or_else(|| Interface::gone(&args.interface))
    } else {
        Interface::require(netlink, &args.interface).await?
    };
    let mut wanted = record.held(&interface.name);
    wanted.retain(|address, _| !args.address.is_empty() && !args.address.contains(address));
    converge(netlink, &mut record, &interface, &wanted).await?;
    report(&interface.name, &wanted)
}

fn report(interface: &str, held: &Held) -> Result<()> {
    if held.is_empty() {
        writeln!(stdout(), "{interface}: holding no addresses")?;
    }
    for (address, sources) in held {
        let sources: Vec<_> = sources.iter().map(ToString::to_string).collect();
        match sources.join(", ").as_str() {
            "" => writeln!(stdout(), "{interface}: holding {address}"),
            from => {
                writeln!(stdout(), "{interface}: holding {address}, unwrapping tunnels from {from}")
            }
        }?;
    }
    Ok(())
}
