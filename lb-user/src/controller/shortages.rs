//! Tells the log when NAT refuses new flows, and what to add.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use lb_core::{
    state::{Balancer, columns::Counts},
    status::SHORTAGES,
};
use rustc_hash::FxHashMap;
use tracing::warn;

use crate::dataplane::SharedMaps;

const QUIET: Duration = Duration::from_secs(60);

/// By service and shortage: the refusals so far, and when they were last told of.
#[derive(Default)]
pub struct Shortages(FxHashMap<(Arc<str>, usize), (u64, Option<Instant>)>);

impl Shortages {
    pub fn report(&mut self, balancer: &Balancer, maps: &SharedMaps) {
        self.0.retain(|(service, _), _| balancer.service(service).is_some());
        for service in balancer.services().iter().filter(|service| service.config.forward.is_nat())
        {
            for (index, (reason, remedy)) in SHORTAGES.into_iter().enumerate() {
                let refused = maps.counters.events(service.state.counters().drops(reason));
                let name = &service.state.name;
                let (known, told) = self.0.entry((name.clone(), index)).or_insert((refused, None));
                if refused > *known && told.is_none_or(|told| told.elapsed() >= QUIET) {
                    warn!("{name}: refused {} packets of new flows: {remedy}", refused - *known);
                    (*known, *told) = (refused, Some(Instant::now()));
                }
            }
        }
    }
}
