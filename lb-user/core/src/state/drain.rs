//! Taking backends out of rotation by command, and putting them back.

use std::{
    collections::BTreeSet,
    net::{IpAddr, SocketAddr},
    sync::Arc,
};

use rustc_hash::{FxHashMap, FxHashSet};
use serde::{Deserialize, Serialize};

use super::{Balancer, Member, Service};
use crate::{config::Drains, text::list, time::Now};

/// Backends as a command names them: by name or address, in one service or in all.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Selection {
    pub backends: Vec<String>,
    pub service: Option<String>,
}

#[derive(Debug, thiserror::Error)]
#[error("there is no {kind} {name:?}; the {kind}s are: {known}")]
pub struct UnknownName {
    kind: &'static str,
    name: String,
    known: String,
}

/// The ways in which a command may name a backend.
#[derive(PartialEq, Eq, Hash)]
enum Alias<'a> {
    Name(&'a str),
    /// In lower case.
    Host(String),
    Address(IpAddr, Option<u16>),
}

/// For each thing that some names may mean, their places in the list.
struct Meant<'a>(FxHashMap<Alias<'a>, Vec<usize>>);

impl<'a> Meant<'a> {
    fn by(names: &'a [String]) -> Self {
        let mut places = FxHashMap::<_, Vec<_>>::default();
        for (place, name) in names.iter().enumerate() {
            let aliases = [
                Some(Alias::Name(name)),
                Some(Alias::Host(name.to_ascii_lowercase())),
                name.parse().ok().map(|address| Alias::Address(address, None)),
                name.parse().ok().map(|it: SocketAddr| Alias::Address(it.ip(), Some(it.port()))),
            ];
            aliases.into_iter().flatten().for_each(|it| places.entry(it).or_default().push(place));
        }
        Self(places)
    }

    fn places_of(&'a self, member: &'a Member) -> impl Iterator<Item = usize> {
        let aliases = [
            Some(Alias::Name(&member.name)),
            member.host.as_ref().map(|host| Alias::Host(host.to_ascii_lowercase())),
            Some(Alias::Address(member.address, None)),
            member.port.map(|port| Alias::Address(member.address, Some(port))),
        ];
        aliases.into_iter().flatten().filter_map(|alias| self.0.get(&alias)).flatten().copied()
    }
}

impl Balancer {
    /// The service with this name, or all of them.
    pub(crate) fn select_services(
        &self,
        name: Option<&str>,
    ) -> Result<&[Arc<Service>], UnknownName> {
        let Some(name) = name else { return Ok(&self.services) };
        self.service(name).map(std::slice::from_ref).ok_or_else(|| UnknownName {
            kind: "service",
            name: name.to_owned(),
            known: list(self.services.iter().map(|service| &*service.state.name)),
        })
    }

    /// The backends that `selection` means. Removed ones count only if `removed_too`.
    pub fn select(&self, selection: &Selection, removed_too: bool) -> Result<Drains, UnknownName> {
        let services = self.select_services(selection.service.as_deref())?;
        let members = || {
            (services.iter())
                .flat_map(|service| service.members_in_order().map(move |(_, m)| (service, m)))
                .filter(|(_, member)| removed_too || !member.is_removed())
        };
        let meant = Meant::by(&selection.backends);
        let (mut selected, mut is_found) = (Drains::new(), vec![false; selection.backends.len()]);
        for (service, member) in members() {
            for nth in meant.places_of(member) {
                is_found[nth] = true;
                let names = selected.entry(service.state.name.to_string()).or_default();
                names.insert(member.name.to_string());
            }
        }
        if let Some(nth) = is_found.iter().position(|is_found| !is_found) {
            let mut seen = FxHashSet::default();
            let known = list(members().map(|(_, m)| &*m.name).filter(|name| seen.insert(*name)));
            return Err(UnknownName {
                kind: "backend",
                name: selection.backends[nth].clone(),
                known,
            });
        }
        Ok(selected)
    }

    /// Drains or enables `backends`, passing over those that are not in the file. The result
    /// must take a [`Balancer::step`] before it is put in force.
    #[must_use]
    pub fn with_drained(&self, backends: &Drains, drained: bool, now: Now) -> Self {
        let mut next = self.clone();
        for service in &mut next.services {
            let Some(names) = backends.get(&*service.state.name) else { continue };
            let service = Arc::make_mut(service);
            service.due = Service::AT_ONCE;
            for member in service.state.members.iter_mut().flatten() {
                if !member.is_removed() && names.contains(&*member.name) {
                    member.leaving = drained.then(|| member.leaving.unwrap_or(now.moment));
                }
            }
        }
        next
    }

    /// The backends that are in the file but drained.
    pub fn drains(&self) -> Drains {
        let of_service = |service: &Arc<Service>| {
            let drained = service.members().filter(|(_, m)| m.leaving.is_some() && !m.is_removed());
            let names: BTreeSet<_> = drained.map(|(_, member)| member.name.to_string()).collect();
            (!names.is_empty()).then(|| (service.state.name.to_string(), names))
        };
        self.services.iter().filter_map(of_service).collect()
    }
}
