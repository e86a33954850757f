//! An interface's tc filters. They are attached through netlink, so the kernel keeps them without
//! pins, and a priority, a handle and a name find them again.

use std::mem;

use anyhow::{Context, Result};
use aya::programs::{
    Link, SchedClassifier, TcAttachType,
    tc::{self, NlOptions, SchedClassifierLink, TcAttachOptions},
};
use rtnetlink::{
    packet_core::{NLM_F_DUMP, NetlinkDeserializable, NetlinkHeader},
    packet_route::{
        RouteNetlinkMessage,
        tc::{TcAttribute, TcFilterBpfOption, TcHandle, TcMessage, TcOption},
    },
};

use super::request;

/// Where a program runs.
#[derive(Clone, Copy)]
pub enum Hook {
    Ingress,
    Egress,
}

impl Hook {
    pub const BOTH: [Self; 2] = [Self::Ingress, Self::Egress];

    /// As `tc` calls it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Ingress => "ingress",
            Self::Egress => "egress",
        }
    }

    fn attach_type(self) -> TcAttachType {
        match self {
            Self::Ingress => TcAttachType::Ingress,
            Self::Egress => TcAttachType::Egress,
        }
    }

    fn parent(self) -> TcHandle {
        let minor = match self {
            Self::Ingress => TcHandle::MIN_INGRESS,
            Self::Egress => TcHandle::MIN_EGRESS,
        };
        TcHandle { major: TcHandle::INGRESS.major, minor }
    }
}

/// What tells one of Turnout's filters from all others.
#[derive(Clone, Copy)]
pub struct Identity {
    pub hook: Hook,
    pub handle: u32,
    pub program: &'static str,
}

/// A hook's filters.
pub struct Survey {
    /// The priority of the one that was looked for.
    pub own: Option<u16>,
    /// Those of all of them.
    pub taken: Vec<u16>,
}

/// What holds the filters.
#[derive(Clone, Copy, PartialEq)]
pub enum Qdisc {
    Clsact,
    /// The older kind, which would take an egress filter for one more on ingress.
    Ingress,
}

impl Qdisc {
    pub fn hooks(self) -> &'static [Hook] {
        match self {
            Self::Clsact => &Hook::BOTH,
            Self::Ingress => &[Hook::Ingress],
        }
    }
}

pub struct Filters<'a> {
    pub name: &'a str,
    pub index: u32,
}

impl Filters<'_> {
    pub fn survey(&self, identity: Identity) -> Result<Survey> {
        let filters = self.list(identity.hook)?;
        let priority = |filter: &TcMessage| (filter.header.info >> 16) as u16;
        let own = filters.iter().find(|filter| is(filter, identity)).map(priority);
        Ok(Survey { own, taken: filters.iter().map(priority).collect() })
    }

    /// With `replaces`, it takes the place of its predecessor in one step.
    pub fn attach(
        &self,
        program: &mut SchedClassifier,
        identity: Identity,
        priority: u16,
        replaces: bool,
    ) -> Result<()> {
        let link = if replaces {
            program.attach_to_link(self.link(identity, priority)?)
        } else {
            let place = NlOptions { priority, handle: identity.handle.into(), classid: None };
            let options = TcAttachOptions::Netlink(place);
            program.attach_with_options(self.name, identity.hook.attach_type(), options)
        };
        let link = link.with_context(|| {
            format!("cannot attach a tc filter to {} (is the cls_bpf module there?)", self.name)
        })?;
        // Dropping the link would detach the filter.
        mem::forget(program.take_link(link)?);
        Ok(())
    }

    /// It need not be there.
    pub fn detach(&self, identity: Identity) -> Result<()> {
        let Some(priority) = self.survey(identity)?.own else { return Ok(()) };
        let detached = self.link(identity, priority)?.detach();
        detached.with_context(|| format!("cannot remove {}'s tc filter", self.name))
    }

    fn link(&self, identity: Identity, priority: u16) -> Result<SchedClassifierLink> {
        let (hook, handle) = (identity.hook.attach_type(), identity.handle.into());
        Ok(SchedClassifierLink::attached(self.name, hook, priority, handle, None)?)
    }

    pub fn qdisc(&self) -> Result<Option<Qdisc>> {
        let qdiscs = dump(RouteNetlinkMessage::GetQueueDiscipline(TcMessage::default()))
            .context("cannot list the qdiscs")?;
        let qdisc = qdiscs.iter().find(|TcMessage { header, .. }| {
            header.index == self.index.cast_signed() && header.parent == TcHandle::INGRESS
        });
        let clsact = TcAttribute::Kind("clsact".into());
        Ok(qdisc
            .map(|it| if it.attributes.contains(&clsact) { Qdisc::Clsact } else { Qdisc::Ingress }))
    }

    pub fn add_qdisc(&self) -> Result<()> {
        tc::qdisc_add_clsact(self.name).with_context(|| {
            format!("cannot add a clsact qdisc to {} (is the sch_ingress module there?)", self.name)
        })
    }

    /// Others' filters would go with the qdisc, so it stays for as long as there are any.
    pub fn remove_qdisc_if_unused(&self) -> Result<()> {
        let is_unused = self.list(Hook::Ingress)?.is_empty() && self.list(Hook::Egress)?.is_empty();
        if is_unused && self.qdisc()?.is_some() {
            let message = RouteNetlinkMessage::DelQueueDiscipline(self.message(TcHandle::INGRESS));
            request::route(message, 0)
                .with_context(|| format!("cannot remove {}'s clsact qdisc", self.name))?;
        }
        Ok(())
    }

    fn list(&self, hook: Hook) -> Result<Vec<TcMessage>> {
        dump(RouteNetlinkMessage::GetTrafficFilter(self.message(hook.parent())))
            .with_context(|| format!("cannot list {}'s tc filters", self.name))
    }

    fn message(&self, parent: TcHandle) -> TcMessage {
        let mut message = TcMessage::with_index(self.index.cast_signed());
        message.header.parent = parent;
        message
    }
}

/// One whose attributes cannot be read keeps its header, as it still takes up its place.
fn dump(request: RouteNetlinkMessage) -> Result<Vec<TcMessage>> {
    const TC_HEADER: usize = 20;
    let mut header = NetlinkHeader::default();
    header.message_type = request.message_type();
    let parse = |payload: &[u8]| match RouteNetlinkMessage::deserialize(&header, payload) {
        Ok(RouteNetlinkMessage::GetQueueDiscipline(message))
        | Ok(RouteNetlinkMessage::GetTrafficFilter(message)) => Some(message),
        _ => None,
    };
    let answers = request::route(request, NLM_F_DUMP)?;
    Ok(answers.iter().filter_map(|it| parse(it).or_else(|| parse(it.get(..TC_HEADER)?))).collect())
}

fn is(filter: &TcMessage, identity: Identity) -> bool {
    let name = TcOption::Bpf(TcFilterBpfOption::ProgName(identity.program.into()));
    let has_name =
        |attribute: &_| matches!(attribute, TcAttribute::Options(all) if all.contains(&name));
    u32::from(filter.header.handle) == identity.handle && filter.attributes.iter().any(has_name)
}
