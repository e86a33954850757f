//! A service's tables before health has had its say, and the table that follows from them.

use std::hash::{Hash, Hasher};

use lb_common::{
    hash::{mix, scale},
    image::Number,
};
use rustc_hash::FxHashMap;

use super::{Owners, Portion, Share, cycle, maglev, redraw, ring};
use crate::config::{BackendConfig, Role, Scheduler, Seed, ServiceConfig, Slots};

/// Backends are numbered by their position in the file, from 1.
pub struct Fills {
    main: Owners,
    /// Some slots have no backend, as in a draft of `slots`.
    has_gaps: bool,
    /// Of the backups alone, so that listing one changes nothing until it joins. Empty without any.
    backups: Owners,
    /// By number, the backup that has the same `slots`.
    stand_ins: FxHashMap<Number, Number>,
}

/// All of a service that its fills depend on, beside the seed. Equal ones can share them.
#[derive(Clone, Copy)]
pub(crate) struct Recipe<'a>(pub &'a ServiceConfig);

#[derive(PartialEq, Hash)]
enum Method {
    Maglev,
    Ring,
    Modulo,
    Slots,
}

impl<'a> Recipe<'a> {
    fn method(self) -> Method {
        match self.0.scheduler {
            Scheduler::Ring => Method::Ring,
            Scheduler::Modulo => Method::Modulo,
            Scheduler::Slots => Method::Slots,
            _ => Method::Maglev,
        }
    }

    fn backends(self) -> impl Iterator<Item = (&'a str, u16, bool, &'a Slots)> {
        self.0.backends.iter().map(|it| (&*it.name, it.weight, it.is_backup, &it.slots))
    }
}

impl PartialEq for Recipe<'_> {
    fn eq(&self, other: &Self) -> bool {
        (self.method(), self.0.table_size) == (other.method(), other.0.table_size)
            && self.backends().eq(other.backends())
    }
}

impl Eq for Recipe<'_> {}

impl Hash for Recipe<'_> {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        (self.method(), self.0.table_size).hash(hasher);
        self.backends().for_each(|backend| backend.hash(hasher));
    }
}

impl Fills {
    pub fn of(service: &ServiceConfig, seed: Seed) -> Self {
        let backends =
            || service.backends.iter().map(|backend| &backend.value).zip((1..).map(Number));
        let shares = |role| -> Vec<Share> {
            let weight = |it: &BackendConfig| if it.role() == role { it.weight } else { 0 };
            backends().map(|(it, _)| Share { identity: &it.name, weight: weight(it) }).collect()
        };
        let fill = match Recipe(service).method() {
            Method::Maglev => maglev::fill,
            Method::Ring => ring::fill,
            Method::Modulo | Method::Slots => modulo,
        };
        let main = if service.scheduler == Scheduler::Slots {
            let mut table = vec![Number::NONE; service.table_size as usize];
            for (backend, number) in backends().filter(|(it, _)| it.role() == Role::Primary) {
                backend.slots.iter().for_each(|slot| table[usize::from(slot)] = number);
            }
            table
        } else {
            fill(&shares(Role::Primary), service.table_size, seed)
        };
        let stand_ins = backends().filter(|(backend, _)| backend.role() == Role::StandIn);
        let stand_ins = stand_ins.filter_map(|(backend, number)| {
            Some((main[usize::from(backend.slots.first()?)], number))
        });
        let has_backups = backends().any(|(backend, _)| backend.role() == Role::Backup);
        Self {
            stand_ins: stand_ins.collect(),
            backups: match has_backups {
                true => fill(&shares(Role::Backup), service.table_size, seed).into(),
                false => Owners::default(),
            },
            has_gaps: has_gaps(&main),
            main: main.into(),
        }
    }

    pub fn stand_in(&self, primary: Number) -> Option<Number> {
        self.stand_ins.get(&primary).copied()
    }

