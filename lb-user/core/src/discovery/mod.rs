//! Backends that the file does not give by address. Each entry of that kind is a [`Question`],
//! and a configuration is [resolved](Config::resolved) anew whenever an answer changes.

mod sentinel;

use std::{collections::BTreeSet, net::IpAddr, sync::Arc};

use rustc_hash::{FxHashMap, FxHashSet};
pub use sentinel::{Doubt, Vote, believe, replicas};

use serde::{Deserialize, Serialize};

use crate::config::{
    At, BackendConfig, Config, ConfigError, Endpoint, Forward, Question, ServiceConfig, limits,
};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Answer {
    pub endpoints: BTreeSet<Endpoint>,
    /// Why there are none, or why they are those of an earlier answer.
    pub trouble: Option<Arc<str>>,
}

pub type Answers = FxHashMap<Question, Answer>;

impl Config {
    /// With repeats.
    pub fn questions(&self) -> impl Iterator<Item = &Question> {
        self.templates().filter_map(|template| template.origin.as_ref())
    }

    fn templates(&self) -> impl Iterator<Item = &At<BackendConfig>> {
        self.services.iter().flat_map(|service| &service.templates)
    }

    /// With the backends that `answers` give, in place of those of any earlier ones.
    #[must_use]
    pub fn resolved(&self, answers: &Answers) -> Self {
        let mut resolved = self.clone();
        let listens = self.services.iter().flat_map(|service| &service.listens);
        let listened: FxHashSet<IpAddr> = listens.map(|listen| listen.address).collect();
        for service in resolved.services.iter_mut().filter(|service| !service.templates.is_empty())
        {
            let backends = backends(service, answers, &listened);
            if backends != service.backends {
                Arc::make_mut(service).backends = backends;
            }
        }
        resolved
    }

    /// `None` if it has these answers already.
    pub fn resolved_anew(&self, answers: &Answers) -> Option<Self> {
        let resolved = self.resolved(answers);
        let is_same = self.services.iter().zip(&resolved.services).all(|(a, b)| Arc::ptr_eq(a, b));
        (!is_same).then_some(resolved)
    }

    /// Refuses a question that `running` does not ask, and that has found nothing. It is more
    /// likely a slip than an outage.
    pub fn check_answers(&self, running: &Self, answers: &Answers) -> Result<(), ConfigError> {
        let known: FxHashSet<_> = running.questions().collect();
        for template in self.templates() {
            let Some(question) = template.origin.as_ref().filter(|it| !known.contains(it)) else {
                continue;
            };
            if let Some(Answer { endpoints, trouble: Some(trouble) }) = answers.get(question)
                && endpoints.is_empty()
            {
                let message =
                    format!("cannot find {question}: {trouble}; correct it, or try again");
                return Err(ConfigError::at(&template.location, message));
            }
        }
        Ok(())
    }
}

/// An answer cannot be refused as a file can, so what a file could not hold is left out.
fn backends(
    service: &ServiceConfig,
    answers: &Answers,
    listened: &FxHashSet<IpAddr>,
) -> Vec<At<BackendConfig>> {
    let written = || service.templates.iter().filter(|template| template.origin.is_none());
    let mut endpoints: FxHashSet<_> = written().map(|it| it.endpoint()).collect();
    let mut names: FxHashSet<_> = written().map(|it| it.name.clone()).collect();
    let most = limits::BACKENDS_PER_SERVICE.min(service.table_size as usize);
    let suits = |address: IpAddr| {
        let is_of_its_family =
            service.listens.iter().all(|listen| listen.address.is_ipv4() == address.is_ipv4());
        crate::config::can_be_backend(address)
            && !listened.contains(&address)
            && (is_of_its_family || service.forward != Forward::Dnat)
    };

    let mut backends = Vec::new();
    for template in &service.templates {
        let Some(question) = &template.origin else {
            backends.push(template.clone());
            continue;
        };
        for &Endpoint { address, port } in
            answers.get(question).iter().flat_map(|answer| &answer.endpoints)
        {
            let port = port.or(template.port).filter(|_| service.forward.is_nat());
            let mut backend = BackendConfig { address, port, ..template.value.clone() };
            backend.name = match &*template.name {
                "" => backend.endpoint().to_string(),
                name => format!("{name}/{}", backend.endpoint()),
            };
            if suits(address)
                && names.len() < most
                && endpoints.insert(backend.endpoint())
                && names.insert(backend.name.clone())
            {
                backends.push(At { value: backend, location: template.location.clone() });
            }
        }
    }
    backends
}

#[cfg(test)]
mod tests {
    use super::*;

    fn names(keys: &str, found: &[&str]) -> Vec<String> {
        let file = format!("interface = 'a'\n[service.web]\nlisten = '192.0.2.1:80'\n{keys}");
        let endpoints = found.iter().map(|address| Endpoint::parse(address).unwrap()).collect();
        let answers = [(Question::Host("web.example".into()), Answer { endpoints, trouble: None })];
        let (config, answers) =
            (crate::config::parse(&file).unwrap(), answers.into_iter().collect());
        let resolved = config.resolved(&answers);
        assert_eq!(resolved.resolved(&Answers::default()), config);
        resolved.services[0].backends.iter().map(|backend| backend.name.clone()).collect()
    }

    #[test]
    fn each_usable_address_is_a_backend_in_its_names_place() {
        let found = ["10.0.0.1", "10.0.0.2", "127.0.0.1", "192.0.2.1", "fe80::1", "fd00::1"];
        let mixed =
            "forward = 'full-nat'\nbackends = ['10.0.0.9', 'Web.Example:81', '10.0.0.2:81']";
        assert_eq!(
            names(mixed, &found),
            ["10.0.0.9", "10.0.0.1:81", "[fd00::1]:81", "10.0.0.2:81"]
        );
        let named = "forward = 'dnat'\nbackends = { address = 'web.example', name = 'w' }";
        assert_eq!(names(named, &found), ["w/10.0.0.1", "w/10.0.0.2"]);
        let small = "forward = 'l2'\nbackends = 'web.example'\ntable_size = 2";
        assert_eq!(names(small, &found), ["10.0.0.1", "10.0.0.2"]);
    }
}
