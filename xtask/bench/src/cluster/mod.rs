//! What a cluster asks of etcd, and how soon its members agree.

mod crowd;
mod meter;
mod real;

use anyhow::Result;

pub fn run() -> Result<()> {
    real::run()?;
    crowd::run()
}
