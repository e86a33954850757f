//! From a checked file to a configuration in force, on a cold start or after another controller.

use std::{sync::Arc, time::Duration};

use anyhow::Result;
use lb_core::{
    config::{Config, XdpMode},
    state::{Balancer, Blueprint, Legacy, Scope},
};
use tokio::{
    select,
    sync::mpsc,
    time::{Instant, sleep, sleep_until},
};
use tracing::info;

use super::Engine;
use crate::{
    cluster::{Cluster, Liaison},
    controller::{
        Handle, drain_file::DrainFile, events::Events, herald::Herald, monitor::Monitor,
        shortages::Shortages, sweeper::Sweeper, wiring::Wiring,
    },
    dataplane::{Change, Inheritance, Kernel, Pins},
    instance::Instance,
    sync::Synchronizer,
};

pub async fn start(
    instance: &Instance,
    config: Config,
    force: bool,
    cluster: Option<&Arc<Cluster>>,
) -> Result<(Engine, Handle)> {
    let mut monitor =
        Monitor::start(instance, cluster.cloned().map(Liaison::new).transpose()?).await?;
    monitor.network.check_host(&config)?;
    let mut drain_file = DrainFile::read(instance)?;
    let kernel = Arc::new(Kernel::open()?);
    let pins = Pins::of(instance);
    pins.create()?;
    let (mut inheritance, legacy) = Inheritance::find(pins, &kernel)?;
    if let Some((cluster, legacy)) = cluster.zip(legacy.as_ref()).filter(|_| !force) {
        cluster.refuse_to_forget(legacy.services.len())?;
    }
    let mut herald = Herald::start(instance, &config, legacy.is_some())?;

    let mut sync = Synchronizer::new(kernel.clone(), legacy.is_none());
    let prepared = sync.prepare(&config)?;

    let last_answers = legacy.as_ref().map(Legacy::answers).unwrap_or_default();
    monitor.find_backends(&config, &last_answers).await?;
    let blueprint = Arc::new(Blueprint::new(config.resolved(&monitor.answers), None));
    let now = kernel.now()?;
    let balancer = match &legacy {
        Some(legacy) => legacy.configure(&blueprint, force, now)?,
        // Only a reboot or the loss of the interface leaves the file to know more than the maps.
        None => Legacy::default().configure(&blueprint, force, now)?.with_drained(
            drain_file.drains(),
            true,
            now,
        ),
    };

    first_round(&mut monitor, &balancer).await?;
    monitor.network.check_backends(balancer.config())?;
    while !herald.part_for(balancer.config()) {
        sleep(Duration::from_millis(50)).await;
    }

    let mut wiring = Wiring::of(instance)?;
    monitor.set_obstacles(wiring.known_obstacles(&monitor.network));
    let (balancer, data_plane) = loop {
        let failures = inheritance.shared().map_or(&[][..], |maps| maps.failures());
        let now = kernel.now()?;
        let balancer = monitor.agreed(&balancer, now).step(
            &monitor.facts(failures),
            now,
            Scope::Configuration,
        );
        let (config, network) = (balancer.config(), &monitor.network);
        let change = Change { balancer: &balancer, network, force };
        let take_over = || inheritance.take_over(kernel.clone(), change, monitor.path_reports());
        let attempt = wiring.switch(config, network, config.xdp == XdpMode::Generic, take_over);
        if !monitor.learns_from(&attempt) {
            break (balancer, attempt?);
        }
        inheritance = Inheritance::find(Pins::of(instance), &kernel)?.0;
    };
    wiring.settle(balancer.config(), &monitor.network, &data_plane);

    sync.configure(prepared, &balancer, &data_plane);
    drain_file.keep_up(&balancer);
    let adopted = if legacy.is_some() { ", with the state of the controller before" } else { "" };
    info!("forwarding {}{adopted}", lb_core::text::count(balancer.services().len(), "service"));
    let (sender, commands) = mpsc::unbounded_channel();
    let engine = Engine {
        sweeper: Sweeper::new(kernel.clone(), legacy.is_some() || balancer.is_tracking()),
        events: Events::start(&balancer),
        shortages: Shortages::default(),
        balancer,
        data_plane,
        kernel,
        monitor,
        drain_file,
        wiring,
        herald,
        sync,
        commands,
        reload: None,
        detach: None,
        retry_at: None,
        resolve_at: Some(Instant::now()),
    };
    Ok((engine, Handle(sender)))
}

/// Waits for the backends' first checks and next hops.
async fn first_round(monitor: &mut Monitor, balancer: &Balancer) -> Result<()> {
    let deadline = monitor.follow([balancer]);
    while !monitor.is_ready(deadline) {
        select! {
            news = monitor.changed() => drop(news?),
            () = sleep_until(deadline.at), if Instant::now() < deadline.at => {}
        }
    }
    Ok(())
}
