//! Which of a service's backends take new flows, and how much of their share.

use crate::{config::Role, table::Portion};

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
    /// The index of the backup that has the same `slots`.
    pub stand_in: Option<usize>,
}

pub struct Admission {
    /// In the candidates' order.
    pub portions: Vec<Portion>,
    /// Too few are healthy, so all are tried.
    pub is_down: bool,
}

pub fn admit(candidates: &[Candidate], min_up: u16) -> Admission {
    let is_fit = |it: &Candidate| it.in_rotation && it.is_healthy;
    let count = |role| {
        let serves =
            |it: &&Candidate| is_fit(it) || it.stand_in.is_some_and(|at| is_fit(&candidates[at]));
        candidates.iter().filter(|it| it.role == role).filter(serves).count()
    };
    let has_enough = count(Role::Primary) >= min_up.into();
    let is_down = count(Role::Primary) + count(Role::Backup) < min_up.into();
    // With none reachable, drops are at least counted for the right reason.
    let any_reachable = candidates.iter().any(|it| it.in_rotation && it.is_reachable);
    let portion = |it: &Candidate| match is_down {
        true => Portion::from(it.in_rotation && (it.is_reachable || !any_reachable)),
        false if is_fit(it) => it.grown,
        false => Portion::NONE,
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
    // A slow start is only slow beside others.
    if let Some(Portion(most @ 1..)) = portions.iter().copied().max() {
        let scaled = |Portion(own)| {
            Portion((u16::from(own) * u16::from(Portion::WHOLE.0) / u16::from(most)) as u8)
        };
        portions.iter_mut().for_each(|portion| *portion = scaled(*portion));
    }
    Admission { portions, is_down }
}
