//! Tasks and threads that end when their owner is dropped, which closes whatever they hold.

use std::{io, thread, time::Duration};

use tokio::{
    runtime::{Builder, Handle},
    sync::oneshot,
    task::JoinHandle,
};

/// How long a runtime that ends waits for its blocking work.
pub const WIND_DOWN: Duration = Duration::from_millis(500);

pub struct Task(JoinHandle<()>);

impl Task {
    pub fn spawn(work: impl Future<Output = ()> + Send + 'static) -> Self {
        Self(tokio::spawn(work))
    }
}

impl Drop for Task {
    fn drop(&mut self) {
        self.0.abort();
    }
}

/// A runtime on a thread of its own, for work that nothing else may hold up.
pub struct Worker {
    pub runtime: Handle,
    running: Option<(oneshot::Sender<()>, thread::JoinHandle<()>)>,
}

impl Worker {
    pub fn start(name: &str) -> io::Result<Self> {
        let own = Builder::new_current_thread().enable_all().build()?;
        let (runtime, (stop, stopped)) = (own.handle().clone(), oneshot::channel::<()>());
        let thread = thread::Builder::new().name(name.into()).spawn(move || {
            let _ = own.block_on(stopped);
            own.shutdown_timeout(WIND_DOWN);
        })?;
        Ok(Self { runtime, running: Some((stop, thread)) })
    }
}

impl Drop for Worker {
    /// Waits until each task is dropped, which kills the commands that it started.
    fn drop(&mut self) {
        if let Some((stop, thread)) = self.running.take() {
            drop(stop);
            let _ = thread.join();
        }
    }
}
