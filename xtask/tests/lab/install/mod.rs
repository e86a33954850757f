//! The packages, used far from the checkout.
//!
//! `client -- router -- balancer, web-1`

mod schema;
mod unit;

use std::{fs, os::unix::net::UnixDatagram, time::Duration};

use anyhow::Result;
use xtask::{
    lab::{Family, Lab, Node, SERVICE, Signal, wait_until},
    package::{self, Packages},
};

use self::unit::Unit;
use crate::support::{
    farm::{WEB, service},
    footprint,
};

const ROOT: &str = "/run/lab/root";

fn packages(node: &Node, folder: &tempfile::TempDir) -> Result<Packages> {
    let binary = node.enter(|| Ok(fs::canonicalize("/run/lab/bin/turnout")?))?;
    package::build(&binary, folder.path())
}

/// With all that needs a capability: tunnels, checks on the clients' path, pings, a claimed
/// address, NAT, announcements and a low port.
pub fn demanding_file(lab: &Lab) -> String {
    let web = service("web", &WEB.to_string(), "ipip", &lab.backends, Family::V4);
    let claimed = service("claimed", CLAIMED, "full-nat", &lab.backends, Family::V4);
    format!(
        "interface = 'lan0'\nhttp = '127.0.0.1:80'\n[announce]\ntable = 100\n\
         {web}check = ['tcp', 'ping']\nwhen_down = 'reject'\n{claimed}"
    )
}

const CLAIMED: &str = "10.0.0.200:80";

pub fn assert_forwards(lab: &Lab) -> Result<()> {
    for address in [&WEB.to_string(), CLAIMED] {
        let fetch = || lab.client.curl(&format!("http://{address}/"));
        wait_until("the client is served", || Ok(fetch().is_ok_and(|name| name == "web-1")))?;
    }
    Ok(())
}

#[test]
fn the_deb_forwards_with_the_capabilities_that_its_units_state() -> Result<()> {
    let (lab, folder) = (Lab::new(1)?, tempfile::tempdir()?);
    let (balancer, backend) = (&lab.balancer, &lab.backends[0]);
    let deb = packages(balancer, &folder)?.deb;
    let dpkg = format!("dpkg --root={ROOT} --force-script-chrootless --log=/dev/null");
    for node in [balancer, backend] {
        node.write(format!("{ROOT}/var/lib/dpkg/status"), "")?;
        node.run(&format!("{dpkg} --install {}", deb.display()))?;
        node.run(&format!("ln -sf {ROOT}/usr/bin/turnout /run/lab/bin/turnout"))?;
    }
    // systemd has done this on a real host.
    balancer.run("mount -t bpf bpf /sys/fs/bpf")?;
    let (untouched, _nginx) = (footprint(balancer)?, backend.start_nginx()?);

    let unit =
        Unit::read(backend, &format!("{ROOT}/usr/lib/systemd/system/turnout-backend.service"))?;
    let options = format!("--address {} --from {}", SERVICE.v4, balancer.address.v4);
    let start = unit.command("ExecStart")?.replace("${INTERFACE}", "lan0");
    backend.run(&start.replace("$OPTIONS", &options))?;

    let unit = Unit::read(balancer, &format!("{ROOT}/usr/lib/systemd/system/turnout.service"))?;
    balancer.write("/run/lab/turnout.toml", demanding_file(&lab))?;
    let manager = balancer.enter(|| Ok(UnixDatagram::bind("/run/lab/notify")?))?;
    manager.set_read_timeout(Some(Duration::from_secs(60)))?;
    let hears = |word: &str| -> Result<()> {
        let mut message = [0; 256];
        while !manager.recv(&mut message).map(|n| message[..n].starts_with(word.as_bytes()))? {}
        Ok(())
    };
    // The second adopts what the first left.
    for _ in 0..2 {
        let mut controller = balancer.spawn(&format!(
            "sh -c 'NOTIFY_SOCKET=/run/lab/notify WATCHDOG_USEC=400000 WATCHDOG_PID=$$ exec {} \
             /run/lab/turnout.toml'",
            unit.command("ExecStart")?.replace("journal", "text")
        ))?;
        ["READY=1", "WATCHDOG=1", "WATCHDOG=1"].into_iter().try_for_each(hears)?;
        balancer.run(&unit.command("ExecReload")?)?;
        assert_forwards(&lab)?;
        controller.signal(Signal::SIGTERM)?;
        let ended = controller.finish()?;
        assert!(ended.code == Some(0) && !ended.stderr.contains("not permitted"), "{ended:?}");
    }
    assert_forwards(&lab)?;
    balancer.run(&format!("{dpkg} --remove turnout"))?;
    assert_eq!(footprint(balancer)?, untouched);
    Ok(())
}

#[test]
fn the_tarball_needs_nothing_beside_it() -> Result<()> {
    let (lab, folder) = (Lab::new(1)?, tempfile::tempdir()?);
    let (node, tarball) = (&lab.balancer, packages(&lab.balancer, &folder)?.tarball);
    node.run(&format!("mkdir {ROOT}"))?;
    node.run(&format!("tar -xf {} -C {ROOT} --strip-components=1", tarball.display()))?;
    // There is no C library in there.
    node.run(&format!("chroot {ROOT} /bin/turnout check /share/doc/turnout/deploy/turnout.toml"))?;
    let page = node.read(format!("{ROOT}/share/man/man1/turnout-drain.1"))?;
    assert!(String::from_utf8(page)?.contains("\\-\\-wait"));
    let completion = format!(
        ". {ROOT}/share/bash-completion/completions/turnout; COMP_WORDS=(turnout det); \
         COMP_CWORD=1; _turnout turnout det turnout; echo $COMPREPLY"
    );
    assert_eq!(node.run(&format!("bash -c '{completion}'"))?, "detach\n");
    node.read(format!("{ROOT}/share/turnout/turnout.schema.json"))?;

    node.run(&format!("ln -sf {ROOT}/bin/turnout /run/lab/bin/turnout"))?;
    lab.backends[0].hold(SERVICE)?;
    let _nginx = lab.backends[0].start_nginx()?;
    let _turnout = xtask::lab::Turnout::started(node, &demanding_file(&lab))?;
    assert_forwards(&lab)
}
