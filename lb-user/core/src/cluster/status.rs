//! A cluster's part of `status`, and all of `cluster status`.

use std::{collections::BTreeMap, fmt, net::SocketAddr};

use serde::{Deserialize, Serialize};

use super::{Dissent, Ledger, Revision};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ClusterStatus {
    pub name: String,
    /// The member that reports, if one does.
    pub node: Option<String>,
    /// Without a lease it goes by its own verdicts, and the rest is what it last heard.
    pub connected: bool,
    pub leader: Option<String>,
    pub epoch: Option<Revision>,
    pub tables_agree: bool,
    pub problems: Vec<String>,
    pub members: Vec<MemberStatus>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct MemberStatus {
    pub node: String,
    pub sync: Option<SocketAddr>,
    /// Its tables are those of most members.
    pub agrees: bool,
    pub holds_claims: bool,
    pub problem: Option<String>,
}

impl ClusterStatus {
    pub fn new(name: &str, ledger: &Ledger, dissent: &BTreeMap<String, Dissent>) -> Self {
        let members = ledger.members.keys().map(|node| {
            let Dissent { differs, problem } = dissent.get(node).cloned().unwrap_or_default();
            let (sync, holds_claims) =
                (ledger.peers.get(node).copied(), ledger.holders.contains(node));
            MemberStatus { node: node.clone(), sync, agrees: !differs, holds_claims, problem }
        });
        let members: Vec<_> = members.collect();
        let rivals = ledger.rivals.iter().map(|(node, host)| {
            format!("a second balancer, on {host}, has the node name {node:?}; give it its own")
        });
        Self {
            name: name.to_owned(),
            node: None,
            connected: true,
            leader: ledger.leader.as_ref().map(|leader| leader.value.to_string()),
            epoch: ledger.leader.as_ref().map(|leader| leader.created),
            tables_agree: members.iter().all(|member| member.agrees),
            problems: rivals.collect(),
            members,
        }
    }
}

impl fmt::Display for ClusterStatus {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "cluster {}: ", self.name)?;
        if !self.connected {
            return f.write_str("no lease, so this balancer goes by its own checks");
        }
        match self.members.len() {
            0 => return f.write_str("no members"),
            1 => f.write_str("1 member, ")?,
            members => write!(f, "{members} members, ")?,
        }
        match &self.leader {
            Some(leader) => write!(f, "led by {leader}, ")?,
            None => f.write_str("no leader, ")?,
        }
        f.write_str(if self.tables_agree { "tables agree" } else { "tables differ" })
    }
}
