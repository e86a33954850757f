//! What a backend says of its own load.

use crate::table::Portion;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Load {
    /// From 0 to 100.
    Percent(f32),
    Draining,
}

impl Load {
    pub const IDLE: Self = Self::Percent(0.0);

    /// A header's value. One that makes no sense counts as none, and so costs no traffic.
    pub fn parse(value: &[u8]) -> Self {
        let text = str::from_utf8(value).unwrap_or_default().trim();
        match text.trim_end_matches('%').parse::<f32>() {
            Ok(percent) if percent.is_finite() => Self::Percent(percent.clamp(0.0, 100.0)),
            _ if text.eq_ignore_ascii_case("draining") => Self::Draining,
            _ => Self::IDLE,
        }
    }

    /// The 32nds of its share that the backend asks for. Only draining asks for none.
    pub(crate) fn wish(self) -> f32 {
        match self {
            Self::Percent(load) => (f32::from(Portion::WHOLE.0) * (1.0 - load / 100.0)).max(1.0),
            Self::Draining => 0.0,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_value_gives_a_wish_within_the_share() {
        for (values, wish) in [
            (&["0", "-5", "", "busy", "NaN", "inf", "1,2"][..], 32.0),
            (&["25", " 25% ", "25.0"], 24.0),
            (&["100", "250"], 1.0),
            (&["draining", "Draining"], 0.0),
        ] {
            for value in values {
                assert_eq!(Load::parse(value.as_bytes()).wish(), wish, "{value}");
            }
        }
        assert_eq!(Load::parse(b"\xff"), Load::IDLE);
    }
}
