//! Work that repeats inside a node while the test does something else.

use std::{
    sync::{
        Arc, Mutex, MutexGuard,
        mpsc::{self, RecvTimeoutError, Sender},
    },
    thread::{self, JoinHandle},
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use xtask::lab::Node;

/// Bounds the traffic of a test that hangs.
const LONGEST_NEGLECT: Duration = Duration::from_secs(300);

/// Stops when dropped.
pub struct Background<State> {
    state: Arc<Mutex<State>>,
    /// Each message shows that the test is alive.
    keep_going: Sender<()>,
    thread: JoinHandle<Result<()>>,
}

impl<State: Send + 'static> Background<State> {
    pub fn start(
        node: &Node,
        pause: Duration,
        state: State,
        step: fn(&mut State) -> Result<()>,
    ) -> Self {
        let state = Arc::new(Mutex::new(state));
        let (keep_going, stopped) = mpsc::channel();
        let (node, shared, mut heard) = (node.clone(), state.clone(), Instant::now());
        let repeat = move || {
            let mut due = Instant::now() + pause;
            loop {
                match stopped.recv_timeout(due.saturating_duration_since(Instant::now())) {
                    Ok(()) => heard = Instant::now(),
                    Err(RecvTimeoutError::Disconnected) => return Ok(()),
                    Err(RecvTimeoutError::Timeout) => {
                        ensure!(heard.elapsed() < LONGEST_NEGLECT, "the test seems to hang");
                        step(&mut shared.lock().expect("no step panics"))?;
                        due = Instant::now() + pause;
                    }
                }
            }
        };
        Self { state, keep_going, thread: thread::spawn(move || node.enter(repeat)) }
    }

    /// Holds up the work for as long as it is kept.
    pub fn state(&self) -> MutexGuard<'_, State> {
        // If the work has failed, `stop` says why.
        let _ = self.keep_going.send(());
        self.state.lock().expect("no step panics")
    }

    /// Fails if a step did.
    pub fn stop(self) -> Result<State> {
        drop(self.keep_going);
        self.thread.join().expect("no step panics")?;
        let state = Arc::into_inner(self.state).expect("the thread has ended");
        Ok(state.into_inner().expect("no step panics"))
    }
}
