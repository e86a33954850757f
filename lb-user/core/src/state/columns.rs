//! The counter map: what it holds, and which of its columns are in use.

use lb_common::counters::CounterId;

use super::ServiceState;

#[derive(Clone, Copy, Default)]
pub struct Totals {
    pub packets: u64,
    pub bytes: u64,
}

/// The counters, summed over all CPUs.
pub trait Counts {
    /// Of a backend, or of a service's replies.
    fn forwarded(&self, id: CounterId) -> Totals;
    /// Of any other column.
    fn events(&self, id: CounterId) -> u64;
    /// Of a backend, if its scheduler counts them.
    fn connections(&self, id: CounterId) -> u32;
    /// The packets of all columns, whoever has them or had them.
    fn all_forwarded(&self) -> u64;
}

pub struct Columns {
    used: Vec<bool>,
    /// Where to look on from, for single columns and for runs.
    searched: [usize; 2],
}

impl Columns {
    pub fn used_by<'a>(services: impl IntoIterator<Item = &'a ServiceState>) -> Self {
        let mut columns = Self { used: Vec::new(), searched: [0; 2] };
        columns.mark(0, CounterId::HOST_COLUMNS as usize);
        for service in services {
            columns.mark(service.counters().0 as usize, CounterId::SERVICE_COLUMNS as usize);
            for (_, member) in service.members() {
                columns.mark(member.counter().0 as usize, 1);
            }
        }
        columns
    }

    /// How many the map must have.
    pub fn count(&self) -> u32 {
        self.used.len() as u32
    }

    /// Those that `before` did not use. They may still hold a former owner's counts.
    pub fn new_since<'a>(&'a self, before: &'a Self) -> impl Iterator<Item = CounterId> {
        let is_new = |&column: &usize| self.used[column] && !before.is_used(column);
        (0..self.used.len()).filter(is_new).map(|column| CounterId(column as u32))
    }

    /// Takes `length` free columns in a row, and returns the first.
    pub(crate) fn take(&mut self, length: u32) -> u32 {
        let (kind, length) = (usize::from(length > 1), length as usize);
        let mut first = self.searched[kind];
        while (first..first + length).any(|column| self.is_used(column)) {
            first += length;
        }
        self.searched[kind] = first;
        self.mark(first, length);
        first as u32
    }

    fn is_used(&self, column: usize) -> bool {
        self.used.get(column) == Some(&true)
    }

    fn mark(&mut self, first: usize, length: usize) {
        self.used.resize(self.used.len().max(first + length), false);
        self.used[first..first + length].fill(true);
    }
}
