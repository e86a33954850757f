//! From the results of one check on one backend to verdicts.

use std::sync::Arc;

use super::{health::Health, replies::load::Load};
use crate::{
    config::{Check, CheckKind},
    table::Portion,
};

/// The most times `rise` that a flapping backend needs.
const MOST_DAMPING: u32 = 4;
/// Passes in a row, while up, for which one fall is forgotten.
const PASSES_TO_FORGIVE: u32 = 60;

/// The weight of the newest load in the running average.
const SMOOTHING: f32 = 0.25;
/// In 32nds. A smaller change is not worth moving slots for.
const LEAST_STEP: u8 = 2;
const MOST_STEP: u8 = 4;

/// The result of one try. A failure has its reason.
#[derive(Clone, Debug, PartialEq)]
pub enum Outcome {
    Pass(Load),
    Fail(Arc<str>),
    /// The backend itself says that it is unfit, so `fall` does not apply.
    Unfit(Arc<str>),
}

/// Changes its verdict after `rise` passes or `fall` failures in a row.
#[derive(Clone, Debug)]
pub struct Tracker {
    rise: u32,
    fall: u32,
    reports_load: bool,
    verdict: Option<Health>,
    passes: u32,
    failures: u32,
    recent_falls: u32,
    /// Of the 32nds that the backend has asked for.
    average: f32,
}

impl Tracker {
    /// Without a known verdict, the first result decides.
    pub fn new(check: &Check, known: Option<Health>) -> Self {
        Self {
            rise: check.rise,
            fall: check.fall,
            reports_load: matches!(check.kind, CheckKind::Http(_)),
            passes: 0,
            failures: 0,
            recent_falls: 0,
            average: known.as_ref().map_or(0, |health| health.portion().0).into(),
            verdict: known,
        }
    }

    /// Returns the verdict if this result changed it, or changed the reason for being down.
    pub fn record(&mut self, outcome: Outcome) -> Option<Health> {
        let verdict = match outcome {
            Outcome::Pass(load) => self.pass(load),
            Outcome::Fail(reason) => self.fail(reason, self.fall),
            Outcome::Unfit(reason) => self.fail(reason, 1),
        }?;
        let previous = self.verdict.replace(verdict.clone());
        (previous != self.verdict).then_some(verdict)
    }

    fn pass(&mut self, load: Load) -> Option<Health> {
        (self.passes, self.failures) = (self.passes + 1, 0);
        if let Some(Health::Down(_)) = self.verdict {
            if self.passes < self.rise * self.recent_falls.max(1) {
                return None;
            }
            self.passes = 0;
        } else if self.passes == PASSES_TO_FORGIVE {
            (self.passes, self.recent_falls) = (0, self.recent_falls.saturating_sub(1));
        }
        Some(match self.follow(load) {
            Portion::WHOLE => Health::Up,
            portion => Health::Loaded(portion),
        })
    }

    fn fail(&mut self, reason: Arc<str>, needed: u32) -> Option<Health> {
        (self.passes, self.failures) = (0, self.failures.saturating_add(1));
        if self.verdict.as_ref().is_some_and(Health::is_up) {
            if self.failures < needed {
                return None;
            }
            self.recent_falls = (self.recent_falls + 1).min(MOST_DAMPING);
        }
        Some(Health::Down(reason))
    }

    fn follow(&mut self, load: Load) -> Portion {
        let Portion(current) = self.verdict.as_ref().map_or(Portion::NONE, Health::portion);
        if current == 0 || load == Load::Draining || !self.reports_load {
            self.average = load.wish();
            return Portion(self.average.round() as u8);
        }
        self.average += SMOOTHING * (load.wish() - self.average);
        let wanted = self.average.round() as u8;
        if wanted.abs_diff(current) < LEAST_STEP && Portion(wanted) != Portion::WHOLE {
            return Portion(current);
        }
        Portion(wanted.clamp(current.saturating_sub(MOST_STEP), current + MOST_STEP))
    }
}

#[cfg(test)]
mod tests {
    use std::iter;

    use super::*;
    use crate::config;

