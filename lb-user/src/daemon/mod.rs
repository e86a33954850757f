//! `turnout run`: the controller, and all that talks to it from outside.

mod capture;
mod reloader;
mod server;
mod systemd;

use std::path::Path;

use anyhow::{Context, Result};
use reloader::Reloader;
use server::Server;
use tokio::{
    select,
    signal::unix::{SignalKind, signal},
};
use tracing::info;

use crate::{
    cluster::Cluster,
    config_file, controller,
    dataplane::Pins,
    host::{memory, requirements},
    instance::Instance,
    runtime::{stop_signal, task::Task},
    web::Web,
};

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
            return anyhow::Ok((controller::start(instance, config, force, None).await?, None));
        };
        let cluster = Cluster::join(instance, settings, &file).await?;
        let start =
            async |config, force| controller::start(instance, config, force, Some(&cluster)).await;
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
    tokio::spawn(memory::keep_giving_back());
    tokio::spawn(systemd::keep_informed(handle.clone()));
    let reloader = Reloader::new(handle.clone(), file, web);
    let server = Server::new(handle, reloader.clone());
    tokio::spawn(server.serve(listener));
    let follower = cluster.clone().map(|it| Task::spawn(reloader.clone().follow(it)));
    tokio::spawn(async move {
        while hang_ups.recv().await.is_some() {
            // It logs the outcome itself.
            let _ = reloader.reload(false).await;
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
    let detached = controller::remove_all(instance).inspect(|()| info!("detached"));
    if let Some(cluster) = cluster.filter(|_| detached.is_ok()) {
        cluster.member.leave().await;
    }
    drop(lock);
    request.answer(detached).await;
    Ok(())
}
