//! Which of a service's backends take new flows, and how much of their share.

use crate::{
    config::{Role, Scheduler, ServiceConfig, WhenDown},
    table::Portion,
};

/// A backend in the file.
#[derive(Clone, Copy)]
pub struct Candidate {
    pub role: Role,
    /// It has a weight, and is not drained.
    pub in_rotation: bool,
    pub is_reachable: bool,
    pub is_healthy: bool,
    /// How far its slow start has got.
    pub grown: Portion,
    /// How much of its share it asks for.
    pub reported: Portion,
    /// It takes new flows now.
    pub is_incumbent: bool,
    /// The index of the backup that has the same `slots`.
    pub stand_in: Option<usize>,
}

pub struct Admission {
    /// In the candidates' order.
    pub portions: Vec<Portion>,
    /// Too few are healthy.
    pub is_down: bool,
}

impl Candidate {
    fn is_fit(&self) -> bool {
        self.in_rotation && self.is_healthy && self.reported.is_any()
    }
}

pub fn admit(candidates: &[Candidate], service: &ServiceConfig) -> Admission {
    let has_stand_in = |it: &Candidate| it.stand_in.is_some_and(|at| candidates[at].is_fit());
    let count = |role| {
        candidates.iter().filter(|it| it.role == role && (it.is_fit() || has_stand_in(it))).count()
    };
    let has_enough = count(Role::Primary) >= service.min_up.into();
    let is_down = count(Role::Primary) + count(Role::Backup) < service.min_up.into();
    if is_down && service.when_down != WhenDown::Spread {
        return Admission { portions: vec![Portion::NONE; candidates.len()], is_down };
    } else if service.scheduler == Scheduler::Failover {
        return Admission { portions: elect(candidates), is_down };
    }

    // With none reachable, drops are at least counted for the right reason.
    let any_reachable = candidates.iter().any(|it| it.in_rotation && it.is_reachable);
    let portion = |it: &Candidate| match is_down {
        true if it.is_fit() || !has_stand_in(it) => {
            Portion::from(it.in_rotation && (it.is_reachable || !any_reachable))
        }
        false if it.is_fit() => it.grown,
        _ => Portion::NONE,
    };
    let mut portions: Vec<_> = (candidates.iter())
        .map(|it| match it.role {
            Role::Backup if has_enough => Portion::NONE,
            Role::StandIn => Portion::NONE,
            _ => portion(it),
        })
        .collect();
    for (index, primary) in candidates.iter().enumerate() {
        if let Some(at) = primary.stand_in.filter(|_| portions[index] != Portion::WHOLE) {
            portions[at] = portion(&candidates[at]);
        }
    }
    // A slow start is only slow beside others. A shard's keys stay with it, however busy it is.
    let heeds_load = !is_down && service.scheduler != Scheduler::Slots;
    if let Some(Portion(most @ 1..)) = portions.iter().copied().max() {
        for (Portion(own), it) in portions.iter_mut().zip(candidates).filter(|(it, _)| it.is_any())
        {
            let Portion(full) = if heeds_load { it.reported } else { Portion::WHOLE };
            *own = (u16::from(*own) * u16::from(full) / u16::from(most)).max(1) as u8;
        }
    }
    Admission { portions, is_down }
}

/// The incumbent while it is fit, and otherwise the first that is, backups last.
fn elect(candidates: &[Candidate]) -> Vec<Portion> {
    let fit = candidates.iter().enumerate().filter(|(_, it)| it.is_fit());
    let chosen = fit.min_by_key(|(_, it)| (!it.is_incumbent, it.role != Role::Primary));
    (0..candidates.len()).map(|index| chosen.is_some_and(|(at, _)| at == index).into()).collect()
}
