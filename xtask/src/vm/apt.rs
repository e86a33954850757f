//! Unpacks Debian's packages without installing them, which needs no root and cannot conflict
//! with what the machine has.

use std::{
    env::consts::ARCH,
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result, ensure};
use tempfile::TempDir;
use xtask::host;

/// apt with the machine's sources, but with lists and downloads of its own.
pub struct Apt {
    state: TempDir,
    has_lists: bool,
}

impl Apt {
    pub fn new(folder: &Path) -> Result<Self> {
        let is_suitable = ARCH == "x86_64" && host::find("apt-get").is_some();
        ensure!(is_suitable, "the virtual machine is made of packages for Debian 12 on x86-64");
        fs::create_dir_all(folder)?;
        let state = tempfile::tempdir_in(folder)?;
        for partial in ["lists/partial", "archives/partial"] {
            fs::create_dir_all(state.path().join(partial))?;
        }
        let path = state.path().display();
        // The hooks tend the machine's own caches, and apt's user may not reach this folder.
        let settings = format!(
            r#"Dir::State::Lists "{path}/lists";
            Dir::Cache "{path}";
            Dir::Cache::Archives "{path}/archives";
            Debug::NoLocking "true";
            APT::Sandbox::User "root";
            Acquire::Retries "3";
            #clear APT::Update::Post-Invoke;
            #clear APT::Update::Post-Invoke-Success;
            "#
        );
        fs::write(state.path().join("apt.conf"), settings)?;
        Ok(Self { state, has_lists: false })
    }

    /// The names of the packages that match a regular expression.
    pub fn search(&mut self, pattern: &str) -> Result<Vec<String>> {
        let found =
            host::read(self.command("apt-cache")?.args(["search", "--names-only", pattern]))?;
        Ok(found.lines().filter_map(|line| line.split(' ').next()).map(String::from).collect())
    }

    /// The files of one package, in a temporary folder.
    pub fn unpack_alone(&mut self, package: &str) -> Result<TempDir> {
        let mut download = self.command("apt-get")?;
        host::run(download.args(["download", "-qq", package]).current_dir(self.archives()))?;
        self.unpack_downloads()
    }

    /// The same for several, with whatever they depend on that the machine lacks.
    pub fn unpack_with_dependencies(&mut self, packages: &[&str]) -> Result<TempDir> {
        let options = ["--download-only", "--reinstall", "--no-install-recommends", "-qq"];
        host::run(self.command("apt-get")?.arg("install").args(options).args(packages))?;
        self.unpack_downloads()
    }

    fn unpack_downloads(&self) -> Result<TempDir> {
        let root = tempfile::tempdir_in(self.state.path())?;
        for entry in fs::read_dir(self.archives())? {
            let file = entry?.path();
            if file.extension().is_some_and(|extension| extension == "deb") {
                host::run(Command::new("dpkg-deb").arg("--extract").arg(&file).arg(root.path()))?;
                fs::remove_file(file)?;
            }
        }
        Ok(root)
    }

    fn archives(&self) -> PathBuf {
        self.state.path().join("archives")
    }

    /// Fetches the package lists on first use.
    fn command(&mut self, program: &str) -> Result<Command> {
        let settings = self.state.path().join("apt.conf");
        let configured = |program| {
            let mut command = Command::new(program);
            command.arg("--config-file").arg(&settings);
            command
        };
        if !self.has_lists {
            let mut update = configured("apt-get");
            // One broken source fails the update, though Debian's own may have arrived.
            if !update.args(["update", "-qq"]).status().context("cannot run apt-get")?.success() {
                eprintln!("Trying with the package lists that arrived");
            }
            self.has_lists = true;
        }
        Ok(configured(program))
    }
}
