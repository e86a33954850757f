//! Who answers ARP and neighbour discovery for claimed addresses.

use std::collections::BTreeSet;

use super::Inbox;
use crate::cluster::Ledger;

/// One member on each subnet. A holder stays one while it can, and then the most senior follows.
pub(super) fn choose(ledger: &Ledger, inbox: &Inbox) -> BTreeSet<String> {
    let mut members = ledger.by_seniority();
    members.sort_by_key(|node| !ledger.holders.contains(*node));
    let (mut holders, mut held) = (BTreeSet::new(), BTreeSet::new());
    for node in members {
        if let Some(bulletin) = inbox.bulletin(node)
            && !bulletin.subnets.is_empty()
            && bulletin.subnets.is_disjoint(&held)
        {
            held.extend(&bulletin.subnets);
            holders.insert(node.to_owned());
        }
    }
    holders
}
