//! Aligned columns. Cells may be coloured, and there may be hundreds of thousands.

use anstream::adapter::strip_str;
use unicode_width::UnicodeWidthStr;

const GAP: usize = 2;

/// `numeric` are the columns that align to the right.
pub fn table<const N: usize>(
    header: [&str; N],
    numeric: &[usize],
    rows: impl Iterator<Item = [String; N]>,
) -> String {
    let rows: Vec<_> = [header.map(String::from)].into_iter().chain(rows).collect();
    let widths: Vec<_> = rows.iter().map(|row| row.each_ref().map(|cell| width(cell))).collect();
    let widest: [usize; N] =
        std::array::from_fn(|column| widths.iter().map(|row| row[column]).max().unwrap_or(0));
    let mut text = String::new();
    for (row, widths) in rows.iter().zip(widths) {
        for (column, cell) in row.iter().enumerate() {
            let spare = widest[column] - widths[column];
            let before = if numeric.contains(&column) { spare } else { 0 };
            text.extend(std::iter::repeat_n(' ', before));
            text.push_str(cell);
            text.extend(std::iter::repeat_n(' ', spare - before + GAP));
        }
        text.truncate(text.trim_end_matches(' ').len());
        text.push('\n');
    }
    text.pop();
    text
}

fn width(cell: &str) -> usize {
    match cell.bytes().all(|byte| matches!(byte, b' '..=b'~')) {
        true => cell.len(),
        false => strip_str(cell).map(str::width).sum(),
    }
}

#[cfg(test)]
mod tests {
    use super::{super::paint::BAD, *};

    #[test]
    fn colours_and_wide_letters_keep_columns_straight() {
        let rows =
            [["東京".into(), BAD.paint("7"), "x".into()], ["a", "1000", ""].map(String::from)];
        let text = table(["NAME", "N", ""], &[1], rows.into_iter());
        assert_eq!(strip_str(&text).to_string(), "NAME     N\n東京     7  x\na     1000");
    }
}
