//! Keeps this balancer's standing, and tells the routers of it through `[announce]`'s table.

mod record;
mod routes;

use std::{
    collections::BTreeSet,
    net::IpAddr,
    thread,
    time::{Duration, Instant},
};

use anyhow::Result;
use lb_core::{
    config::Config,
    events::Event,
    network::Network,
    standing::{Reason, Standing, StandingStatus, listened, routable},
    state::Balancer,
};
use record::{DrainMark, Record, RecordFile};
use routes::Routes;
use tracing::error;

use crate::{host::netlink::announced::Announced, instance::Instance};

/// How often the table is read, to find routes that someone has removed.
const REVIEW: Duration = Duration::from_secs(1);
/// With very many routes, reading takes at most one part in this of the time.
const REVIEW_SHARE: u32 = 50;

pub struct Herald {
    standing: Standing,
    /// The standing that is in effect.
    published: Standing,
    routes: Routes,
    record: RecordFile,
    drain_mark: DrainMark,
    /// The state that the routes were made for, unless they must be made again.
    followed: Option<Balancer>,
    parting: Option<Parting>,
    review_at: Instant,
}

/// The wait between withdrawing addresses and ceasing to serve them.
struct Parting {
    staying: BTreeSet<IpAddr>,
    until: Instant,
}

impl Herald {
    /// With no data plane to adopt, routes that are left over lead nowhere, and go at once.
    pub fn start(instance: &Instance, config: &Config, adopts: bool) -> Result<Self> {
        let (record, drain_mark) = (RecordFile::read(instance)?, DrainMark::of(instance));
        let mut tables = record.get().tables.clone();
        tables.extend(config.announce.map(|announce| announce.table));
        let mut routes = Routes::find(instance, &tables)?;
        let mut standing = Standing::default();
        if adopts {
            standing = Standing::inherited(&record.get().withheld);
        } else {
            routes.withdraw(|_| true)?;
        }
        standing.set(Reason::Drained, drain_mark.is_set()?);
        let (published, review_at) = (Standing::default(), Instant::now());
        let (followed, parting) = (None, None);
        Ok(Self { standing, published, routes, record, drain_mark, followed, parting, review_at })
    }

    /// Takes effect at the next [`Herald::follow`].
    pub fn withhold(&mut self, reason: Reason, applies: bool) {
        self.standing.set(reason, applies);
    }

    /// The same for `drain --self`. On disk first, so that it outlasts a reboot.
    pub fn drain(&mut self, drained: bool) -> Result<()> {
        self.drain_mark.set(drained)?;
        self.withhold(Reason::Drained, drained);
        Ok(())
    }

    /// As of the last [`Herald::follow`].
    pub fn published(&self) -> &Standing {
        &self.published
    }

    pub fn status(&self, config: &Config) -> StandingStatus {
        let standing = self.published();
        StandingStatus {
            serving: standing.is_serving(),
            withheld: standing.reasons().clone(),
            table: config.announce.map(|announce| announce.table),
            announced: self.routes.present().iter().map(|(_, address)| *address).collect(),
        }
    }

    /// Withdraws the addresses that `next` lacks, until [`Herald::end_parting`]. Returns whether
    /// the routers have had time to follow.
    pub fn part_for(&mut self, next: &Config) -> bool {
        let parting = self.parting.get_or_insert_with(|| {
            let staying = listened(next);
            if let Err(error) = self.routes.withdraw(|(_, address)| !staying.contains(address)) {
                error!("{error:#}");
            }
            Parting { staying, until: self.routes.followed_at(self.record.get().linger) }
        });
        parting.until <= Instant::now()
    }

    /// Whether the routers have had time to follow every withdrawal.
    pub fn is_followed(&self) -> bool {
        self.routes.followed_at(self.record.get().linger) <= Instant::now()
    }

    pub fn end_parting(&mut self) {
        if self.parting.take().is_some() {
            self.followed = None;
        }
    }

    /// `balancer` is in force. Cheap when nothing has changed. Returns the news, if there is any.
    pub fn follow(&mut self, balancer: &Balancer, network: &Network) -> Option<Event> {
        let has_link = network.interfaces(&balancer.config().interfaces).any(|it| it.link.is_up);
        self.standing.set(Reason::NoLink, !has_link);
        self.standing.take_effect();
        let is_news = self.standing.reasons() != self.published.reasons();
        let is_due = self.review_at <= Instant::now();
        let is_idle = balancer.config().announce.is_none() && self.record.get().tables.is_empty();
        let is_same = || is_idle || self.followed.as_ref().is_some_and(|it| it.is_same(balancer));
        if is_news || is_due || !is_same() {
            self.followed = (!is_idle).then(|| balancer.clone());
            if let Err(error) = self.update_routes(balancer, is_due) {
                error!("{error:#}");
            }
        }
        is_news.then(|| {
            self.published = self.standing.clone();
            Event::Standing { withheld: self.standing.reasons().clone() }
        })
    }

    fn update_routes(&mut self, balancer: &Balancer, reviews: bool) -> Result<()> {
        let (announce, started) = (balancer.config().announce, Instant::now());
        if reviews {
            let reviewed = self.routes.review(&self.record.get().tables);
            self.review_at = started + REVIEW.max(started.elapsed() * REVIEW_SHARE);
            reviewed?;
        }
        // Each table is on record for as long as it may have routes.
        let tables = self.routes.present().iter().map(|(table, _)| *table);
        let recorded = self.record.write(Record {
            tables: tables.chain(announce.map(|it| it.table)).collect(),
            linger: announce.map(|it| it.linger).unwrap_or_default(),
            withheld: self.standing.reasons().clone(),
        });
        self.routes.keep_exactly(&self.wanted(balancer)).and(recorded)
    }

    fn wanted(&self, balancer: &Balancer) -> BTreeSet<Announced> {
        let announce = balancer.config().announce.filter(|_| self.standing.is_serving());
        let Some(announce) = announce else { return BTreeSet::new() };
        let stays =
            |address: &_| self.parting.as_ref().is_none_or(|it| it.staying.contains(address));
        routable(balancer).into_iter().filter(stays).map(|it| (announce.table, it)).collect()
    }

    /// Withdraws what a controller has left, and returns when the routers have had time to follow.
    pub fn release(instance: &Instance) -> Result<()> {
        let mut record = RecordFile::read(instance)?;
        let mut routes = Routes::find(instance, &record.get().tables)?;
        routes.withdraw(|_| true)?;
        thread::sleep(routes.followed_at(record.get().linger) - Instant::now());
        record.write(Record::default())
    }
}