    /// The table for these `portions`, with each backend's number replaced by the one that
    /// `numbers` has for it. Both go by number.
    pub fn draw(
        &self,
        service: &ServiceConfig,
        portions: &[Portion],
        numbers: &[Number],
    ) -> Owners {
        let is_renumbered = !numbers.iter().map(|number| number.index()).eq(0..numbers.len());
        let is_as_filled = service.backends.iter().zip(&portions[1..]).all(|(it, portion)| {
            let is_filled = it.role() == Role::Primary && (it.weight > 0 || !it.slots.is_empty());
            *portion == is_filled.into()
        });
        // Most tables equal their fill, and then need no memory of their own.
        if is_as_filled && !is_renumbered && !self.has_gaps {
            return self.main.clone();
        }
        let mut table = self.redrawn(service, portions);
        if is_renumbered {
            table.iter_mut().for_each(|owner| *owner = numbers[owner.index()]);
        }
        Some(table.into()).filter(|table| *table != self.main).unwrap_or_else(|| self.main.clone())
    }

    fn redrawn(&self, service: &ServiceConfig, portions: &[Portion]) -> Vec<Number> {
        let is_in = |number: &Number| portions[number.index()].is_any();
        let mut filled = self.main.to_vec();
        if self.stand_ins.values().any(is_in) {
            for (slot, owner) in filled.iter_mut().enumerate() {
                if !portions[owner.index()].keeps(slot) {
                    *owner = self.stand_in(*owner).filter(is_in).unwrap_or(*owner);
                }
            }
        }
        let mut table = redraw(&filled, portions);

        let weights = || {
            let numbered = service.backends.iter().zip((1..).map(Number));
            numbered.map(|(it, number)| (it.role(), number, portions[number.index()].of(it.weight)))
        };
        let weight = |of_backups: bool| -> u64 {
            let chosen = weights().filter(|(role, ..)| (*role == Role::Backup) == of_backups);
            chosen.map(|(.., weight)| u64::from(weight)).sum()
        };
        if let backups @ 1.. = weight(true) {
            let share = backups as f64 / (backups + weight(false)) as f64;
            let is_vacant = |slot: usize| !is_in(&filled[slot]);
            give_way(&mut table, &redraw(&self.backups.to_vec(), portions), share, is_vacant);
        }
        // On a ring, a backend that is far lighter than the others may have no slot to draw.
        if has_gaps(&table) {
            let weights: Vec<_> = weights().map(|(_, number, weight)| (number, weight)).collect();
            let turns = cycle(&weights, service.table_size);
            table.iter_mut().zip(turns.iter().cycle()).for_each(|(slot, number)| *slot = *number);
        }
        table
    }
}

/// Without an early end, so that it is vectorised.
fn has_gaps(table: &[Number]) -> bool {
    table.iter().fold(false, |any, owner| any | (*owner == Number::NONE))
}

/// Gives `share` of the slots to `backups`, first those that have lost their owner.
fn give_way(
    table: &mut [Number],
    backups: &[Number],
    share: f64,
    is_vacant: impl Fn(usize) -> bool,
) {
    const STEPS: u32 = 1 << 24;
    let vacant =
        (0..table.len()).filter(|slot| is_vacant(*slot)).count() as f64 / table.len() as f64;
    for (slot, owner) in table.iter_mut().enumerate() {
        let hash = mix(mix(!(slot as u64)));
        let chance = f64::from(scale(hash, STEPS)) / f64::from(STEPS);
        let rank = if is_vacant(slot) { chance * vacant } else { vacant + chance * (1.0 - vacant) };
        if rank < share {
            // Not the same slot, as two tables of `modulo` may have the same pattern.
            *owner = backups[scale(mix(hash), backups.len() as u32) as usize];
        }
    }
}

/// Slot `n` goes to backend `n % N` in the order of their identities, or with weights to that
/// turn of their cycle.
fn modulo(backends: &[Share], size: u32, _: Seed) -> Vec<Number> {
    let mut numbered: Vec<_> = backends.iter().zip((1..).map(Number)).collect();
    numbered.sort_unstable_by_key(|(backend, _)| backend.identity);
    let weights: Vec<_> = numbered.iter().map(|(it, number)| (*number, it.weight.into())).collect();
    let mut table: Vec<_> = cycle(&weights, size).into_iter().cycle().take(size as usize).collect();
    table.resize(size as usize, Number::NONE);
    table
}
