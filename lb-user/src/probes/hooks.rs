//! Keeps the tc programs for checks on the interfaces, and takes them off again.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use nix::net::if_::if_indextoname;
use serde::{Deserialize, Serialize};
use tracing::{error, warn};
use xxhash_rust::xxh3::xxh3_64;

use crate::{
    dataplane::{WayMaps, WayPrograms},
    host::netlink::tc::{Filters, Hook, Identity, Qdisc},
    instance::{Instance, state_file},
};

const RECORD: &str = "check-filters.json";

/// By index, the interfaces that may have filters, and whether Turnout added their qdisc. Each is
/// recorded before it is changed, so that nothing is forgotten when a controller is killed.
type Record = BTreeMap<u32, bool>;

#[derive(Serialize, Deserialize)]
struct Stored<T> {
    interfaces: T,
}

pub struct Hooks {
    file: PathBuf,
    /// Of this instance's filters.
    handle: u32,
    programs: Option<WayPrograms>,
    /// The interfaces that have this controller's programs.
    pub working: BTreeSet<u32>,
    /// Those whose failure has been logged.
    failed: BTreeSet<u32>,
}

impl Hooks {
    pub fn of(instance: &Instance) -> Self {
        let file = instance.run_dir().join(RECORD);
        let handle = (xxh3_64(file.as_os_str().as_encoded_bytes()) as u32).max(1);
        Self { file, handle, programs: None, working: [].into(), failed: [].into() }
    }

    pub fn maps(&self) -> Option<&'static WayMaps> {
        self.programs.as_ref().map(|programs| programs.maps)
    }

    /// Has the programs on these interfaces and no others.
    pub fn converge(&mut self, wanted: &BTreeSet<u32>) {
        if let Err(error) = self.keep_only(wanted) {
            error!("{error:#}");
        }
        for &index in wanted {
            match on_interface(index, |filters| self.hook(filters)) {
                Ok(()) => {
                    self.working.insert(index);
                    self.failed.remove(&index);
                }
                // A shortage of descriptors, say, has not taken the filters away.
                Err(_) if self.working.contains(&index) => {}
                Err(error) if self.failed.insert(index) => {
                    warn!("checks go to backends' own addresses, and not as clients do: {error:#}");
                }
                Err(_) => {}
            }
        }
    }

    pub fn keep_only(&mut self, wanted: &BTreeSet<u32>) -> Result<()> {
        self.working.retain(|index| wanted.contains(index));
        let mut record = read(&self.file);
        let unwanted = Vec::from_iter(record.extract_if(.., |index, _| !wanted.contains(index)));
        for &(index, added_qdisc) in &unwanted {
            on_interface(index, |filters| self.unhook(filters, added_qdisc))?;
        }
        // Only now, since a full disk has room for no record but an empty one.
        if unwanted.is_empty() { Ok(()) } else { self.save(&record) }
    }

    fn hook(&mut self, filters: &Filters) -> Result<()> {
        let (name, index) = (filters.name, filters.index);
        let surveys = Hook::BOTH.map(|hook| filters.survey(self.identity(hook)));
        let surveys = surveys.into_iter().collect::<Result<Vec<_>>>()?;
        if self.working.contains(&index) && surveys.iter().all(|survey| survey.own.is_some()) {
            return Ok(());
        }
        self.working.remove(&index);
        let qdisc = filters.qdisc()?;
        ensure!(
            qdisc != Some(Qdisc::Ingress),
            "{name}'s `ingress` qdisc takes no egress filter; move its filters to a `clsact` qdisc"
        );
        let mut record = read(&self.file);
        *record.entry(index).or_default() |= qdisc.is_none() || self.is_turnouts_qdisc(index);
        self.save(&record)?;
        if qdisc.is_none() {
            filters.add_qdisc()?;
        }
        for (hook, survey) in Hook::BOTH.into_iter().zip(surveys) {
            // As early as it can be, since another filter may end the search.
            let free = (1..=u16::MAX).find(|priority| !survey.taken.contains(priority));
            let priority = survey.own.or(free).context("every tc priority is taken")?;
            let identity = self.identity(hook);
            let programs = match &mut self.programs {
                Some(programs) => programs,
                none => none.insert(WayPrograms::load()?),
            };
            filters.attach(programs.at(hook)?, identity, priority, survey.own.is_some())?;
        }
        Ok(())
    }

    fn unhook(&self, filters: &Filters, added_qdisc: bool) -> Result<()> {
        Hook::BOTH.into_iter().try_for_each(|hook| filters.detach(self.identity(hook)))?;
        if added_qdisc { filters.remove_qdisc_if_unused() } else { Ok(()) }
    }

    fn identity(&self, hook: Hook) -> Identity {
        Identity { hook, handle: self.handle, program: WayPrograms::name(hook) }
    }

    /// If another instance added it, the last one to leave removes it.
    fn is_turnouts_qdisc(&self, index: u32) -> bool {
        let instances = self.file.ancestors().nth(2).expect("a run folder has a parent");
        let folders = fs::read_dir(instances).into_iter().flatten().flatten();
        let mut records = folders.map(|folder| read(&folder.path().join(RECORD)));
        records.any(|record| record.get(&index) == Some(&true))
    }

    fn save(&self, record: &Record) -> Result<()> {
        let saved = if record.is_empty() {
            state_file::remove(&self.file)
        } else {
            state_file::write_json(&self.file, &Stored { interfaces: record })
        };
        saved.with_context(|| format!("cannot write {}", self.file.display()))
    }
}

/// An interface that is gone has taken its filters with it.
fn on_interface(index: u32, work: impl FnOnce(&Filters) -> Result<()>) -> Result<()> {
    match if_indextoname(index) {
        Ok(name) if !name.is_empty() => work(&Filters { name: &name.to_string_lossy(), index }),
        Ok(_) | Err(nix::Error::ENXIO | nix::Error::ENODEV) => Ok(()),
        Err(error) => Err(error).context("cannot look up an interface"),
    }
}

/// A damaged one must not stand in the way of `detach`.
fn read(file: &Path) -> Record {
    state_file::read_json(file)
        .ok()
        .flatten()
        .map(|Stored { interfaces }| interfaces)
        .unwrap_or_default()
}
