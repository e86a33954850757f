//! The controller. One task, the [`engine`], owns the state:
//!
//! ```text
//! file, health, netlink, commands --> state --pure--> next state --diff--> maps
//!                                       ^                                   |
//!                                       +------- clocks and sweeps ---------+
//! ```

mod drain_file;
mod engine;
mod events;
mod handle;
mod herald;
mod monitor;
mod notifier;
mod reports;
mod severed;
mod shortages;
mod start;
mod sweeper;
mod systemd;
mod wiring;

use std::path::Path;

use anyhow::{Context, Result};
use drain_file::DrainFile;
pub use handle::{Freshness, Handle, Snapshot};
use tokio::{
    select,
    signal::unix::{SignalKind, signal},
};
use tracing::info;

use crate::{
    cluster::Cluster,
    config_file,
    control::server::{self, Server},
    dataplane::Pins,
    host::{Settings, requirements, reserved_ports::ReservedPorts},
    instance::Instance,
    probes::Paths,
    web::Web,
};

/// `turnout run`.
pub async fn run(instance: &Instance, file: &Path, force: bool) -> Result<()> {
    let config = config_file::load(file)?;
    requirements::root()?;
    requirements::kernel()?;
    requirements::raise_descriptor_limit()?;
    let file = std::path::absolute(file)?;

    let mut hang_ups = signal(SignalKind::hangup())?;
    let mut stop = std::pin::pin!(stop_signal()?);
    let lock = instance.lock()?.with_context(|| {
        format!(
            "a controller is already running for {instance}; give a second one its own --instance"
        )
    })?;
    let listener = server::bind(instance)?;
    let mut web = Web::default();
    let http = web.prepare(&config)?;

    let pins = Pins::of(instance);
    let start = async {
        let Some(settings) = config.cluster.clone() else {
            return anyhow::Ok((start::start(instance, config, force, None).await?, None));
        };
        let cluster = Cluster::join(instance, settings, &file).await?;
        let start =
            async |config, force| start::start(instance, config, force, Some(&cluster)).await;
        Ok((cluster.start_with(&config, force, start).await?, Some(cluster)))
    };
    let started = select! {
        started = start => started.map(Some),
        () = &mut stop => Ok(None),
    };
    if pins.is_empty() {
        pins.remove()?;
    }
    let Some(((mut engine, handle), cluster)) = started? else {
        info!("stopped while starting; nothing has changed");
        return Ok(());
    };

    web.serve(http, &handle);
    tokio::spawn(handle.clone().measure_rates());
    tokio::spawn(systemd::keep_informed(handle.clone()));
    let server = Server::new(handle, file, web);
    tokio::spawn(server.clone().serve(listener));
    let follower = cluster.clone().map(|it| crate::task::Task::spawn(it.follow(server.clone())));
    tokio::spawn(async move {
        while hang_ups.recv().await.is_some() {
            // It logs the outcome itself.
            let _ = server.reload(false).await;
        }
    });
    let request = select! {
        detach = engine.run() => detach.context("the controller failed, but forwarding goes on")?,
        () = &mut stop => {
            info!("the controller is exiting, but forwarding goes on; `turnout detach` ends it");
            if let Some(cluster) = cluster {
                cluster.member.pause().await;
            }
            return Ok(());
        }
    };

    drop((engine, follower));
    let detached = remove_all(instance).inspect(|()| info!("detached"));
    if let Some(cluster) = cluster.filter(|_| detached.is_ok()) {
        cluster.member.leave().await;
    }
    drop(lock);
    request.answer(detached).await;
    Ok(())
}

/// Ends forwarding, and removes what an instance keeps on the host. It must be locked.
pub fn remove_all(instance: &Instance) -> Result<()> {
    herald::Herald::release(instance)?;
    Pins::of(instance).remove()?;
    Paths::release(instance)?;
    Settings::read(instance)?.release()?;
    ReservedPorts::of(instance).release()?;
    DrainFile::remove(instance)
}

pub fn stop_signal() -> Result<impl Future<Output = ()>> {
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    let mut quit = signal(SignalKind::quit())?;
    Ok(async move {
        select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
            _ = quit.recv() => {}
        }
    })
}
