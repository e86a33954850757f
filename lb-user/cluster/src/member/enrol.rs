//! Taking a name in the cluster.

use std::time::Duration;

use anyhow::{Context, Result};
use lb_core::cluster::{Enrolment, Key, Revision};
use tokio::time::sleep;

use super::{Shared, Trouble};
use crate::etcd::{Client, Guard, LeaseId};

const POLL: Duration = Duration::from_millis(250);

pub struct Enrolled {
    pub lease: LeaseId,
    /// Whether the lease was there before this session.
    pub is_adopted: bool,
    /// Each session writes the member's key anew, and all its other writes depend on this revision.
    /// A request that an earlier session left on the way thus changes nothing.
    pub revision: Revision,
}

/// Carries on with the lease of this data plane, if it still has one. Otherwise it waits until the
/// name is free.
pub async fn enrol(client: &Client, member: &Shared) -> Result<Enrolled> {
    let (key, rival) = (Key::Member(member.node.clone()), Key::Rival(member.node.clone()));
    let (span, mut waiting) = (member.config.lease, None);
    let (lease, modified) = loop {
        let Some(found) = client.get(&key).await? else {
            break (if let Some(lease) = waiting { lease } else { client.grant(span).await? }, 0);
        };
        let holder: Enrolment = serde_json::from_slice(&found.value)?;
        if holder == member.enrolment {
            break (found.lease, found.mod_revision);
        }
        // With a new `lease`, it waits for itself: its fence may stand as far off as the old one.
        let is_other = holder.identity != member.enrolment.identity;
        match waiting {
            Some(lease) => drop(client.renew(lease, span, &rival).await?),
            None if is_other => {
                let lease = *waiting.insert(client.grant(span).await?);
                let notice = rival.clone().with(&member.enrolment.host);
                client.when(&[]).write(notice, lease).commit().await?;
                member.tell(Trouble::NameTaken(member.node.clone(), holder));
            }
            None => member.tell(Trouble::Etcd("waiting for the lease before to end".into())),
        }
        sleep(POLL).await;
    };
    let mut entry = client.when(&[Guard::modified_at(&key, modified)]);
    if waiting.is_some() {
        entry = entry.write((rival, None), 0);
    }
    let revision = entry.write(key.with(&member.enrolment), lease).commit().await?;
    let revision = revision.context("the member's key changed as it joined")?;
    Ok(Enrolled { lease, is_adopted: modified != 0, revision })
}
