//! Makes a configuration from the file or from a cluster's services, and hands it to the engine.

use std::{path::PathBuf, sync::Arc};

use anyhow::{Result, ensure};
use lb_cluster::Published;
use lb_core::{config::Config, events::Event, state::Blueprint};
use tokio::{sync::Mutex, task::spawn_blocking};

use crate::{
    cluster::Cluster,
    config_file,
    controller::{Freshness, Handle, Snapshot},
    web::Web,
};

pub struct Reloader {
    controller: Handle,
    pub file: PathBuf,
    /// Reloads read the file and take effect in the same order.
    reloading: Mutex<Web>,
}

impl Reloader {
    pub fn new(controller: Handle, file: PathBuf, web: Web) -> Arc<Self> {
        Arc::new(Self { controller, file, reloading: Mutex::new(web) })
    }

    pub async fn follow(self: Arc<Self>, cluster: Arc<Cluster>) {
        cluster.follow(|published| self.apply(&cluster, published)).await;
    }

    /// Always by force. `cluster apply` has asked for that if the step from the services before
    /// needs it, and a member that has missed a step has no other way to catch up.
    async fn apply(&self, cluster: &Arc<Cluster>, published: Arc<Published>) -> Result<()> {
        let (own, services) = (cluster.clone(), published.clone());
        let load = move |running: &Config| own.with(running, Some(&services.files));
        self.switch("the cluster's services".into(), true, load, cluster.accept(&published)).await
    }

    pub async fn reload(&self, force: bool) -> Result<()> {
        let cluster = self.controller.snapshot(Freshness::Latest).await?.cluster;
        let file = self.file.clone();
        let load = move |running: &Config| {
            let own = config_file::load(&file)?;
            ensure!(
                own.cluster == running.cluster,
                "a change to [cluster] takes a restart of the controller"
            );
            cluster.map_or(Ok(own.clone()), |cluster| cluster.complete(&own))
        };
        self.switch(self.file.display().to_string(), force, load, async {}).await
    }

    /// Puts in force what `load` makes of the running configuration. If that works, `done` runs
    /// before any other reload begins.
    async fn switch(
        &self,
        file: String,
        force: bool,
        load: impl FnOnce(&Config) -> Result<Config> + Send + 'static,
        done: impl Future<Output = ()>,
    ) -> Result<()> {
        let mut web = self.reloading.lock().await;
        let reloaded = async {
            let state = self.controller.snapshot(Freshness::Latest).await?;
            let blueprint =
                spawn_blocking(move || blueprint(load(state.balancer.config())?, &state)).await??;
            let http = web.prepare(&blueprint.config)?;
            self.controller.apply(blueprint, force).await?;
            web.serve(http, &self.controller);
            done.await;
            anyhow::Ok(())
        }
        .await;
        let error = reloaded.as_ref().err().map(|error| format!("{error:#}"));
        self.controller.report(Event::Reload { file, error }).await?;
        reloaded
    }
}

pub fn blueprint(config: Config, running: &Snapshot) -> Result<Arc<Blueprint>> {
    running.network.check_host(&config)?;
    Ok(Arc::new(Blueprint::new(config.resolved(&running.answers), Some(&running.balancer))))
}
