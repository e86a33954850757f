//! An interface's tc filters. They are attached through netlink, so the kernel keeps them without
//! pins, and a fixed priority and handle find them again.

use std::mem;

use anyhow::{Context, Result};
use aya::programs::{
    Link, TcAttachType,
    tc::{self, NlOptions, SchedClassifierLink, TcAttachOptions},
};
use futures_util::TryStreamExt;
use rtnetlink::{
    Handle,
    packet_route::tc::{TcAttribute, TcFilterBpfOption, TcHandle, TcMessage, TcOption},
};

use super::programs::{Hook, Programs};

pub const PRIORITY: u16 = 20;
const HANDLE: tc::TcHandle = tc::TcHandle::new(0, 1);

/// What is at [`PRIORITY`].
#[derive(Clone, Copy, PartialEq)]
pub enum Occupant {
    Nobody,
    Turnout,
    Stranger,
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
    pub netlink: &'a Handle,
    pub name: &'a str,
    pub index: u32,
}

impl Filters<'_> {
    pub async fn occupant(&self, hook: Hook) -> Result<Occupant> {
        let mut filters = self.list(hook).await?;
        filters.retain(|filter| filter.header.info >> 16 == u32::from(PRIORITY));
        Ok(match filters.as_slice() {
            [] => Occupant::Nobody,
            filters if filters.iter().any(|filter| is_turnouts(filter, hook)) => Occupant::Turnout,
            _ => Occupant::Stranger,
        })
    }

    pub fn attach(&self, programs: &mut Programs, hook: Hook, occupant: Occupant) -> Result<()> {
        let program = programs.at(hook)?;
        let link = if occupant == Occupant::Turnout {
            program.attach_to_link(self.link(hook)?)
        } else {
            let place = NlOptions { priority: PRIORITY, handle: HANDLE, classid: None };
            let options = TcAttachOptions::Netlink(place);
            program.attach_with_options(self.name, attach_type(hook), options)
        };
        let link = link.with_context(|| {
            format!("cannot attach a tc filter to {} (is the cls_bpf module there?)", self.name)
        })?;
        // Dropping the link would detach the filter.
        mem::forget(program.take_link(link)?);
        Ok(())
    }

    pub fn detach(&self, hook: Hook) -> Result<()> {
        let detached = self.link(hook)?.detach();
        detached.with_context(|| format!("cannot remove {}'s tc filter", self.name))
    }

    fn link(&self, hook: Hook) -> Result<SchedClassifierLink> {
        Ok(SchedClassifierLink::attached(self.name, attach_type(hook), PRIORITY, HANDLE, None)?)
    }

    pub async fn qdisc(&self) -> Result<Option<Qdisc>> {
        let qdiscs: Vec<_> = (self.netlink.qdisc().get().execute().try_collect().await)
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
    pub async fn remove_qdisc_if_unused(&self) -> Result<()> {
        let is_unused =
            self.list(Hook::Ingress).await?.is_empty() && self.list(Hook::Egress).await?.is_empty();
        if is_unused && self.qdisc().await?.is_some() {
            let mut request = self.netlink.qdisc().del(self.index.cast_signed());
            request.message_mut().header.parent = TcHandle::INGRESS;
            let removed = request.execute().await;
            removed.with_context(|| format!("cannot remove {}'s clsact qdisc", self.name))?;
        }
        Ok(())
    }

    async fn list(&self, hook: Hook) -> Result<Vec<TcMessage>> {
        let request = self.netlink.traffic_filter(self.index.cast_signed()).get();
        let request = match hook {
            Hook::Ingress => request.ingress(),
            Hook::Egress => request.egress(),
        };
        let filters = request.execute().try_collect().await;
        filters.with_context(|| format!("cannot list {}'s tc filters", self.name))
    }
}

fn attach_type(hook: Hook) -> TcAttachType {
    match hook {
        Hook::Ingress => TcAttachType::Ingress,
        Hook::Egress => TcAttachType::Egress,
    }
}

fn is_turnouts(filter: &TcMessage, hook: Hook) -> bool {
    let name = TcOption::Bpf(TcFilterBpfOption::ProgName(hook.program().into()));
    let has_name =
        |attribute: &_| matches!(attribute, TcAttribute::Options(all) if all.contains(&name));
    u32::from(filter.header.handle) == u32::from(HANDLE) && filter.attributes.iter().any(has_name)
}
