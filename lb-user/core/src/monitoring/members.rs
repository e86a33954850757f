//! The metrics of a cluster and of `[sync]`, which have no samples without those.

use super::exposition::{Exposition, Labels};
use crate::{
    cluster::ClusterStatus,
    status::Status,
    sync::{PeerState, SyncStatus},
};

pub(super) fn metrics(out: &mut Exposition, status: &Status) {
    cluster(out, status.cluster.as_ref());
    sync(out, status.sync.as_ref());
}

/// Its counts of entries start anew with each controller, so they are no counters.
fn sync(out: &mut Exposition, sync: Option<&SyncStatus>) {
    out.add(
        "sync_ready",
        "Whether it has copied the peers' flows, or has given up on them.",
        sync.map(|sync| (Labels::default(), u8::from(sync.ready))),
    );
    let peers = sync.into_iter().flat_map(|sync| &sync.peers).map(|peer| {
        let labels = Labels::default().with("peer", &peer.address.to_string());
        (labels, u8::from(peer.state == PeerState::Synced))
    });
    out.add("sync_peer_up", "Whether flows are shared with the peer.", peers);
}

fn cluster(out: &mut Exposition, cluster: Option<&ClusterStatus>) {
    let mut add = |name, help, value: fn(&ClusterStatus) -> usize| {
        out.add(
            name,
            help,
            cluster.map(|it| (Labels::default().with("cluster", &it.name), value(it))),
        );
    };
    add("cluster_connected", "Whether this member has a lease.", |it| it.connected.into());
    add("cluster_members", "Members that have a lease.", |it| it.members.len());
    add("cluster_leader", "Whether this member leads.", |it| {
        (it.connected && it.leader.is_some() && it.leader == it.node).into()
    });
    add("cluster_tables_agree", "Whether all members' tables agree.", |it| it.tables_agree.into());
    add("cluster_problems", "Problems of the cluster, and of its members.", |it| {
        it.problems.len() + it.members.iter().filter(|member| member.problem.is_some()).count()
    });
}
