//! Taking backends out of rotation by command, and putting them back.

use std::{
    collections::BTreeSet,
    net::{IpAddr, SocketAddr},
    sync::Arc,
};

use rustc_hash::FxHashSet;
use serde::{Deserialize, Serialize};

use super::{Balancer, Member, Service};
use crate::{
    config::Drains,
    text::list,
    time::{Moment, Now},
};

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

impl Member {
    pub fn answers_to(&self, name: &str) -> bool {
        *self.name == *name
            || self.host.as_ref().is_some_and(|host| host.eq_ignore_ascii_case(name))
            || name.parse::<IpAddr>() == Ok(self.address)
            || self.port.is_some_and(|port| name.parse() == Ok(SocketAddr::new(self.address, port)))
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
        let mut selected = Drains::new();
        for name in &selection.backends {
            let mut matches = members().filter(|(_, member)| member.answers_to(name)).peekable();
            if matches.peek().is_none() {
                let mut seen = FxHashSet::default();
                let names = members().map(|(_, m)| &*m.name).filter(|name| seen.insert(*name));
                return Err(UnknownName {
                    kind: "backend",
                    name: name.clone(),
                    known: list(names),
                });
            }
            for (service, member) in matches {
                let names = selected.entry(service.state.name.to_string()).or_default();
                names.insert(member.name.to_string());
            }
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
            service.due = Moment(0);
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
