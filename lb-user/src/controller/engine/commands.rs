//! What the engine does when it is asked through its handle.

use anyhow::Result;
use lb_core::{
    config::Drains,
    standing::Reason,
    state::{Scope, Selection},
};

use super::Engine;
use crate::controller::handle::{Command, Freshness, InForce, Reply, Snapshot};

impl Engine {
    pub(super) fn obey(&mut self, command: Command) -> Result<()> {
        match command {
            Command::Snapshot(freshness, reply) => self.request_snapshot(freshness, reply),
            Command::Apply { blueprint, force, reply } => {
                self.begin_reload(blueprint, force, reply, None)?
            }
            Command::Drain { selection, drained, reply } => {
                drop(reply.send(self.drain(&selection, drained)))
            }
            Command::Report(event, reply) => {
                self.events.report(event);
                drop(reply.send(Ok(())));
            }
            Command::Visit(work) => work(self.in_force()?),
            Command::DrainSelf(drained, reply) => {
                drop(reply.send(self.herald.drain(drained).map(|()| self.announce())));
            }
            Command::Detach(request) => {
                self.herald.withhold(Reason::Leaving, true);
                self.detach.get_or_insert(request);
            }
        }
        Ok(())
    }

    fn request_snapshot(&mut self, freshness: Freshness, reply: Reply<Snapshot>) {
        if freshness == Freshness::Swept && self.sweeper.has_work() {
            self.sweeper.sweep_for(reply);
        } else {
            drop(reply.send(self.snapshot()));
        }
    }

    fn in_force(&mut self) -> Result<InForce<'_>> {
        let (balancer, network, now) = (&self.balancer, &*self.monitor.network, self.kernel.now()?);
        Ok(InForce { data_plane: &mut self.data_plane, balancer, network, now })
    }

    pub(super) fn snapshot(&self) -> Result<Snapshot> {
        Ok(Snapshot {
            balancer: self.balancer.clone(),
            network: self.monitor.network.clone(),
            maps: self.data_plane.shared().clone(),
            now: self.kernel.now()?,
            answers: self.monitor.answers.clone(),
            cluster: self.monitor.cluster.as_ref().map(|liaison| liaison.cluster.clone()),
            standing: self.herald.status(self.balancer.config()),
            verdicts: self.monitor.verdicts.clone(),
            sync: self.sync.overview(),
            census: self.sweeper.census.clone(),
            recent: self.events.recent.clone(),
            clearings: self.data_plane.shared().counters.clearings(),
            interfaces: self.data_plane.interfaces(&self.balancer, &self.monitor.network),
        })
    }

    fn drain(&mut self, selection: &Selection, drained: bool) -> Result<Drains> {
        let backends = self.balancer.select(selection, drained)?;
        let next = self.balancer.with_drained(&backends, drained, self.kernel.now()?);
        // On disk first, so that a drain that was confirmed outlasts a reboot.
        self.drain_file.write(&next)?;
        let committed = self.stepped(&next, Scope::Deadlines).and_then(|next| self.commit(next));
        self.drain_file.keep_up(&self.balancer);
        committed.map(|()| backends)
    }
}
