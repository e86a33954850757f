//! The metrics of a cluster, which have no samples on a balancer that is in none.

use super::exposition::{Exposition, Labels};
use crate::{cluster::ClusterStatus, status::Status};

pub(super) fn metrics(out: &mut Exposition, status: &Status) {
    let cluster = status.cluster.as_ref();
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
