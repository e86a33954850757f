//! Tells systemd, if it started us, that the file is in force, and that the engine still answers.

use sd_notify::NotifyState;
use tokio::time::sleep;
use tracing::warn;

use crate::controller::{Freshness, Handle};

pub async fn keep_informed(engine: Handle) {
    tell(NotifyState::Ready);
    let Some(patience) = sd_notify::watchdog_enabled() else { return };
    while engine.snapshot(Freshness::Latest).await.is_ok() {
        tell(NotifyState::Watchdog);
        sleep(patience / 4).await;
    }
}

fn tell(state: NotifyState) {
    if let Err(error) = sd_notify::notify(&[state]) {
        warn!("cannot reach systemd: {error}");
    }
}
