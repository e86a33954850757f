//! Durations as people write them.

use std::time::Duration;

/// Reads as the end of a sentence that begins with the value.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("is not a duration; write a number and its unit, such as \"500ms\", \"30s\" or \"1h 15m\"")]
pub struct DurationError;

/// Units may be in any letter case, so `5M` is five minutes and not humantime's five months.
pub fn parse_duration(text: &str) -> Result<Duration, DurationError> {
    // humantime skips spaces among digits, and would read "1 5s" as 15 seconds.
    let words: Vec<_> = text.split_whitespace().collect();
    let is_digit = |c: char| c.is_ascii_digit();
    if words.windows(2).any(|pair| pair[0].ends_with(is_digit) && pair[1].starts_with(is_digit)) {
        return Err(DurationError);
    }
    parse_exact_duration(&words.join(" ").to_ascii_lowercase())
}

/// With humantime's units, whose case counts.
pub(crate) fn parse_exact_duration(text: &str) -> Result<Duration, DurationError> {
    // humantime 2.4 panics on a sum that comes to exactly 2^64 seconds, which these cannot reach.
    if text.len() > 64 || text.split(|c: char| !c.is_ascii_digit()).any(|digits| digits.len() > 10)
    {
        return Err(DurationError);
    }
    humantime::parse_duration(text).map_err(|_| DurationError)
}
