//! The system packages that the lab runs.

use std::{path::PathBuf, process::Command};

use anyhow::{Result, bail};

use crate::{host, root};

#[derive(Clone, Copy)]
struct Tool {
    program: &'static str,
    apt: &'static str,
    dnf: &'static str,
    pacman: &'static str,
}

const TOOLS: &[Tool] = &[
    Tool { program: "bird", apt: "bird2", dnf: "bird", pacman: "bird" },
    Tool { program: "curl", apt: "curl", dnf: "curl", pacman: "curl" },
    Tool { program: "dig", apt: "bind9-dnsutils", dnf: "bind-utils", pacman: "bind" },
    Tool { program: "dnsmasq", apt: "dnsmasq-base", dnf: "dnsmasq", pacman: "dnsmasq" },
    Tool { program: "etcd", apt: "etcd-server", dnf: "etcd", pacman: "etcd" },
    Tool { program: "etcdctl", apt: "etcd-client", dnf: "etcd", pacman: "etcd" },
    Tool { program: "ethtool", apt: "ethtool", dnf: "ethtool", pacman: "ethtool" },
    Tool { program: "haproxy", apt: "haproxy", dnf: "haproxy", pacman: "haproxy" },
    Tool { program: "ip", apt: "iproute2", dnf: "iproute", pacman: "iproute2" },
    Tool { program: "ipvsadm", apt: "ipvsadm", dnf: "ipvsadm", pacman: "ipvsadm" },
    Tool {
        // The system's own, as the test runs the system's Python.
        program: "/usr/bin/jsonschema",
        apt: "python3-jsonschema",
        dnf: "python3-jsonschema",
        pacman: "python-jsonschema",
    },
    Tool { program: "keepalived", apt: "keepalived", dnf: "keepalived", pacman: "keepalived" },
    Tool { program: "nft", apt: "nftables", dnf: "nftables", pacman: "nftables" },
    Tool { program: "nginx", apt: "nginx-light", dnf: "nginx", pacman: "nginx" },
    Tool { program: "ping", apt: "iputils-ping", dnf: "iputils", pacman: "iputils" },
    Tool { program: "redis-server", apt: "redis-server", dnf: "redis", pacman: "redis" },
    Tool { program: "setpriv", apt: "util-linux", dnf: "util-linux", pacman: "util-linux" },
    Tool { program: "tc", apt: "iproute2", dnf: "iproute-tc", pacman: "iproute2" },
    Tool { program: "tshark", apt: "tshark", dnf: "wireshark-cli", pacman: "wireshark-cli" },
    Tool { program: "vtysh", apt: "frr", dnf: "frr", pacman: "frr" },
    Tool {
        program: STREAM_MODULE,
        apt: "libnginx-mod-stream",
        dnf: "nginx-mod-stream",
        pacman: "nginx-mod-stream",
    },
    PACKAGER,
];

const STATIC_LIBC: &str = "libc.a";
const STREAM_MODULE: &str = "ngx_stream_module.so";

const PACKAGER: Tool = Tool { program: "dpkg-deb", apt: "dpkg", dnf: "dpkg", pacman: "dpkg" };

/// Too large to make the demo wait for.
const TEST_TOOLS: &[Tool] = &[
    Tool { program: "strace", apt: "strace", dnf: "strace", pacman: "strace" },
    Tool {
        program: "chromium-headless-shell",
        apt: "chromium-headless-shell",
        dnf: "chromium-headless",
        pacman: "chromium",
    },
    Tool {
        program: "promtool",
        apt: "prometheus",
        dnf: "golang-github-prometheus",
        pacman: "prometheus",
    },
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
for service in bird etcd frr haproxy ipvsadm keepalived nginx prometheus redis-server; do
    case " $*" in *" $service"*)
        systemctl disable $service 2> /dev/null || update-rc.d $service disable || true
    esac
done
"#;

pub fn lab_tools() -> Result<()> {
    install(TOOLS)
}

pub fn test_tools() -> Result<()> {
    install(&[TOOLS, TEST_TOOLS].concat())
}

pub fn bench_tools() -> Result<()> {
    install(&[Tool { program: "wrk", apt: "wrk", dnf: "wrk", pacman: "wrk" }])
}

pub fn packager() -> Result<()> {
    install(&[PACKAGER])
}

pub fn static_libc() -> Result<()> {
    install(&[Tool {
        program: STATIC_LIBC,
        apt: "libc6-dev",
        dnf: "glibc-static",
        pacman: "glibc",
    }])
}

/// For libFuzzer.
pub fn cpp_compiler() -> Result<()> {
    install(&[Tool { program: "c++", apt: "g++", dnf: "gcc-c++", pacman: "gcc" }])
}

pub fn nginx_stream_module() -> Option<PathBuf> {
    let places = ["lib", "lib64"].map(|lib| format!("/usr/{lib}/nginx/modules/{STREAM_MODULE}"));
    places.into_iter().map(PathBuf::from).find(|file| file.is_file())
}

fn find(name: &str) -> Option<PathBuf> {
    match name {
        STREAM_MODULE => nginx_stream_module(),
        STATIC_LIBC => {
            let path = host::read(Command::new("cc").arg(format!("-print-file-name={name}")));
            path.ok().map(PathBuf::from).filter(|path| path.is_file())
        }
        _ => host::find(name),
    }
}

fn install(tools: &[Tool]) -> Result<()> {
    let missing: Vec<_> = tools.iter().filter(|tool| find(tool.program).is_none()).collect();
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
