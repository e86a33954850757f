//! Numbers at a glance.

use std::time::Duration;

/// To three digits: 999, 1.23k, 45.6M.
pub fn short(number: u64) -> String {
    let (mut value, mut prefixes) = (number as f64, "kMGTPE".chars());
    let mut prefix = None;
    while value >= 999.5 {
        (value, prefix) = (value / 1000.0, prefixes.next());
    }
    let decimals = usize::from(value < 99.95) + usize::from(value < 9.995);
    prefix.map_or_else(|| number.to_string(), |prefix| format!("{value:.decimals$}{prefix}"))
}

pub fn bits(bytes: u64) -> String {
    short(bytes.saturating_mul(8))
}

/// In the largest unit that it has two of.
pub fn age(age: Duration) -> String {
    let mut units = [(86_400, 'd'), (3600, 'h'), (60, 'm')].into_iter();
    let (seconds, unit) = units.find(|(unit, _)| age.as_secs() >= 2 * unit).unwrap_or((1, 's'));
    format!("{}{unit}", age.as_secs() / seconds)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_keep_three_digits() {
        let numbers = [0, 999, 1000, 9996, 45_640, 999_499, 999_500, u64::MAX];
        assert_eq!(
            numbers.map(short),
            ["0", "999", "1.00k", "10.0k", "45.6k", "999k", "1.00M", "18.4E"]
        );
        let ages = [0, 119, 120, 7199, 7200, 172_800].map(Duration::from_secs);
        assert_eq!(ages.map(age), ["0s", "119s", "2m", "119m", "2h", "2d"]);
    }
}
