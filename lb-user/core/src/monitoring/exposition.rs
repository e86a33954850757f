//! Prometheus's text format, version 0.0.4.

use std::fmt::{Display, Write};

#[derive(Default)]
pub(super) struct Exposition(pub String);

/// As they stand between the braces. Rendered once, they serve many metrics.
#[derive(Clone, Default)]
pub(super) struct Labels(String);

impl Labels {
    #[must_use]
    pub fn with(&self, name: &str, value: &str) -> Self {
        let mut text = String::with_capacity(self.0.len() + name.len() + value.len() + 4);
        text.extend([&*self.0, if self.0.is_empty() { "" } else { "," }, name, "=\""]);
        for c in value.chars() {
            match c {
                '"' | '\\' => text.extend(['\\', c]),
                '\n' => text.push_str("\\n"),
                _ => text.push(c),
            }
        }
        text.push('"');
        Self(text)
    }
}

impl Exposition {
    /// A name that ends in `_total` is a counter's, and any other a gauge's.
    pub fn add<L: std::borrow::Borrow<Labels>>(
        &mut self,
        name: &str,
        help: &str,
        samples: impl IntoIterator<Item = (L, impl Display)>,
    ) {
        let kind = if name.ends_with("_total") { "counter" } else { "gauge" };
        let text = &mut self.0;
        text.extend([
            "# HELP turnout_",
            name,
            " ",
            help,
            "\n# TYPE turnout_",
            name,
            " ",
            kind,
            "\n",
        ]);
        for (labels, value) in samples {
            let Labels(labels) = labels.borrow();
            let [open, close] = if labels.is_empty() { ["", " "] } else { ["{", "} "] };
            text.extend(["turnout_", name, open, labels, close]);
            writeln!(text, "{value}").expect("a string takes any text");
        }
    }

    pub fn add_one(&mut self, name: &str, help: &str, value: impl Display) {
        self.add(name, help, [(Labels::default(), value)]);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_label_stays_text() {
        let labels = Labels::default().with("a", "x\"} 1\n\\").with("b", "é");
        let mut out = Exposition::default();
        out.add("things_total", "Things.", [(labels, 7)]);
        out.add_one("level", "Level.", 0.5);
        assert_eq!(
            out.0,
            r#"# HELP turnout_things_total Things.
# TYPE turnout_things_total counter
turnout_things_total{a="x\"} 1\n\\",b="é"} 7
# HELP turnout_level Level.
# TYPE turnout_level gauge
turnout_level 0.5
"#
        );
    }
}
