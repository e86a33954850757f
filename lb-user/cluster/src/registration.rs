//! `cluster register`: keeps a backend in a service, under a lease.

use std::{convert::Infallible, pin::pin, time::Duration};

use anyhow::{Result, bail, ensure};
use lb_core::{
    cluster::{Key, Manifest},
    config::{ClusterConfig, Endpoint},
};
use tokio::{
    select,
    time::{sleep_until, timeout},
};
use tracing::{info, warn};

use crate::etcd::{Backoff, Client, LeaseId};

const FAREWELL: Duration = Duration::from_secs(2);

struct Registration<'a> {
    config: &'a ClusterConfig,
    key: Key,
    held: Option<(Client, LeaseId)>,
    /// What was last logged.
    trouble: Option<String>,
}

/// Until `stop`, and through any absence of etcd. It fails only if the service takes no such backend.
pub async fn register(
    config: &ClusterConfig,
    service: &str,
    endpoint: Endpoint,
    stop: impl Future<Output = ()>,
) -> Result<()> {
    let key = Key::Registered(service.to_owned(), endpoint);
    let mut registration = Registration { config, key, held: None, trouble: None };
    select! {
        refusal = registration.keep(service, endpoint) => return refusal.map(drop),
        () = pin!(stop) => {}
    }
    if let Some((client, lease)) = registration.held {
        match timeout(FAREWELL, client.revoke(lease)).await {
            Ok(Ok(())) => info!("no longer registered"),
            _ => warn!("etcd does not answer; the registration ends with its lease"),
        }
    }
    Ok(())
}

impl Registration<'_> {
    async fn keep(&mut self, service: &str, endpoint: Endpoint) -> Result<Infallible> {
        let mut backoff = Backoff::new(self.config.lease);
        loop {
            let Err(error) = match self.connect().await {
                Ok((client, manifest)) => {
                    if self.held.is_none() {
                        check(manifest, service, endpoint)?;
                    }
                    self.hold(client).await
                }
                Err(error) => Err(error),
            };
            let trouble = format!("{error:#}");
            if self.trouble.replace(trouble.clone()).is_none_or(|last| last != trouble) {
                warn!("{trouble}; trying again");
            }
            backoff.wait().await;
        }
    }

    async fn connect(&self) -> Result<(Client, Option<Manifest>)> {
        let client = Client::connect(self.config).await?;
        let manifest = client.get_json(Key::Services).await?.0;
        Ok((client, manifest))
    }

    async fn hold(&mut self, client: Client) -> Result<Infallible> {
        let span = self.config.lease;
        let lease = client.grant(span).await?;
        // A key that still exists keeps its age, and so its place in line.
        client.when(&[]).put(&self.key, Vec::new(), lease).commit().await?;
        (self.held, self.trouble) = (Some((client.clone(), lease)), None);
        info!("registered");
        loop {
            let renewal = client.renew(lease, span, &self.key).await?;
            ensure!(renewal.modified.is_some(), "the registration has been removed");
            sleep_until(renewal.next).await;
        }
    }
}

fn check(manifest: Option<Manifest>, service: &str, endpoint: Endpoint) -> Result<()> {
    let Some(Manifest { open, .. }) = manifest else {
        warn!("the cluster has no services yet");
        return Ok(());
    };
    match open.get(service) {
        Some(false) if endpoint.port.is_some() => {
            bail!(
                "only NAT can change a port, and service {service:?} has none; leave the port out"
            )
        }
        Some(_) => Ok(()),
        None => bail!(
            "the cluster has no service {service:?} with backends = \"registered\"; it has: {}",
            lb_core::text::list(open.keys().map(String::as_str))
        ),
    }
}
