//! Each member may be told something else by its name server, or by a busy backend.

use anyhow::Result;
use xtask::lab::{Lab, Members, wait_until};

use super::{BACKENDS, LONG_LEASE, wait_for_table, web};

#[test]
fn all_go_by_the_leaders_lookups_and_its_reading_of_load() -> Result<()> {
    let lab = Lab::new(3)?;
    let load = "server { listen 81; set $load 0; if ($remote_addr = 10.0.0.2) { set $load 50; } \
                add_header X-Load $load; return 200; }";
    let servers = lab.backends.iter().zip([load, "server { listen 81; return 200; }", ""]);
    let _servers = servers
        .map(|(node, more)| node.start_nginx_with(&[80], more))
        .collect::<Result<Vec<_>>>()?;
    let rig = Members::start(lab, 2, LONG_LEASE)?;
    // The mount is in the member's own namespace, so the host's file stays as it is.
    for (node, found) in rig.nodes.iter().zip([&BACKENDS[..2], &BACKENDS[2..]]) {
        node.write(
            "/run/lab/hosts",
            String::from_iter(found.iter().map(|it| format!("{it} web.test\n"))),
        )?;
        node.run("mount --no-mtab --bind /run/lab/hosts /etc/hosts")?;
    }
    rig.apply(&web("web.test", "").replace("'tcp'", "'http', port = 81, load_header = 'X-Load'"))?;
    wait_for_table(&rig.members, &BACKENDS[..2])?;
    wait_until("lb-2 heeds the load that lb-1 was told of", || {
        Ok(rig.members[1].backend("web", BACKENDS[0])?["portion"] == 0.5)
    })?;
    wait_for_table(&rig.members, &BACKENDS[..2])
}
