//! `cargo xtask package`: one tree of files, as a .deb and as a tarball for `/usr/local`.

use std::{
    env::consts::ARCH,
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result};

use crate::{cargo, host, setup};

const VERSION: &str = env!("CARGO_PKG_VERSION");

/// From the workspace, to a folder below the prefix.
const COPIES: [(&[&str], &str); 3] = [
    (&["deploy/systemd/."], "lib/systemd/system"),
    (&["deploy/turnout.schema.json"], "share/turnout"),
    (&["README.md", "LICENSE-APACHE", "LICENSE-MIT", "deploy", "docs"], "share/doc/turnout"),
];

pub struct Packages {
    pub deb: PathBuf,
    pub tarball: PathBuf,
}

pub fn run() -> Result<()> {
    setup::packager()?;
    let Packages { deb, tarball } =
        build(&cargo::build_turnout()?, &cargo::target_dir()?.join("package"))?;
    println!("{}\n{}", deb.display(), tarball.display());
    Ok(())
}

pub fn build(binary: &Path, folder: &Path) -> Result<Packages> {
    fs::create_dir_all(folder)?;
    let root = tempfile::tempdir_in(folder)?;
    let (root, prefix) = (root.path(), root.path().join("usr"));
    fill(&prefix, binary)?;
    fs::create_dir_all(root.join("etc/turnout"))?;

    let architecture = match ARCH {
        "x86_64" => "amd64",
        "aarch64" => "arm64",
        other => other,
    };
    copy(&["deploy/debian/."], &root.join("DEBIAN"))?;
    let control = root.join("DEBIAN/control");
    let text = fs::read_to_string(&control)?.replace("@VERSION@", VERSION);
    fs::write(control, text.replace("@ARCHITECTURE@", architecture))?;
    // Whatever the umask was.
    host::run(Command::new("chmod").args(["-R", "u=rwX,go=rX"]).arg(root))?;

    let deb = folder.join(format!("turnout_{VERSION}_{architecture}.deb"));
    let mut dpkg = Command::new("dpkg-deb");
    host::read(dpkg.args(["--root-owner-group", "-Zgzip", "-z6", "--build"]).arg(root).arg(&deb))?;

    let name = format!("turnout-{VERSION}-linux-{ARCH}");
    fs::rename(prefix, root.join(&name))?;
    let tarball = folder.join(format!("{name}.tar.gz"));
    let mut tar = Command::new("tar");
    tar.args(["--owner=0", "--group=0", "--sort=name", "-czf"]).arg(&tarball);
    host::run(tar.arg("-C").arg(root).arg(name))?;
    Ok(Packages { deb, tarball })
}

fn fill(prefix: &Path, binary: &Path) -> Result<()> {
    fs::create_dir_all(prefix.join("bin"))?;
    fs::copy(binary, prefix.join("bin/turnout")).context("cannot copy the binary")?;
    host::run(Command::new(binary).arg("manuals").arg(prefix.join("share")))?;
    COPIES.iter().try_for_each(|(sources, to)| copy(sources, &prefix.join(to)))?;
    // They serve only to build the package.
    Ok(fs::remove_dir_all(prefix.join("share/doc/turnout/deploy/debian"))?)
}

fn copy(sources: &[&str], folder: &Path) -> Result<()> {
    fs::create_dir_all(folder)?;
    host::run(
        Command::new("cp").current_dir(cargo::workspace()).arg("-R").args(sources).arg(folder),
    )
}
