//! The samples for `turnout import` are files that the real programs accept, and what it makes of
//! them forwards.

use anyhow::{Context, Result};
use xtask::{
    cargo,
    lab::{Family, Lab, MinimalLab, SERVICE, Turnout},
    setup,
};

pub fn sample(name: &str) -> String {
    format!("'{}/lb-user/tests/import/{name}'", cargo::workspace().display())
}

#[test]
fn the_real_programs_accept_the_samples() -> Result<()> {
    let lab = MinimalLab::new()?;
    let node = &lab.balancer;
    // Their tests bind, and would write logs.
    node.set_sysctl("ipv4/ip_nonlocal_bind", 1)?;
    node.run("mount -t tmpfs tmpfs /var/log")?;
    node.run("mkdir -p /var/log/nginx /var/lib/nginx")?;
    let stream = setup::nginx_stream_module().context("nginx lacks its stream module")?;
    let nginx = sample("nginx/nginx.conf");
    node.run(&format!("nginx -t -e stderr -g 'load_module {};' -c {nginx}", stream.display()))?;
    node.run(&format!("haproxy -c -f {}", sample("haproxy.cfg")))?;
    node.run(&format!("keepalived --config-test -f {}", sample("keepalived/keepalived.conf")))?;
    Ok(())
}

#[test]
fn an_imported_file_shares_connections_by_its_weights() -> Result<()> {
    let lab = Lab::new(2)?;
    let _servers = [lab.backends[0].start_nginx()?, lab.backends[1].start_nginx()?];
    let [heavy, light] = [0, 1].map(|index| lab.backends[index].address.v4);
    let pool = format!("upstream web {{ server {heavy}:80 weight=3; server {light}:80; }}");
    lab.balancer.write("/run/lab/old.conf", pool + "server { listen 80; proxy_pass web; }")?;
    let options = format!("--interface lan0 --address {}", SERVICE.v4);
    let file = lab.balancer.run(&format!("turnout import nginx /run/lab/old.conf {options}"))?;
    let _turnout = Turnout::started(&lab.balancer, &file)?;
    let spread = lab.client.spread(SERVICE.port(Family::V4, 80), 40)?;
    assert_eq!(spread, [("web-1".into(), 30), ("web-2".into(), 10)].into());
    Ok(())
}