    /// With `rise` 2 and `fall` 3.
    fn tracker(kind: &str, known: Option<Health>) -> Tracker {
        let file = format!(
            "interface = 'a'\n[service.web]\nlisten = '192.0.2.1:80'\nforward = 'l2'\n\
             backends = '10.0.0.1'\ncheck = '{kind}'"
        );
        Tracker::new(&config::parse(&file).unwrap().services[0].checks[0], known)
    }

    /// `+` is up, and a letter is down for that reason.
    fn health(symbol: char) -> Health {
        if symbol == '+' { Health::Up } else { Health::Down(symbol.to_string().into()) }
    }

    /// A capital is definite.
    fn outcome(symbol: char) -> Outcome {
        match symbol {
            '+' => Outcome::Pass(Load::IDLE),
            'A'..='Z' => Outcome::Unfit(symbol.to_string().into()),
            _ => Outcome::Fail(symbol.to_string().into()),
        }
    }

    fn verdicts(tracker: &mut Tracker, loads: impl IntoIterator<Item = f32>) -> Vec<u8> {
        let record = |load| tracker.record(Outcome::Pass(Load::Percent(load)));
        loads.into_iter().filter_map(record).map(|health| health.portion().0).collect()
    }

    #[test]
    fn verdicts_follow_results_in_a_row() {
        for (known, results, verdicts) in [
            (None, "++", "+."),
            (None, "aa", "a."),
            (None, "+aaa++", "+..a.+"),
            (Some('+'), "+aa+aa+", "......."),
            (Some('+'), "abc", "..c"),
            (Some('+'), "+AA++", ".A..+"),
            (Some('a'), "+a+a++", ".....+"),
            (Some('a'), "abb+c", ".b..c"),
        ] {
            let mut tracker = tracker("tcp", known.map(health));
            let got: Vec<_> = results.chars().map(|r| tracker.record(outcome(r))).collect();
            let expected: Vec<_> =
                verdicts.chars().map(|v| (v != '.').then(|| health(v))).collect();
            assert_eq!(got, expected, "from {known:?} through {results}");
        }
    }

    #[test]
    fn each_recent_fall_adds_a_rise_and_steady_passes_forgive_it() {
        let mut tracker = tracker("tcp", Some(Health::Up));
        for (steady, needed) in
            [(0, 2), (0, 4), (59, 6), (0, 8), (0, 8), (60, 8), (120, 6), (1000, 2)]
        {
            assert_eq!(verdicts(&mut tracker, iter::repeat_n(0.0, steady)), [0; 0]);
            assert_eq!("aaaaa".chars().filter_map(|r| tracker.record(outcome(r))).count(), 1);
            assert_eq!((1..20).find(|_| tracker.record(outcome('+')).is_some()), Some(needed));
        }
    }

    #[test]
    fn the_portion_follows_load_in_limited_steps_and_back() {
        let (mut tracker, mut last) = (tracker("http", Some(Health::Up)), 32_u8);
        for (load, end) in [(75.0, 7..=9), (100.0, 1..=2), (0.0, 32..=32)] {
            for portion in verdicts(&mut tracker, [load; 30]) {
                assert!(portion.abs_diff(last) <= 4, "{last} to {portion}");
                last = portion;
            }
            assert!(end.contains(&last), "{last} at {load}");
        }
        assert_eq!(tracker.verdict, Some(Health::Up));
    }

    #[test]
    fn jitter_gives_no_verdict() {
        let mut tracker = tracker("http", None);
        assert_eq!(verdicts(&mut tracker, [50.0]), [16]);
        assert_eq!(verdicts(&mut tracker, [40.0, 60.0, 55.0, 45.0].repeat(50)), [0; 0]);
    }

    #[test]
    fn draining_begins_and_ends_at_once() {
        let mut tracker = tracker("http", Some(Health::Up));
        let draining = Some(Health::Loaded(Portion::NONE));
        assert_eq!(tracker.record(Outcome::Pass(Load::Draining)), draining);
        assert_eq!(verdicts(&mut tracker, [0.0]), [32]);
    }

    #[test]
    fn a_check_without_load_drops_the_portion_that_another_left_it() {
        let mut tracker = tracker("tcp", Some(Health::Loaded(Portion(3))));
        assert_eq!(tracker.record(outcome('+')), Some(Health::Up));
    }
}
