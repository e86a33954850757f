//! What one small service costs while nothing happens, with the default checks and flow table.

use std::{
    net::{Ipv4Addr, TcpListener},
    thread,
    time::Duration,
};

use anyhow::Result;
use xtask::lab::{INTERFACE, MinimalLab, SERVICE, Turnout};

use super::{row, usage::Usage};

const IDLE: Duration = Duration::from_secs(15);

pub fn run() -> Result<()> {
    row("one service of 3, MiB", ["own", "binary", "maps", "in all", "flows", "peak", "% CPU"]);
    for (label, keys) in [
        ("ipip", "forward = 'ipip'"),
        ("ipip, track = \"always\"", "forward = 'ipip'\ntrack = 'always'"),
        ("full-nat", "forward = 'full-nat'"),
    ] {
        let MinimalLab { balancer, gateway } = &MinimalLab::new()?;
        gateway.run("ip route add local 10.8.0.0/16 dev lo")?;
        gateway.hold(SERVICE)?;
        let listener = gateway.enter(|| Ok(TcpListener::bind((Ipv4Addr::UNSPECIFIED, 80))?))?;
        thread::spawn(move || listener.incoming().for_each(drop));
        let file = format!(
            "interface = '{INTERFACE}'\n[service.web]\nlisten = '{}:80'\n{keys}\n\
             backends = ['10.8.0.1', '10.8.0.2', '10.8.0.3']",
            SERVICE.v4
        );
        let turnout = Turnout::started(balancer, &file)?;
        turnout.wait_for_state("web", "10.8.0.3", "up")?;
        let usage = Usage::of(&turnout)?;
        let (cores, it) = (usage.cores(IDLE)?, usage.memory()?);
        let all = it.own + it.binary + it.other_maps;
        let sizes = [it.own, it.binary, it.other_maps, all, it.flow_tables, it.peak];
        let sizes = sizes.into_iter().map(|size| format!("{size:.1}"));
        row(label, sizes.chain([format!("{:.2}", cores * 100.0)]));
    }
    Ok(())
}
