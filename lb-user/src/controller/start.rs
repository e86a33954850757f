//! From a checked file to a configuration in force, on a cold start or after another controller.

use std::{sync::Arc, time::Duration};

use anyhow::Result;
use lb_core::{
    config::{Config, XdpMode},
    state::{Blueprint, Legacy, Scope},
};
use tokio::{
    select,
    time::{Instant, sleep, sleep_until},
};
use tracing::info;

use super::{
    Handle,
    drain_file::DrainFile,
    engine::{Engine, Started},
    herald::Herald,
    monitor::Monitor,
    wiring::Wiring,
};
use crate::{
    cluster::{Cluster, Liaison},
    dataplane::{Change, Inheritance, Kernel, Pins},
    host::reserved_ports::ReservedPorts,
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

    let deadline = monitor.follow([&balancer]);
    while !monitor.is_ready(deadline) {
        select! {
            news = monitor.changed() => drop(news?),
            () = sleep_until(deadline), if Instant::now() < deadline => {}
        }
    }
    monitor.network.check_backends(balancer.config())?;
    while !herald.part_for(balancer.config()) {
        sleep(Duration::from_millis(50)).await;
    }

    let reserved_ports = ReservedPorts::of(instance);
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
        let attempt = wiring.around(config, network, config.xdp == XdpMode::Generic, || {
            reserved_ports.around(config, network, take_over)
        });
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
    Ok(Engine::new(Started {
        balancer,
        data_plane,
        kernel,
        monitor,
        drain_file,
        reserved_ports,
        wiring,
        herald,
        sync,
    }))
}
