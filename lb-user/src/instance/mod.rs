//! One of the balancers on a host: its name, its folders and its lock.

pub mod state_file;

use std::{
    fmt,
    fs::{self, DirBuilder, File, TryLockError},
    io,
    os::unix::fs::{DirBuilderExt, MetadataExt},
    path::{Path, PathBuf},
    str::FromStr,
};

use anyhow::{Context, Result};

#[derive(Clone, Debug)]
pub struct Instance(String);

impl FromStr for Instance {
    type Err = &'static str;

    fn from_str(name: &str) -> Result<Self, Self::Err> {
        // The BPF file system allows no dots, and a socket's path is short.
        let allowed = |c: char| c.is_ascii_alphanumeric() || c == '-' || c == '_';
        if (1..=64).contains(&name.len()) && name.chars().all(allowed) {
            Ok(Self(name.to_owned()))
        } else {
            Err("use 1 to 64 letters, digits, '-' and '_'")
        }
    }
}

impl fmt::Display for Instance {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "instance {:?}", self.0)
    }
}

impl Instance {
    pub fn name(&self) -> &str {
        &self.0
    }

    /// This instance's folder within `base`.
    pub fn under(&self, base: &str) -> PathBuf {
        Path::new(base).join("turnout").join(&self.0)
    }

    pub fn run_dir(&self) -> PathBuf {
        self.under("/run")
    }

    /// For what must outlast a reboot.
    pub fn state_dir(&self) -> PathBuf {
        self.under("/var/lib")
    }

    pub fn socket(&self) -> PathBuf {
        self.run_dir().join("control")
    }

    /// `None` if another process holds it.
    pub fn lock(&self) -> Result<Option<Lock>> {
        let path = self.run_dir().join("lock");
        let lock = || loop {
            create_private_dir(&self.run_dir())?;
            let file = File::create(&path)?;
            match file.try_lock() {
                Err(TryLockError::WouldBlock) => return Ok(None),
                locked => locked?,
            }
            // The holder before may have deleted the file between our opening and locking it.
            if file.metadata()?.nlink() > 0 {
                return io::Result::Ok(Some(file));
            }
        };
        let file = lock().with_context(|| format!("cannot lock {}", path.display()))?;
        Ok(file.map(|file| Lock { _file: file, path, instance: self.clone() }))
    }
}

/// The right to change an instance. Dropping it clears the instance's files from `/run`.
pub struct Lock {
    _file: File,
    path: PathBuf,
    instance: Instance,
}

impl Drop for Lock {
    fn drop(&mut self) {
        let _ = fs::remove_file(self.instance.socket());
        let _ = fs::remove_file(&self.path);
        remove_if_empty(&self.instance.run_dir());
    }
}

pub fn create_private_dir(path: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path)
}

/// Removes an instance's folder and then `turnout` above it, as far as nothing else is in them.
pub fn remove_if_empty(instance_dir: &Path) {
    for dir in instance_dir.ancestors().take(2) {
        let _ = fs::remove_dir(dir);
    }
}

/// Removes an instance's folder and all in it, if it exists.
pub fn remove_all(instance_dir: &Path) -> Result<()> {
    if instance_dir.exists() {
        fs::remove_dir_all(instance_dir)
            .with_context(|| format!("cannot remove {}", instance_dir.display()))?;
    }
    remove_if_empty(instance_dir);
    Ok(())
}
