//! Runs the guest to its end.

use std::{
    env,
    fs::{self, File},
    io,
    path::Path,
    process::{Command, Stdio},
    thread,
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use xtask::lab::{Cable, wait_until_within};

use super::{kernel::Kernel, tools::Tools};

const STATUS_FILE: &str = "status";
const HOST_ROOT: &str =
    "local,path=/,mount_tag=host,security_model=none,readonly=on,multidevs=remap";
/// With `-no-reboot`, a kernel that fails ends QEMU. A tunnel's module must not add a device to
/// every later test's namespaces. Hardening only slows an emulated machine down.
const KERNEL_OPTIONS: &str =
    "console=ttyS0 quiet oops=panic panic=-1 fb_tunnels=none mitigations=off init_on_alloc=0";
/// With these, the guest would copy memory byte by byte, and walk longer page tables.
const PROCESSOR: &str = "max,erms=off,fsrm=off,la57=off";

/// Shows the guest's console, and returns the exit status of its job.
pub fn boot(
    scratch: &Path,
    tools: &Tools,
    kernel: &Kernel,
    initramfs: &Path,
    patience: Duration,
) -> Result<u8> {
    let mut command = machine(tools)?;
    command.arg("-kernel").arg(kernel.image()).arg("-initrd").arg(initramfs);
    command.args(["-append", KERNEL_OPTIONS]);
    // The status has a port of its own, so that nothing a test prints can pass for it.
    command.args(["-serial", "stdio", "-serial", &format!("file:{STATUS_FILE}")]);
    // Through a pipe, because QEMU would make the terminal non-blocking.
    command.current_dir(scratch).stdin(Stdio::null()).stdout(Stdio::piped());

    let mut qemu = command.spawn().with_context(|| format!("cannot run {command:?}"))?;
    let mut console = qemu.stdout.take().context("QEMU has no console")?;
    let relay = thread::spawn(move || io::copy(&mut console, &mut io::stdout()));
    let ended =
        wait_until_within(patience, "the virtual machine ends", || Ok(qemu.try_wait()?.is_some()));
    if ended.is_err() {
        qemu.kill()?;
    }
    let exit = qemu.wait()?;
    relay.join().expect("copying does not panic")?;
    ended?;
    ensure!(exit.success(), "QEMU failed ({exit})");

    let status = fs::read_to_string(scratch.join(STATUS_FILE))?.trim().parse();
    status.ok().context("the virtual machine died before the tests ended")
}

fn machine(tools: &Tools) -> Result<Command> {
    // So that QEMU ends with this program, however that ends.
    let mut qemu = Command::new("setpriv");
    qemu.args(["--pdeathsig", "KILL"]).arg(tools.path("usr/bin/qemu-system-x86_64"));

    let libraries = ["usr/lib/x86_64-linux-gnu", "lib/x86_64-linux-gnu"].map(|at| tools.path(at));
    qemu.env("LD_LIBRARY_PATH", env::join_paths(&libraries)?);
    qemu.env("QEMU_MODULE_DIR", libraries[0].join("qemu"));
    for firmware in ["usr/share/qemu", "usr/share/seabios"] {
        qemu.arg("-L").arg(tools.path(firmware));
    }

    // QEMU takes the first accelerator that works.
    if has_kvm() {
        qemu.args(["-accel", "kvm"]);
    }
    qemu.args(["-accel", "tcg", "-cpu", PROCESSOR, "-m", "4G", "-no-reboot"]);
    qemu.args(["-nodefaults", "-nic", "none", "-display", "none", "-virtfs", HOST_ROOT]);
    add_cables(&mut qemu);
    Ok(qemu)
}

/// Each is a hub inside QEMU, so no frame can reach the host. QEMU warns of just that.
fn add_cables(qemu: &mut Command) {
    for (hub, cable) in Cable::ALL.into_iter().enumerate() {
        for (end, mac) in cable.macs().iter().enumerate() {
            let port = format!("cable{hub}-{end}");
            qemu.args(["-netdev", &format!("hubport,id={port},hubid={hub}")]);
            qemu.args(["-device", &format!("virtio-net-pci,netdev={port},mac={mac},romfile=")]);
        }
    }
}

/// Some virtual hosts have the device without the processor's support, and a guest hangs there.
fn has_kvm() -> bool {
    let processor = fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
    processor.split_whitespace().any(|flag| flag == "vmx" || flag == "svm")
        && File::options().read(true).write(true).open("/dev/kvm").is_ok()
}
