//! Reads as much of Markdown as the manual uses.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Result;

const ROOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../..");

pub struct Page {
    /// Relative to the repository.
    pub path: PathBuf,
    /// The fenced code blocks.
    pub blocks: Vec<Block>,
    /// The text outside them.
    prose: String,
    anchors: Vec<String>,
}

pub struct Block {
    pub language: String,
    pub text: String,
    /// The anchor of the last heading above it.
    pub section: String,
}

impl Page {
    pub fn read(path: impl AsRef<Path>) -> Result<Self> {
        Ok(Self::new(path.as_ref(), &fs::read_to_string(Path::new(ROOT).join(&path))?))
    }

    pub fn new(path: impl Into<PathBuf>, markdown: &str) -> Self {
        let (mut blocks, mut prose, mut anchors) = (Vec::new(), String::new(), Vec::new());
        let mut lines = markdown.lines();
        while let Some(line) = lines.next() {
            if let Some(language) = line.trim_start().strip_prefix("```") {
                let indent = line.len() - line.trim_start().len();
                let body = lines.by_ref().take_while(|line| line.trim() != "```");
                let body: Vec<_> = body.map(|line| line.get(indent..).unwrap_or("")).collect();
                let section = anchors.last().cloned().unwrap_or_default();
                blocks.push(Block { language: language.into(), text: body.join("\n"), section });
                continue;
            }
            if line.starts_with('#') {
                anchors.push(anchor(line));
            }
            prose.extend([line, "\n"]);
        }
        Self { path: path.into(), blocks, prose, anchors }
    }

    pub fn has_anchor(&self, wanted: &str) -> bool {
        self.anchors.iter().any(|anchor| anchor == wanted)
    }

    /// The inline code spans.
    pub fn spans(&self) -> impl Iterator<Item = &str> {
        self.prose.split('`').skip(1).step_by(2)
    }

    /// The targets of links and images.
    pub fn links(&self) -> impl Iterator<Item = &str> {
        let outside_code = self.prose.split('`').step_by(2);
        let targets = outside_code.flat_map(|text| text.split("](").skip(1));
        targets.filter_map(|rest| rest.split(')').next())
    }

    /// Every simple command in the shell examples, and every code span, as words.
    pub fn commands(&self) -> Vec<Vec<String>> {
        let scripts = self.blocks.iter().filter(|it| matches!(&*it.language, "sh" | "console"));
        let scripts = scripts.map(|block| block.text.replace("\\\n", " "));
        let spans = self.spans().map(|span| span.replace('\n', " "));
        let mut commands = Vec::new();
        for script in scripts.chain(spans) {
            for command in script.split(['\n', '|', ';', '&']) {
                let words = command.split_whitespace().take_while(|word| *word != "#");
                commands.push(words.filter(|word| *word != "$").map(String::from).collect());
            }
        }
        commands
    }
}

/// The anchor that GitHub gives a heading.
fn anchor(heading: &str) -> String {
    let title = heading.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
    title.chars().filter(|it| it.is_alphanumeric() || "-_".contains(*it)).collect()
}
