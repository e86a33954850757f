//! The counter map: what it holds, and which of its columns are in use.

use lb_common::{
    counters::{Column, CounterId},
    image::Number,
};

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
    /// Where to look on from, for a single column and for a service's run.
    next_single: usize,
    next_run: usize,
}

impl Columns {
    pub fn used_by<'a>(services: impl IntoIterator<Item = &'a ServiceState>) -> Self {
        let mut columns = Self { used: Vec::new(), next_single: 0, next_run: 0 };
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

    /// Takes a service's own columns, where those of its `backends` can follow them.
    pub(crate) fn take_for_service(&mut self, backends: usize) -> u32 {
        let own = CounterId::SERVICE_COLUMNS as usize;
        while let Some(used) = (self.next_run..).take(own + backends).find(|it| self.is_used(*it)) {
            self.next_run = used + 1;
        }
        self.mark(self.next_run, own);
        self.next_run as u32
    }

    pub(crate) fn take_for_backend(&mut self, service: u32, number: Number) -> u32 {
        let mut column = CounterId(service).backend(Column::usual(number)).0 as usize;
        if self.is_used(column) {
            while self.is_used(self.next_single) {
                self.next_single += 1;
            }
            column = self.next_single;
        }
        self.mark(column, 1);
        column as u32
    }

    fn is_used(&self, column: usize) -> bool {
        self.used.get(column) == Some(&true)
    }

    fn mark(&mut self, first: usize, length: usize) {
        self.used.resize(self.used.len().max(first + length), false);
        self.used[first..first + length].fill(true);
    }
}
