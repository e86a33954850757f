//! What a running controller takes of the machine.

use std::{
    collections::BTreeSet,
    fs,
    os::fd::{AsFd, AsRawFd},
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use aya::{maps::MapInfo, programs::loaded_programs};
use nix::{time::clock_getcpuclockid, unistd::Pid};
use xtask::lab::Turnout;

/// The maps that `max_flows` sizes.
const FLOW_TABLES: [&str; 5] = ["buckets", "details", "records", "extensions", "index"];
const MIB: f64 = (1 << 20) as f64;

pub struct Usage(u32);

/// In MiB.
pub struct Memory {
    /// Its heap and stacks, and the pages of its binary and libraries.
    pub own: f64,
    pub binary: f64,
    /// The most that was ever resident, with the pages of maps that it had mapped.
    pub peak: f64,
    /// As the kernel has allocated them, whether they are mapped or not.
    pub flow_tables: f64,
    pub other_maps: f64,
}

impl Usage {
    pub fn of(turnout: &Turnout) -> Result<Self> {
        turnout.id().map(Self).context("no controller")
    }

    pub fn cpu_time(&self) -> Result<Duration> {
        Ok(clock_getcpuclockid(Pid::from_raw(self.0 as i32))?.now()?.into())
    }

    /// The share of one core that it takes for the next while.
    pub fn cores(&self, time: Duration) -> Result<f64> {
        let (before, started) = (self.cpu_time()?, Instant::now());
        thread::sleep(time);
        Ok((self.cpu_time()? - before).div_duration_f64(started.elapsed()))
    }

    pub fn memory(&self) -> Result<Memory> {
        let status = fs::read_to_string(format!("/proc/{}/status", self.0))?;
        let resident = |name| field(&status, name).context("no memory figure").map(|it| it << 10);
        let mut memory = Memory {
            own: resident("RssAnon:")? as f64 / MIB,
            binary: self.binary()? as f64 / MIB,
            peak: resident("VmHWM:")? as f64 / MIB,
            flow_tables: 0.0,
            other_maps: 0.0,
        };
        for id in self.maps()? {
            let map = MapInfo::from_id(id)?;
            let fd = map.fd()?;
            let about =
                fs::read_to_string(format!("/proc/self/fdinfo/{}", fd.as_fd().as_raw_fd()))?;
            let is_flow_table = map.name_as_str().is_some_and(|name| FLOW_TABLES.contains(&name));
            *if is_flow_table { &mut memory.flow_tables } else { &mut memory.other_maps } +=
                field(&about, "memlock:").context("a map has no size")? as f64 / MIB;
        }
        Ok(memory)
    }

    /// The resident bytes of mapped files, less those that it has made its own by writing.
    fn binary(&self) -> Result<u64> {
        let (mut is_file, mut kibibytes) = (false, 0);
        for line in fs::read_to_string(format!("/proc/{}/smaps", self.0))?.lines() {
            if !line.split(' ').next().is_some_and(|word| word.ends_with(':')) {
                is_file = line.contains(" /");
            } else if is_file {
                kibibytes += field(line, "Rss:").unwrap_or(0);
                kibibytes -= field(line, "Anonymous:").unwrap_or(0);
            }
        }
        Ok(kibibytes << 10)
    }

    /// Those that it holds open, and those of the programs that it does.
    fn maps(&self) -> Result<BTreeSet<u32>> {
        let descriptors = fs::read_dir(format!("/proc/{}/fdinfo", self.0))?.flatten();
        // A check's socket may close meanwhile.
        let about: Vec<_> = descriptors.flat_map(|it| fs::read_to_string(it.path())).collect();
        let ids = |name| about.iter().filter_map(move |it| Some(field(it, name)? as u32));
        let mut maps: BTreeSet<_> = ids("map_id:").collect();
        for program in loaded_programs().flatten() {
            // The further programs are reached only through an array, and share its load's maps.
            let used = program.map_ids().ok().flatten().unwrap_or_default();
            if ids("prog_id:").any(|id| id == program.id())
                || used.iter().any(|used| ids("map_id:").any(|id| id == *used))
            {
                maps.extend(used);
            }
        }
        Ok(maps)
    }
}

/// The number after `name` in a file of `/proc`.
fn field(text: &str, name: &str) -> Option<u64> {
    text.lines().find_map(|line| line.strip_prefix(name)?.split_whitespace().next()?.parse().ok())
}
