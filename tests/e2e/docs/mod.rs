//! The manual's links lead somewhere, and the flags and values that it names exist.

mod links;
mod names;
mod patches;

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Result;

pub use test_bed::Page;

const ROOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../..");
const CHECKED: [&str; 9] =
    ["README.md", "docs", "functions", "shared", "proto", "infra", "tests", ".ci", ".github"];

/// Every Markdown file in the repository.
fn pages() -> Result<Vec<Page>> {
    let files = text_files()?.into_iter().filter(|(path, _)| is_markdown(path));
    Ok(files.map(|(path, text)| Page::new(path, &text)).collect())
}

/// The path and text of every other file.
fn sources() -> Result<Vec<(PathBuf, String)>> {
    Ok(text_files()?.into_iter().filter(|(path, _)| !is_markdown(path)).collect())
}

fn is_markdown(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension == "md")
}

/// Paths are relative to the repository. These tests are left out, since they contain deliberate
/// mistakes.
fn text_files() -> Result<Vec<(PathBuf, String)>> {
    let (mut files, mut queue) = (Vec::new(), CHECKED.map(PathBuf::from).to_vec());
    while let Some(path) = queue.pop() {
        let absolute = Path::new(ROOT).join(&path);
        if path.ends_with("e2e/docs") || path.ends_with(".terraform") {
            continue;
        } else if absolute.is_dir() {
            for entry in fs::read_dir(absolute)? {
                queue.push(path.join(entry?.file_name()));
            }
        } else if let Ok(text) = String::from_utf8(fs::read(absolute)?) {
            files.push((path, text));
        }
    }
    Ok(files)
}

#[track_caller]
fn assert_none(problems: &[String]) {
    assert!(problems.is_empty(), "\n{}\n", problems.join("\n"));
}
