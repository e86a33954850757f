//! What a cluster is told of the state in force.

use std::sync::Arc;

use super::{Balancer, Member, Service};
use crate::{
    checks::health::Health,
    cluster::{BackendId, Opinion, ServiceSurvey, Sighting, Survey},
    discovery::Answers,
    network::NoPath,
    table::Portion,
};

const LONGEST_REASON: usize = 200;

/// Looks again only at the services that have changed.
#[derive(Default)]
pub struct Surveyor {
    seen: Vec<Arc<Service>>,
    survey: Arc<Survey>,
}

impl Surveyor {
    /// The same `Arc` as before, if nothing has changed.
    pub fn survey(&mut self, balancer: &Balancer, answers: &Arc<Answers>) -> &Arc<Survey> {
        let services = balancer.services();
        let is_same = self.seen.len() == services.len()
            && self.seen.iter().zip(services).all(|(seen, now)| Arc::ptr_eq(seen, now))
            && Arc::ptr_eq(&self.survey.answers, answers);
        if !is_same {
            let surveys = services.iter().enumerate().map(|(index, service)| {
                match self.seen.get(index).filter(|seen| Arc::ptr_eq(seen, service)) {
                    Some(_) => self.survey.services[index].clone(),
                    None => Arc::new(ServiceSurvey::of(service)),
                }
            });
            self.survey =
                Arc::new(Survey { services: surveys.collect(), answers: answers.clone() });
            self.seen = services.to_vec();
        }
        &self.survey
    }
}

impl ServiceSurvey {
    fn of(service: &Service) -> Self {
        let listed = service.members_in_order().take(service.config.backends.len());
        let backends = listed.map(|(_, member)| Sighting {
            id: BackendId::of(&service.state.name, member.endpoint()),
            opinion: opinion(member),
            load: member.checked.as_ref().map_or(Portion::WHOLE, Health::portion),
            is_drained: member.leaving.is_some(),
        });
        let table_digest = service.state.digest();
        Self { config: service.config.clone(), backends: backends.collect(), table_digest }
    }
}

fn opinion(member: &Member) -> Opinion {
    let brief = |reason: &str| reason[..reason.floor_char_boundary(LONGEST_REASON)].into();
    match (&member.next_hop, &member.checked) {
        (Err(NoPath::Pending), _) | (Ok(_), None) => Opinion::Pending,
        (Err(why), _) => Opinion::Unreachable(brief(&why.to_string())),
        (Ok(_), Some(Health::Down(reason))) => Opinion::Down(brief(reason)),
        (Ok(_), Some(Health::Loaded(Portion::NONE))) => Opinion::Resting,
        (Ok(_), Some(Health::Up | Health::Loaded(_))) => Opinion::Up,
    }
}
