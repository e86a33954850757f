//! Colours. [`output`](super::output) takes them out again unless a terminal wants them.

use std::fmt::Display;

use anstyle::{AnsiColor, Style};

#[derive(Clone, Copy)]
pub struct Paint(Style);

pub const GOOD: Paint = Paint(AnsiColor::Green.on_default());
pub const DOUBTFUL: Paint = Paint(AnsiColor::Yellow.on_default());
pub const BAD: Paint = Paint(AnsiColor::Red.on_default().bold());
pub const STRONG: Paint = Paint(Style::new().bold());
pub const FAINT: Paint = Paint(Style::new().dimmed());

impl Paint {
    pub fn paint(self, text: impl Display) -> String {
        format!("{0}{text}{0:#}", self.0)
    }
}
