//! Checks take the clients' path through devices that a developer's kernel may lack.

use anyhow::Result;
use xtask::lab::{SERVICE, Turnout};

use super::bond::{ACTIVE_BACKUP, bonded};
use crate::check_paths::{Matrix, wait_until_up};

#[test]
fn on_a_vlan_of_a_bond() -> Result<()> {
    let site = bonded(ACTIVE_BACKUP, ACTIVE_BACKUP)?;
    site.add_vlan("bond0", 10, "802.1q")?;
    let (lab, matrix) = (&site.lab, Matrix::all(SERVICE));
    let _servers = matrix.serve(&lab.backends[0])?;
    let services = matrix.thorough(&lab.backends, 4000);
    let config = format!("interface = ['vlan10', 'bond0']\n{services}");
    wait_until_up(&Turnout::started(&lab.balancer, &config)?, 0)
}
