//! Work on many tables, spread over the CPUs.

use std::{
    panic::resume_unwind,
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
    thread,
};

/// Each thread has memory of its own to work in, and the CPUs have packets to forward too.
const MOST_THREADS: usize = 8;
/// With fewer items each, threads cost about as much as they save.
const FEWEST_ITEMS: usize = 4;

/// In the order of `items`. If no thread can be started, this one does it all.
pub(crate) fn map<T: Sync, R: Send>(items: &[T], work: impl Fn(&T) -> R + Sync) -> Vec<R> {
    let threads = match items.len() / FEWEST_ITEMS {
        ..=1 => return items.iter().map(work).collect(),
        most => thread::available_parallelism().map_or(1, usize::from).min(most).min(MOST_THREADS),
    };
    let next = AtomicUsize::new(0);
    let take_turns = || -> Vec<_> {
        let turns = std::iter::repeat_with(|| next.fetch_add(1, Relaxed));
        turns.map_while(|index| Some((index, work(items.get(index)?)))).collect()
    };
    let mut results = thread::scope(|scope| {
        let start = |_| thread::Builder::new().spawn_scoped(scope, take_turns).ok();
        let others: Vec<_> = (1..threads).filter_map(start).collect();
        let mut results = take_turns();
        for other in others {
            results.extend(other.join().unwrap_or_else(|panic| resume_unwind(panic)));
        }
        results
    });
    results.sort_unstable_by_key(|(index, _)| *index);
    results.into_iter().map(|(_, result)| result).collect()
}
