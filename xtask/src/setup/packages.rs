//! The system packages that the lab runs.

use anyhow::{Result, bail};

use crate::{host, root};

struct Tool {
    program: &'static str,
    apt: &'static str,
    dnf: &'static str,
    pacman: &'static str,
}

const TOOLS: [Tool; 6] = [
    Tool { program: "curl", apt: "curl", dnf: "curl", pacman: "curl" },
    Tool { program: "ethtool", apt: "ethtool", dnf: "ethtool", pacman: "ethtool" },
    Tool { program: "ip", apt: "iproute2", dnf: "iproute", pacman: "iproute2" },
    Tool { program: "nginx", apt: "nginx-light", dnf: "nginx", pacman: "nginx" },
    Tool { program: "setpriv", apt: "util-linux", dnf: "util-linux", pacman: "util-linux" },
    Tool { program: "tc", apt: "iproute2", dnf: "iproute-tc", pacman: "iproute2" },
];

/// Debian's packages start their services, unless `policy-rc.d` forbids it, and enable them.
const APT_INSTALL: &str = r#"
set -e
policy=/usr/sbin/policy-rc.d
if [ ! -e $policy ]; then
    trap 'rm -f $policy' EXIT
    trap 'exit 1' HUP INT TERM
    printf '#!/bin/sh\nexit 101\n' > $policy
    chmod +x $policy
fi
apt-get update -qq || echo "Trying with the package lists at hand" >&2
DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends "$@"
case "$*" in *nginx*)
    systemctl disable nginx 2> /dev/null || update-rc.d nginx disable || true
esac
"#;

pub fn lab_tools() -> Result<()> {
    let missing: Vec<_> = TOOLS.iter().filter(|tool| host::find(tool.program).is_none()).collect();
    if missing.is_empty() {
        return Ok(());
    }
    let names = |name: fn(&Tool) -> &'static str| missing.iter().map(move |tool| name(tool));
    let programs = names(|tool| tool.program).collect::<Vec<_>>().join(", ");
    let mut install = root::command()?;
    if host::find("apt-get").is_some() {
        install.args(["sh", "-c", APT_INSTALL, "sh"]).args(names(|tool| tool.apt));
    } else if host::find("dnf").is_some() {
        install.args(["dnf", "install", "--assumeyes"]).args(names(|tool| tool.dnf));
    } else if host::find("pacman").is_some() {
        install.args(["pacman", "-S", "--needed", "--noconfirm"]).args(names(|tool| tool.pacman));
    } else {
        bail!("install these programs with your package manager, then try again: {programs}");
    }
    eprintln!("Installing {programs}");
    if host::run(&mut install).is_err() {
        bail!("the package manager failed. Install these programs, then try again: {programs}");
    }
    Ok(())
}
