//! Links between pages, and references to pages from code, the chart and Terraform.

use std::path::Path;

use anyhow::Result;

use super::{Page, ROOT, assert_none, is_markdown, pages, sources};

/// Whether `link`, as written in the file `from`, leads to a file and to a heading in it.
fn resolves(from: &Path, link: &str) -> bool {
    let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
    let target = if file.is_empty() { from.to_owned() } else { from.with_file_name(file) };
    if anchor.is_empty() {
        return Path::new(ROOT).join(target).exists();
    }
    is_markdown(&target) && Page::read(target).is_ok_and(|page| page.has_anchor(anchor))
}

fn broken_links(page: &Page) -> Vec<String> {
    let local = page.links().filter(|link| !link.starts_with("https://"));
    let broken = local.filter(|link| !resolves(&page.path, link));
    broken.map(|link| format!("{}: {link}", page.path.display())).collect()
}

/// Each `docs/PAGE.md` or `docs/PAGE.md#ANCHOR` in `text`.
fn references(text: &str) -> impl Iterator<Item = &str> {
    let words = text.split(|it: char| !it.is_ascii_alphanumeric() && !"/.#-_".contains(it));
    let paths = words.map(|word| word.trim_start_matches(['.', '/']).trim_end_matches('.'));
    paths.filter(|path| path.starts_with("docs/") && path.contains(".md"))
}

#[test]
fn every_link_leads_to_a_file_and_a_heading() -> Result<()> {
    assert_none(&pages()?.iter().flat_map(broken_links).collect::<Vec<_>>());
    Ok(())
}

#[test]
fn every_page_that_the_source_refers_to_exists() -> Result<()> {
    let mut broken = Vec::new();
    for (path, text) in sources()? {
        let missing = references(&text).filter(|link| !resolves(Path::new("README.md"), link));
        broken.extend(missing.map(|link| format!("{}: {link}", path.display())));
    }
    assert_none(&broken);
    Ok(())
}

#[test]
fn the_index_lists_every_page() -> Result<()> {
    let index = Page::read("docs/README.md")?;
    let listed: Vec<_> = index.links().map(|link| index.path.with_file_name(link)).collect();
    let paths = pages()?.into_iter().map(|page| page.path);
    let unlisted =
        paths.filter(|it| it.starts_with("docs") && *it != index.path && !listed.contains(it));
    assert_none(&unlisted.map(|path| path.display().to_string()).collect::<Vec<_>>());
    Ok(())
}

#[test]
fn a_missing_page_or_heading_is_noticed() {
    let text = "[a](helm.md#without-helm), [`b`](helm.md#gone), ![c](gone.svg) and `[d](code)`";
    assert_eq!(
        broken_links(&Page::new("docs/new.md", text)),
        ["docs/new.md: helm.md#gone", "docs/new.md: gone.svg"]
    );
    let found: Vec<_> = references("See docs/a.md#b. Or \"../../docs/c.md\".").collect();
    assert_eq!(found, ["docs/a.md#b", "docs/c.md"]);
}
