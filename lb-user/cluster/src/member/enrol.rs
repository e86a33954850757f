//! Taking a name in the cluster.

use std::time::Duration;

use anyhow::{Context, Result};
use lb_core::cluster::{Bulletin, Enrolment, Key, Revision};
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
        if holder.identity == member.enrolment.identity {
            // Its `lease` has changed, and its fence may stand as far off as the old one.
            member.tell(Trouble::Etcd("waiting for the lease before to end".into()));
        } else {
            waiting = Some(contest(client, member, holder, waiting).await?);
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

/// Lets both balancers know that they have one name. Returns the lease of the notice.
async fn contest(
    client: &Client,
    member: &Shared,
    holder: Enrolment,
    lease: Option<LeaseId>,
) -> Result<LeaseId> {
    let (node, span) = (member.node.clone(), member.config.lease);
    let rival = Key::Rival(node.clone());
    let lease = if let Some(lease) = lease { lease } else { client.grant(span).await? };
    if client.renew(lease, span, &rival).await?.modified.is_none() {
        client.when(&[]).write(rival.with(&member.enrolment.host), lease).commit().await?;
    }
    let bulletin = client.get_json::<Bulletin>(Key::Bulletin(node.clone())).await?.0;
    let has_answered = bulletin.is_some_and(|bulletin| bulletin.has_rival);
    member.tell(Trouble::NameTaken { node, holder, has_answered });
    Ok(lease)
}
