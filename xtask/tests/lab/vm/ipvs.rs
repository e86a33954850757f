//! `turnout import` reads what the kernel's IPVS gives back.

use anyhow::Result;
use xtask::lab::{Node, Subnet};

use crate::import::sample;

#[test]
fn saved_rules_import_as_those_that_were_restored() -> Result<()> {
    let (node, rules) = (Node::new("director", Subnet::NEAR.balancer())?, sample("ipvsadm.rules"));
    node.run(&format!("sh -c \"ipvsadm --restore < {rules}\""))?;
    let import = |source: &str| -> Result<Vec<String>> {
        let toml = node.run(&format!("sh -c \"{source} | turnout import ipvsadm -\""))?;
        // The kernel keeps an order of its own.
        let mut lines: Vec<_> =
            toml.lines().filter(|line| !line.starts_with('#')).map(String::from).collect();
        lines.sort();
        Ok(lines)
    };
    let saved = import("ipvsadm --save -n")?;
    assert!(saved.contains(&"forward = \"gue\"".into()), "{saved:#?}");
    assert_eq!(saved, import(&format!("cat {rules}"))?);
    Ok(())
}
