//! The table as an SVG: a bar for each ratio, drawn to the scale of its own target.

use crate::results::Table;

const LABELS: f64 = 480.;
/// The length of a bar that is exactly at its target.
const TARGET: f64 = 280.;
const ROW: usize = 24;

pub fn draw(table: &Table) -> String {
    let (height, line) = ((table.rows.len() + 2) * ROW, LABELS + TARGET);
    let mut svg = vec![
        format!(
            r#"<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 960 {height}" font-family="sans-serif" font-size="12">"#
        ),
        r##"<rect width="100%" height="100%" fill="#fff"/>"##.to_owned(),
        format!(
            r#"<text x="{line}" y="16" text-anchor="middle">target (shorter is better)</text>"#
        ),
        format!(
            r##"<path d="M{line} {ROW}V{}" stroke="#555" stroke-dasharray="4"/>"##,
            height - ROW / 2
        ),
    ];
    for (index, row) in table.rows.iter().enumerate() {
        let (top, width) = ((index + 1) * ROW + 4, TARGET * (row.ratio() / row.limit).min(1.4));
        let (text, colour) = (top + 12, if row.is_met() { "#2a7ab0" } else { "#c8501e" });
        svg.extend([
            format!(
                r#"<text x="{}" y="{text}" text-anchor="end">{}, to {}</text>"#,
                LABELS - 8.,
                row.measure,
                row.against
            ),
            format!(
                r#"<rect x="{LABELS}" y="{top}" width="{width:.0}" height="16" fill="{colour}"/>"#
            ),
            format!(
                r#"<text x="{:.0}" y="{text}">{:.2} of {:.2}</text>"#,
                LABELS + width.max(TARGET) + 6.,
                row.ratio(),
                row.limit
            ),
        ]);
    }
    svg.join("\n") + "\n</svg>\n"
}
