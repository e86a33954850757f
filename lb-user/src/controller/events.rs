//! Sends each event to the log, and on to `notify`.

use std::{sync::Arc, time::SystemTime};

use lb_core::{
    events::{Event, Severity, Subject, changes},
    state::Balancer,
    status::Recent,
};
use tracing::{error, info, warn};

use super::notifier::Notifier;

pub struct Events {
    notifier: Notifier,
    pub recent: Arc<Recent>,
    /// The `notify` of the configuration in force.
    command: Option<Arc<[String]>>,
}

impl Events {
    pub fn start(balancer: &Balancer) -> Self {
        let command = balancer.config().notify.clone();
        let events = Self { notifier: Notifier::start(), recent: Arc::default(), command };
        changes(None, balancer).into_iter().for_each(|event| events.report(event));
        events
    }

    /// `after` has just come into force.
    pub fn follow(&mut self, before: &Balancer, after: &Balancer) {
        self.command.clone_from(&after.config().notify);
        changes(Some(before), after).into_iter().for_each(|event| self.report(event));
    }

    pub fn report(&self, event: Event) {
        let Subject { kind, service, backend, state } = event.subject();
        match event.severity() {
            Severity::Info => info!(event = kind, service, backend, state, "{event}"),
            Severity::Warning => warn!(event = kind, service, backend, state, "{event}"),
            Severity::Error => error!(event = kind, service, backend, state, "{event}"),
        }
        self.recent.add_event(event.clone(), SystemTime::now());
        if let Some(command) = &self.command {
            self.notifier.send(event, command.clone());
        }
    }
}
