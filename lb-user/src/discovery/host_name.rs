//! Resolves a host name again whenever its answer runs out.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use hickory_resolver::{Resolver, proto::rr::RecordType};
use lb_core::{config::Endpoint, discovery::Answer};
use tokio::time::{Instant, sleep_until, timeout};

use super::Teller;

/// Between two lookups. `/etc/hosts` has no TTL, so it gets the longest.
const SHORTEST_WAIT: Duration = Duration::from_secs(1);
const LONGEST_WAIT: Duration = Duration::from_secs(300);
const AFTER_A_FAILURE: Duration = Duration::from_secs(2);
const PATIENCE: Duration = Duration::from_secs(12);
/// An address that has gone stays this long beside a new one, which must first pass its checks.
const OVERLAP: Duration = Duration::from_secs(2);

pub(super) async fn follow(name: Arc<str>, mut teller: Teller) {
    loop {
        let (answer, valid_until) = look_up(&name, &teller.last.endpoints).await;
        let is_new = |endpoint| !teller.last.endpoints.contains(endpoint);
        let both: BTreeSet<_> =
            answer.endpoints.iter().chain(&teller.last.endpoints).copied().collect();
        if answer.endpoints.iter().any(is_new) && both.len() > answer.endpoints.len() {
            teller.tell(Answer { endpoints: both, ..answer.clone() });
            sleep_until(Instant::now() + OVERLAP).await;
        }
        teller.tell(answer);
        let now = Instant::now();
        sleep_until(valid_until.clamp(now + SHORTEST_WAIT, now + LONGEST_WAIT)).await;
    }
}

/// A family whose lookup fails keeps its `last` addresses, and so do both if there are none at all.
async fn look_up(name: &str, last: &BTreeSet<Endpoint>) -> (Answer, Instant) {
    let (ipv4, ipv6) =
        tokio::join!(addresses(name, RecordType::A), addresses(name, RecordType::AAAA));
    let (mut endpoints, mut trouble) = (BTreeSet::new(), None);
    let mut valid_until = Instant::now() + LONGEST_WAIT;
    for (found, is_ipv4) in [(ipv4, true), (ipv6, false)] {
        match found {
            Ok(Some((found, until))) => {
                endpoints.extend(found);
                valid_until = valid_until.min(until);
            }
            Ok(None) => {}
            Err(why) => {
                let kept = last.iter().filter(|it| it.address.is_ipv4() == is_ipv4);
                let count = endpoints.len();
                endpoints.extend(kept);
                // Some servers fail every question for a family that they do not have.
                if is_ipv4 || endpoints.len() > count || endpoints.is_empty() {
                    trouble.get_or_insert(why);
                }
            }
        }
    }
    if endpoints.is_empty() {
        endpoints.extend(last);
        trouble.get_or_insert("there is no such name, or it has no address".to_owned());
    }
    if trouble.is_some() {
        valid_until = Instant::now() + AFTER_A_FAILURE;
    }
    (Answer { endpoints, trouble: trouble.map(Into::into) }, valid_until)
}

/// `None` if the name has none of this kind.
async fn addresses(
    name: &str,
    kind: RecordType,
) -> Result<Option<(Vec<Endpoint>, Instant)>, String> {
    // A new resolver follows changes to `/etc/resolv.conf` and `/etc/hosts`, and has no cache.
    let lookup = async { Resolver::builder_tokio()?.build()?.lookup(name, kind).await };
    match timeout(PATIENCE, lookup).await {
        Ok(Ok(lookup)) => {
            let found = lookup
                .answers()
                .iter()
                .filter_map(|record| record.data.ip_addr().map(Endpoint::from));
            Ok(Some((found.collect(), lookup.valid_until().into())))
        }
        Ok(Err(error)) if error.is_no_records_found() => Ok(None),
        Ok(Err(error)) => Err(error.to_string()),
        Err(_) => Err("no name server answers".to_owned()),
    }
}
