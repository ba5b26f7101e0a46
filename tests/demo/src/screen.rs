//! What the demo prints. Write errors are returned, so that a closed pipe ends it cleanly.

use std::env;
use std::io::{self, IsTerminal, Write};
use std::time::Duration;

use clap::builder::styling::{AnsiColor, Style};
use test_bed::Node;

const BOLD: Style = Style::new().bold();
const DIM: Style = Style::new().dimmed();
const GREEN: Style = AnsiColor::Green.on_default();
const RED: Style = AnsiColor::Red.on_default();

/// A line of progress, aligned with cargo's.
pub fn step(verb: &str, object: &str) -> io::Result<()> {
    writeln!(io::stdout(), "{} {object}", paint(GREEN.bold(), &format!("{verb:>12}")))
}

pub fn paragraph(text: &str) -> io::Result<()> {
    writeln!(io::stdout(), "\n{text}")
}

/// A Node as it registered and as it was released, with what went and what came marked.
pub fn node(story: &str, before: &Node, after: &Node, took: Duration) -> io::Result<()> {
    let mut out = io::stdout().lock();
    writeln!(out, "\n{}  {}", paint(BOLD, after.name()), paint(DIM, story))?;
    writeln!(out, "  as registered")?;
    write_fields(&mut out, before, after, ('-', RED))?;
    writeln!(out, "  {} later", paint(BOLD, &format!("{} ms", took.as_millis())))?;
    write_fields(&mut out, after, before, ('+', GREEN))
}

/// Writes the fields of `node`, marking the values that `other` lacks.
fn write_fields(
    out: &mut impl Write,
    node: &Node,
    other: &Node,
    changed: (char, Style),
) -> io::Result<()> {
    for ((field, values), (_, others)) in fields(node).into_iter().zip(fields(other)) {
        if values.is_empty() {
            writeln!(out, "    {field:<10}   {}", paint(DIM, "(none)"))?;
        }
        for (index, value) in values.iter().enumerate() {
            let (mark, style) = if others.contains(value) { (' ', DIM) } else { changed };
            let field = if index == 0 { field } else { "" };
            writeln!(out, "    {field:<10} {}", paint(style, &format!("{mark} {value}")))?;
        }
    }
    Ok(())
}

fn fields(node: &Node) -> [(&'static str, Vec<String>); 4] {
    let labels = node.0["metadata"]["labels"].as_object().into_iter().flatten();
    let labels = labels.map(|(key, value)| format!("{key}={}", value.as_str().unwrap_or_default()));
    [
        ("taints", node.taints()),
        ("providerID", node.provider_id().into_iter().map(Into::into).collect()),
        ("addresses", node.addresses()),
        ("labels", labels.collect()),
    ]
}

fn paint(style: Style, text: &str) -> String {
    let wanted = env::var_os("NO_COLOR").is_none_or(|value| value.is_empty());
    if wanted && io::stdout().is_terminal() {
        format!("{style}{text}{style:#}")
    } else {
        text.into()
    }
}
