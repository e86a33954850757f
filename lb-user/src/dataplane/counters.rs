//! The counter map: a row for each CPU, one for what an earlier map had counted, and last the
//! schedulers'.

use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use anyhow::{Context, Result, ensure};
use lb_common::{
    counters::{Counter, CounterId},
    schedule::Load,
    shared::Shared,
};
use lb_core::state::columns::{Counts, Totals};

use super::mapped::Mapped;

pub struct Counters {
    pub map: Mapped,
    columns: usize,
    clearings: AtomicU64,
}

fn rows() -> Result<usize> {
    let cpus = aya::util::nr_cpus().map_err(|(_, error)| error).context("cannot count the CPUs")?;
    Ok(cpus + 2)
}

impl Counters {
    /// With room to grow. Rows are whole pages, so no two CPUs write near each other.
    pub fn create(needed: u32) -> Result<Self> {
        let columns = (needed as usize * 2).next_multiple_of(256);
        Self::new(Mapped::create("counters", size_of::<Counter>(), columns * rows()?)?)
    }

    pub fn new(map: Mapped) -> Result<Self> {
        let (cells, rows) = (map.shared::<Counter>().len(), rows()?);
        ensure!(
            map.value_size() == size_of::<Counter>() && cells % rows == 0,
            "wrong kind of counters"
        );
        Ok(Self { map, columns: cells / rows, clearings: AtomicU64::new(0) })
    }

    pub fn columns(&self) -> u32 {
        self.columns as u32
    }

    /// All rows but the last.
    pub fn counts(&self) -> &[Counter] {
        let all = self.map.shared();
        &all[..all.len() - self.columns]
    }

    pub fn loads(&self) -> &[Counter] {
        &self.map.shared()[self.counts().len()..]
    }

    pub fn load(&self, id: CounterId) -> Option<&Shared> {
        Some(&self.loads().get(id.0 as usize)?[0])
    }

    fn column(&self, id: CounterId) -> impl DoubleEndedIterator<Item = &Counter> {
        let rows = self.counts().chunks_exact(self.columns);
        rows.filter_map(move |row| row.get(id.0 as usize))
    }

    /// Rises before any count moves to another column.
    pub fn clearings(&self) -> u64 {
        self.clearings.load(SeqCst)
    }

    /// No packet may be counting in these. What they forwarded stays in the total.
    pub fn clear(&self, columns: impl Iterator<Item = CounterId>) {
        self.clearings.fetch_add(1, SeqCst);
        let mut forwarded = 0;
        let columns =
            columns.inspect(|id| self.load(*id).into_iter().for_each(|load| load.store(0)));
        for [packets, bytes] in columns.flat_map(|id| self.column(id)) {
            forwarded += packets.load();
            packets.store(0);
            bytes.store(0);
        }
        if let Some([former, _]) = self.column(CounterId::FORMER).next_back() {
            former.store(former.load() + forwarded);
        }
    }

    /// Only before any packet uses this map. The next sweep mends what happens until then.
    pub fn copy_loads(&self, before: &Self) {
        self.loads()
            .iter()
            .zip(before.loads())
            .for_each(|([new, _], [old, _])| new.store(old.load()));
    }

    /// Continues from the totals of the map that this one replaces. May be repeated.
    pub fn carry_over(&self, before: &Self) {
        if self.map.id == before.map.id {
            return;
        }
        for id in (0..before.columns()).map(CounterId) {
            if let Some([packets, bytes]) = self.column(id).next_back() {
                let totals = before.forwarded(id);
                packets.store(totals.packets);
                bytes.store(totals.bytes);
            }
        }
    }
}

impl Counts for Counters {
    fn forwarded(&self, id: CounterId) -> Totals {
        self.column(id).fold(Totals::default(), |sum, [packets, bytes]| Totals {
            packets: sum.packets.wrapping_add(packets.load()),
            bytes: sum.bytes.wrapping_add(bytes.load()),
        })
    }

    fn events(&self, id: CounterId) -> u64 {
        self.column(id).map(|[_, events]| events.load()).sum()
    }

    fn connections(&self, id: CounterId) -> u32 {
        self.load(id).map_or(0, |word| Load(word.load()).live())
    }

    fn all_forwarded(&self) -> u64 {
        self.counts().iter().map(|[packets, _]| packets.load()).sum()
    }
}
