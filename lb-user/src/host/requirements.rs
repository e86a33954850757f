//! What Turnout needs of the host, each with a sentence for when it is missing.

use anyhow::{Context, Result, ensure};
use aya::util::KernelVersion;
use nix::{
    sys::resource::{Resource, getrlimit, setrlimit},
    unistd::Uid,
};

pub fn root() -> Result<()> {
    ensure!(Uid::effective().is_root(), "this command needs root; run it with sudo");
    Ok(())
}

pub fn kernel() -> Result<()> {
    recent_enough(KernelVersion::current().context("cannot tell the kernel's version")?)
}

fn recent_enough(version: KernelVersion) -> Result<()> {
    ensure!(
        version >= KernelVersion::new(6, 1, 0),
        "this is Linux {version}, and Turnout needs 6.1 or later; upgrade the kernel"
    );
    Ok(())
}

/// Each check under way holds a descriptor.
pub fn raise_descriptor_limit() -> Result<()> {
    let (_, hard) = getrlimit(Resource::RLIMIT_NOFILE)?;
    setrlimit(Resource::RLIMIT_NOFILE, hard, hard).context("cannot raise the limit on open files")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_old_kernel_is_refused_with_the_fix() {
        let error = recent_enough(KernelVersion::new(5, 15, 120)).unwrap_err().to_string();
        assert_eq!(
            error,
            "this is Linux 5.15.120, and Turnout needs 6.1 or later; upgrade the kernel"
        );
        assert!(recent_enough(KernelVersion::new(6, 1, 0)).is_ok());
    }
}
