//! A routed site: a cluster of balancers that share flows, each with BIRD, behind an ECMP router.

use anyhow::{Context, Result};
use serde_json::Value;

use super::{BgpRouter, Family, INTERFACE, Lab, Members, Process, SERVICE, Turnout};

const KEY: &str = "the key of a lab that nothing else can reach";

/// Members go by their index: 0 is `lb-1`.
pub struct Site {
    /// `None` while the member has no power.
    birds: Vec<Option<Process>>,
    pub router: BgpRouter,
    pub cluster: Members,
}

impl Site {
    pub const MEMBERS: u8 = 3;
    pub const SYNC: &str = "[sync]\nlisten = '0.0.0.0:7400'\nkey_file = 'sync.key'\n";

    /// Returns with no services yet. `lb-1` leads.
    pub fn start(lab: Lab) -> Result<Self> {
        let mut cluster = Members::prepare(lab, Self::MEMBERS)?;
        cluster.members = cluster.nodes.iter().map(Turnout::new).collect();
        let router = BgpRouter::start(&cluster.lab, &cluster.nodes)?;
        let mut site =
            Self { birds: cluster.nodes.iter().map(|_| None).collect(), router, cluster };
        for member in 0..site.birds.len() {
            site.cluster.nodes[member].write("/run/lab/sync.key", KEY)?;
            site.cluster.members[member].write(&site.file(member))?;
            site.power_on(member)?;
            site.leader()?;
        }
        Ok(site)
    }

    /// A member's own file, which ends with [`Site::SYNC`].
    pub fn file(&self, member: usize) -> String {
        format!(
            "interface = '{INTERFACE}'\nmax_flows = 65536\n{}node = 'lb-{}'\n\
             [announce]\ntable = 100\n{}",
            self.cluster.etcd.table(),
            member + 1,
            Self::SYNC
        )
    }

    /// The members that have power.
    pub fn live(&self) -> Vec<usize> {
        (0..self.birds.len()).filter(|member| self.birds[*member].is_some()).collect()
    }

    /// Waits until a member that has power leads.
    pub fn leader(&self) -> Result<usize> {
        let leader = |status: &Value| {
            self.live().into_iter().find(|member| status["leader"] == format!("lb-{}", member + 1))
        };
        let status = self.cluster.wait_for("a live member leads", |it| leader(it).is_some())?;
        leader(&status).context("there is no leader")
    }

    /// Waits until the live members, and no others, are in the cluster, agree, and get traffic.
    pub fn wait_until_whole(&self) -> Result<()> {
        let live = self.live();
        self.cluster.wait_for("the live members agree", |status| {
            status["members"].as_array().is_some_and(|members| members.len() == live.len())
                && status["leader"].is_string()
                && status["tables_agree"] == true
        })?;
        self.router.wait_for_paths(SERVICE, &live)
    }

    /// The member says nothing to anyone, and keeps only what is on its disk.
    pub fn cut_power(&mut self, member: usize) -> Result<()> {
        let node = &self.cluster.nodes[member];
        self.cluster.lab.set_plugged(node, false)?;
        self.birds[member] = None;
        self.cluster.members[member].cut_power()?;
        for family in Family::BOTH {
            node.run(&format!("{} route flush table all proto 84", family.ip()))?;
        }
        Ok(())
    }

    pub fn power_on(&mut self, member: usize) -> Result<()> {
        let node = &self.cluster.nodes[member];
        self.cluster.lab.set_plugged(node, true)?;
        self.birds[member] = Some(node.start_bird()?);
        self.cluster.members[member].start()
    }
}
