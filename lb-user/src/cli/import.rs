//! `turnout import`

use std::{
    io::{IsTerminal, stdout},
    net::IpAddr,
    path::PathBuf,
};

use anyhow::Result;
use lb_core::{
    import::{Dialect, Host, import},
    text::count,
};

use super::output::Format;
use crate::{config_file::FileSystem, runtime::remark};

#[derive(Clone, Copy, clap::ValueEnum)]
enum Program {
    Nginx,
    Haproxy,
    Keepalived,
    /// The output of `ipvsadm-save -n`
    Ipvsadm,
}

#[derive(clap::Args)]
pub struct Args {
    #[arg(ignore_case = true)]
    program: Program,
    /// Its main file, or - for standard input
    file: PathBuf,
    /// The network device to balance on; may be repeated
    #[arg(long, value_name = "IF")]
    interface: Vec<String>,
    /// An address to listen on where the file has a wildcard; may be repeated
    #[arg(long)]
    address: Vec<IpAddr>,
    /// Also import the services that turn some clients away, and let all of those in
    #[arg(long)]
    ignore_access_rules: bool,
    #[command(flatten)]
    format: Format,
}

pub fn run(args: Args) -> Result<()> {
    let dialect = match args.program {
        Program::Nginx => Dialect::Nginx,
        Program::Haproxy => Dialect::Haproxy,
        Program::Keepalived => Dialect::Keepalived,
        Program::Ipvsadm => Dialect::Ipvsadm,
    };
    let file = if args.file.as_os_str() == "-" { "/dev/stdin".into() } else { args.file };
    let host = Host {
        interfaces: args.interface,
        addresses: args.address,
        is_guarded: args.ignore_access_rules,
    };
    let imported = import(dialect, &file, &FileSystem, &host)?;
    args.format.print(&imported, |imported| imported.toml.trim_end().to_owned())?;
    // A terminal has just shown them, as comments.
    for note in imported.notes.iter().filter(|_| !stdout().is_terminal()) {
        remark(note);
    }
    let (services, notes) = (imported.services, imported.notes.len());
    remark(format_args!("imported {}, with {}", count(services, "service"), count(notes, "note")));
    Ok(())
}
