//! A simulation as a table with bars, and the words that the plot shares with it.

use std::time::Duration;

use lb_core::{
    simulate::{Availability, Change, Outcome, Ranges, Report, Traffic},
    text::count,
};

use crate::cli::table::table;

const BAR_CELLS: usize = 16;

pub fn title(report: &Report) -> String {
    let change = match &report.change {
        Change::Add { backend, weight: 1 } => format!("\"{backend}\" is added"),
        Change::Add { backend, weight } => {
            format!("\"{backend}\" is added with weight {weight}")
        }
        Change::Remove { backend } => format!("\"{backend}\" is removed"),
        Change::Fail { backend } => format!("\"{backend}\" fails"),
        Change::Weight { backend, weight } => format!("\"{backend}\" gets weight {weight}"),
    };
    format!("{}: {change}", count(report.backends, "backend"))
}

pub fn subtitle(report: &Report) -> String {
    let traffic = match report.traffic {
        Traffic::Flows(flows) => count(flows as usize, "random flow"),
        Traffic::Ids(ids) => format!("ids 0 to {}", ids - 1),
    };
    format!("service \"{}\", {traffic}", report.service)
}

pub fn label(outcome: &Outcome) -> &'static str {
    match outcome.ranges {
        Some(Ranges::SplitAnew) => "slots, split anew",
        Some(Ranges::Migrated) => "slots, migrated",
        None => outcome.scheduler.name(),
    }
}

pub fn fill_time(outcome: &Outcome) -> String {
    format!("{:.2} ms", outcome.fill_seconds * 1e3)
}

/// Finer than in `status`, for one backend of thousands.
pub fn share(share: f64) -> String {
    format!("{:.2}%", share * 100.0)
}

/// What a full bar stands for: the spread above 1, and the share moved.
pub fn full_bars(report: &Report) -> (f64, f64) {
    let most =
        |of: fn(&Outcome) -> f64, least| report.schedulers.iter().map(of).fold(least, f64::max);
    // A spread that is as good as even must not look large.
    (
        most(|it| it.spread - 1.0, 0.05),
        most(|it| it.moved_share.unwrap_or(0.0).max(it.least_share), 1e-9),
    )
}

pub fn report(report: &Report) -> String {
    let (full_spread, full_moved) = full_bars(report);
    let rows = report.schedulers.iter().map(|it| {
        [
            label(it).to_owned(),
            format!("{:.3}", it.spread_before),
            format!("{:.3}", it.spread),
            bar((it.spread - 1.0) / full_spread),
            it.moved.map_or("-".to_owned(), |moved| moved.to_string()),
            it.moved_share.map_or("-".to_owned(), share),
            it.moved_share.map_or("-".to_owned(), |_| share(it.least_share)),
            bar(it.moved_share.unwrap_or(0.0) / full_moved),
            fill_time(it),
        ]
    });
    let header = ["SCHEDULER", "SPREAD", "AFTER", "", "MOVED", "SHARE", "LEAST", "", "FILL"];
    let mut lines = vec![
        format!("{} ({})\n", title(report), subtitle(report)),
        table(header, &[1, 2, 4, 5, 6, 8], rows),
        "\nspread: the busiest backend over the mean, for its weight, before and after the change"
            .to_owned(),
        "moved: flows or keys that hash to another backend; established connections keep theirs"
            .to_owned(),
    ];
    if report.schedulers.iter().any(|it| it.moved.is_none()) {
        lines.push("-: it does not hash, so it has no mapping to move".to_owned());
    }
    if report.schedulers.iter().any(|it| it.is_down) {
        lines
            .push("too few backends are healthy for `min_up`, so all of them get flows".to_owned());
    }
    lines.extend(report.skipped.iter().cloned());
    lines.extend(report.availability.iter().map(availability));
    lines.join("\n")
}

fn bar(share: f64) -> String {
    const PARTS: [&str; 8] = ["", "▏", "▎", "▍", "▌", "▋", "▊", "▉"];
    let eighths = (share * (8 * BAR_CELLS) as f64).round() as usize;
    "█".repeat(eighths / 8) + PARTS[eighths % 8]
}

fn availability(availability: &Availability) -> String {
    let Availability { service, backend, below_min_up, min_up, .. } = *availability;
    let checks = match availability.detection_seconds.zip(availability.return_seconds) {
        Some((down, up)) => {
            format!("checks notice a failure in {down:.2} s, and a repair in {up:.2} s")
        }
        None => "no check notices a backend that falls silent".to_owned(),
    };
    format!(
        "\navailability before the change: {:.6}% of new flows reach a live backend, as if down for \
         {} a year\n  one backend: {:.6}%\n  {checks}\n  below `min_up` of {min_up}: {} a year",
        service * 100.0,
        of_a_year(1.0 - service),
        backend * 100.0,
        of_a_year(below_min_up)
    )
}

fn of_a_year(share: f64) -> String {
    const YEAR: f64 = 365.25 * 24.0 * 3600.0;
    match (share * YEAR).round() as u64 {
        0 => "under 1s".to_owned(),
        seconds => humantime::format_duration(Duration::from_secs(seconds)).to_string(),
    }
}
