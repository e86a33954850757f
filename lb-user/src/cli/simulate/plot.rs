//! A simulation as an SVG: a row for each scheduler, and a panel of bars for each figure.

use lb_core::simulate::{Outcome, Report};
use svg::{
    Document, Node,
    node::element::{Line, Rectangle, Text},
};

use super::text::{fill_time, full_bars, label, share, subtitle, title};

const MARGIN: f64 = 24.0;
const LABELS: f64 = 130.0;
const PANEL: f64 = 240.0;
/// The rest of a panel is for its figure.
const LONGEST_BAR: f64 = 165.0;
const TOP: f64 = 118.0;
const ROW: f64 = 26.0;
const INK: &str = "#1f2328";
const FAINT: &str = "#656d76";

struct Panel<'a> {
    heading: &'a str,
    note: &'a str,
    colour: &'a str,
    bar: &'a dyn Fn(&Outcome) -> Option<Bar>,
}

/// Lengths are from 0 to 1.
struct Bar {
    length: f64,
    mark: Option<f64>,
    figure: String,
}

pub fn draw(report: &Report) -> String {
    let rows = &report.schedulers;
    let (full_spread, full_moved) = full_bars(report);
    let slowest = rows.iter().map(|it| it.fill_seconds).fold(1e-9, f64::max);
    let plain = |length, figure| Some(Bar { length, mark: None, figure });
    let panels = [
        Panel {
            heading: "Spread after the change",
            note: "busiest over mean; bars start at 1",
            colour: "#4878b0",
            bar: &|it| plain((it.spread - 1.0) / full_spread, format!("{:.3}", it.spread)),
        },
        Panel {
            heading: "Flows that hash elsewhere",
            note: "the mark is the least possible",
            colour: "#e08a3c",
            bar: &|it| {
                let (moved, mark) = (it.moved_share?, Some(it.least_share / full_moved));
                Some(Bar { length: moved / full_moved, mark, figure: share(moved) })
            },
        },
        Panel {
            heading: "Time to fill the table",
            note: "in the controller, once for a change",
            colour: "#8a939e",
            bar: &|it| plain(it.fill_seconds / slowest, fill_time(it)),
        },
    ];

    let width = 2.0 * MARGIN + LABELS + PANEL * panels.len() as f64;
    let height = TOP + ROW * rows.len() as f64 + MARGIN;
    let mut plot = Document::new()
        .set("viewBox", (0.0, 0.0, width, height))
        .set("width", width)
        .set("height", height)
        .set("font-family", "Helvetica, Arial, 'DejaVu Sans', sans-serif")
        .set("font-size", 12)
        .add(rectangle((0.0, 0.0), (width, height), "#fff"))
        .add(
            text((MARGIN, 36.0), &title(report), INK)
                .set("font-size", 16)
                .set("font-weight", "bold"),
        )
        .add(text((MARGIN, 56.0), &subtitle(report), FAINT));

    let middle = |row: usize| TOP + ROW * (row as f64 + 0.5);
    for (row, outcome) in rows.iter().enumerate() {
        if row % 2 == 0 {
            let corner = (MARGIN - 8.0, middle(row) - ROW / 2.0);
            plot.append(rectangle(corner, (width - 2.0 * corner.0, ROW), "#f4f6f8"));
        }
        plot.append(text((MARGIN, middle(row) + 4.0), label(outcome), INK));
    }
    for (nth, panel) in panels.iter().enumerate() {
        let left = MARGIN + LABELS + PANEL * nth as f64;
        plot.append(text((left, TOP - 26.0), panel.heading, INK).set("font-weight", "bold"));
        plot.append(text((left, TOP - 10.0), panel.note, FAINT).set("font-size", 11));
        for (row, outcome) in rows.iter().enumerate() {
            draw_bar(&mut plot, (left, middle(row)), (panel.bar)(outcome), panel.colour);
        }
    }
    format!("{plot}\n")
}

fn draw_bar(plot: &mut Document, (left, middle): (f64, f64), bar: Option<Bar>, colour: &str) {
    let Some(Bar { length, mark, figure }) = bar else {
        return plot.append(text((left, middle + 4.0), "does not hash", FAINT));
    };
    let pixels = |length: f64| (length * LONGEST_BAR).round().max(1.0);
    plot.append(rectangle((left, middle - 7.0), (pixels(length), 14.0), colour));
    if let Some(x) = mark.map(|mark| left + pixels(mark)) {
        let line = Line::new().set("x1", x).set("x2", x).set("y1", middle - 10.0);
        plot.append(line.set("y2", middle + 10.0).set("stroke", INK).set("stroke-width", 2));
    }
    let end = left + pixels(length.max(mark.unwrap_or(0.0)));
    plot.append(text((end + 7.0, middle + 4.0), &figure, INK));
}

fn rectangle((x, y): (f64, f64), (width, height): (f64, f64), colour: &str) -> Rectangle {
    Rectangle::new()
        .set("x", x)
        .set("y", y)
        .set("width", width)
        .set("height", height)
        .set("fill", colour)
}

/// The library escapes markup. A name may also be too long for a line, or hold one of the two
/// characters that XML has no way to write.
fn text((x, y): (f64, f64), content: &str, colour: &str) -> Text {
    const LONGEST: usize = 88;
    let mut content = content.replace(['\u{fffe}', '\u{ffff}'], "\u{fffd}");
    if let Some((end, _)) = content.char_indices().nth(LONGEST) {
        content.replace_range(end.., "…");
    }
    Text::new(content).set("x", x).set("y", y).set("fill", colour)
}
