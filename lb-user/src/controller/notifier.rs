//! Runs `notify` once for each event, one at a time, away from the task that decides.

use std::{
    io,
    process::Stdio,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::{Duration, SystemTime},
};

use anyhow::{Context, Result, bail};
use lb_core::events::{Backlog, Event};
use tokio::{io::AsyncWriteExt, sync::Notify, time::timeout};
use tracing::warn;

use crate::runtime::{
    child::{self, Child},
    task::Task,
};

const ROOM: usize = 4_096;
const PATIENCE: Duration = Duration::from_secs(10);

/// The command in force when an event happened, and that time.
type Errand = (Arc<[String]>, SystemTime);

pub struct Notifier {
    queue: Arc<Queue>,
    _worker: Task,
}

struct Queue {
    backlog: Mutex<Backlog<Errand>>,
    filled: Notify,
}

impl Notifier {
    pub fn start() -> Self {
        let queue = Arc::new(Queue { backlog: Backlog::new(ROOM).into(), filled: Notify::new() });
        Self { _worker: Task::spawn(queue.clone().work()), queue }
    }

    /// Never waits.
    pub fn send(&self, event: Event, command: Arc<[String]>) {
        if self.queue.backlog().push(event, (command, SystemTime::now())) {
            warn!("notify is {ROOM} events behind, and misses new ones; make its command faster");
        }
        self.queue.filled.notify_one();
    }
}

impl Queue {
    fn backlog(&self) -> MutexGuard<'_, Backlog<Errand>> {
        self.backlog.lock().unwrap_or_else(PoisonError::into_inner)
    }

    async fn work(self: Arc<Self>) {
        loop {
            let Some((event, (command, time))) = self.backlog().pop() else {
                self.filled.notified().await;
                continue;
            };
            if let Event::Dropped { .. } = event {
                warn!("{event}");
            }
            if let Err(error) = deliver(&command, &event.to_json(time), PATIENCE).await {
                warn!("notify {:?} failed: {error:#}", command[0]);
            }
            // A command that cannot start fails without waiting, and other tasks share this thread.
            tokio::task::yield_now().await;
        }
    }
}

async fn deliver(command: &[String], line: &str, patience: Duration) -> Result<()> {
    let mut child = Child::spawn(command, |command| {
        command.stdin(Stdio::piped()).stderr(io::stderr());
    })?;
    let run = async {
        if let Some(mut input) = child.0.stdin.take() {
            // A command need not read its input.
            let _ = input.write_all(line.as_bytes()).await;
        }
        child.0.wait().await
    };
    let late = || format!("it was killed after {}", humantime::format_duration(patience));
    match child::fault(timeout(patience, run).await.ok().with_context(late)??) {
        Some(fault) => bail!(fault),
        None => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_command_that_neither_reads_nor_ends_is_given_up() {
        let (command, line) = (["sleep", "600"].map(String::from), "x".repeat(1 << 20));
        let error = deliver(&command, &line, Duration::from_millis(50)).await.unwrap_err();
        assert_eq!(error.to_string(), "it was killed after 50ms");
    }
}
