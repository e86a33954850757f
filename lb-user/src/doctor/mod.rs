//! `turnout doctor`. It changes no setting, and needs no controller.

mod frames;
mod trials;

use std::{path::Path, sync::Arc, time::Duration};

use anyhow::Result;
use lb_core::{
    config::Config,
    discovery::Answers,
    doctor::{Finding, Level, Patient, backend_findings, route_findings},
    network::Network,
    state::{Blueprint, Legacy},
    time::Now,
};
use tokio::time::timeout;

use crate::{
    config_file,
    control::{Request, Running, client},
    dataplane::{Kernel, Pins},
    discovery::Discovery,
    host::{self, Wanted, Watcher, requirements},
    instance::Instance,
};

/// Time enough for the kernel to give up on a neighbour.
const SURVEY: Duration = Duration::from_secs(6);

#[derive(Default)]
struct Examination(Vec<Finding>);

/// Without a `file`, it examines what the controller runs, or else the `default`.
pub async fn examine(
    instance: &Instance,
    file: Option<&Path>,
    default: &Path,
) -> Result<Vec<Finding>> {
    let mut examination = Examination::default();
    examination.run(instance, file, default).await?;
    Ok(examination.0)
}

impl Examination {
    /// Ends at a fault that leaves nothing more to test.
    async fn run(
        &mut self,
        instance: &Instance,
        file: Option<&Path>,
        default: &Path,
    ) -> Result<()> {
        let release = nix::sys::utsname::uname()?.release().to_string_lossy().into_owned();
        self.require("kernel", requirements::kernel(), |()| format!("Linux {release}"));
        let kernel = requirements::root().and_then(|()| Kernel::open());
        let kernel = self.require("privileges", kernel, |_| "BPF programs can be loaded".into());
        let Some(kernel) = kernel else { return Ok(()) };

        let running: Option<Running> = client::try_ask(instance, &Request::Patients)?;
        let is_forwarding = !Pins::of(instance).is_empty();
        if running.is_none() && is_forwarding {
            let message = "packets are forwarded, but nothing checks the backends";
            let finding = Finding::new(Level::Warning, "controller", "", message);
            self.0.push(finding.fixed_by("start it with `turnout run`"));
        }
        let running = running.filter(|_| file.is_none());
        let file = file.or(running.as_ref().map(|it| &*it.file)).unwrap_or(default);
        let (mut watcher, network) = Watcher::start().await?;
        let config = config_file::load(file).and_then(|config| {
            network.check_host(&config)?;
            Ok(config)
        });
        let config =
            self.require("file", config, |_| format!("{} suits this host", file.display()));
        let Some(config) = config else { return Ok(()) };
        self.0.extend(host::examine(&config, &network, is_forwarding));

        let patients = match running {
            Some(running) => running.patients,
            None => self.patients(&config, kernel.now()?).await?,
        };
        let network = survey(&mut watcher, network, &config, &patients).await?;
        self.0.extend(route_findings(&config, &network));
        if let Err(error) = network.check_owned(&config) {
            self.0.push(Finding::refusal(Level::Fault, "file", "", &error.to_string()));
        }
        let planned = Patient::trials(&patients, &config, &network);
        let answers = trials::run(planned.iter().flatten().flat_map(|trials| trials.all()))?;
        self.0.extend(backend_findings(&patients, &planned, &answers));
        Ok(())
    }

    fn require<T>(
        &mut self,
        check: &'static str,
        outcome: Result<T>,
        describe: impl FnOnce(&T) -> String,
    ) -> Option<T> {
        self.0.push(match &outcome {
            Ok(value) => Finding::new(Level::Ok, check, "", describe(value)),
            Err(error) => Finding::refusal(Level::Fault, check, "", &format!("{error:#}")),
        });
        outcome.ok()
    }

    /// Looks up host names and asks sentinels, as a controller would.
    async fn patients(&mut self, config: &Config, now: Now) -> Result<Vec<Patient>> {
        let ((mut discovery, mut found), mut answers) = (Discovery::new(), Answers::default());
        discovery.ask(config.questions().collect(), &answers);
        while discovery.questions().any(|question| !answers.contains_key(question)) {
            answers.extend(found.recv().await);
        }
        for (question, trouble) in
            answers.iter().filter_map(|(q, it)| Some((q, it.trouble.as_ref()?)))
        {
            let finding = Finding::new(
                Level::Fault,
                "lookup",
                "",
                format!("cannot find {question}: {trouble}"),
            );
            self.0.push(finding.fixed_by("correct the name, or see that this host can ask for it"));
        }
        if config.is_clustered() {
            let finding =
                Finding::new(Level::Warning, "backends", "", "a cluster's are not in this file");
            self.0.push(
                finding.fixed_by("run `turnout doctor` without a file, while the member runs"),
            );
        }
        let blueprint = Arc::new(Blueprint::new(config.resolved(&answers), None));
        Ok(Patient::all(&Legacy::default().configure(&blueprint, false, now)?))
    }
}

/// The routes and next hops, as far as they can be known.
async fn survey(
    watcher: &mut Watcher,
    mut network: Arc<Network>,
    config: &Config,
    patients: &[Patient],
) -> Result<Arc<Network>> {
    let mut wanted = Wanted::default();
    wanted.add(config, patients.iter().map(|patient| patient.address));
    watcher.watch(wanted);
    while !watcher.has_routes(&network) {
        network = watcher.changed().await?;
    }
    let resolved = async {
        while !Watcher::has_neighbours(&network) {
            network = watcher.changed().await?;
        }
        anyhow::Ok(())
    };
    timeout(SURVEY, resolved).await.unwrap_or(Ok(()))?;
    Ok(network)
}
