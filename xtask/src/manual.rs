//! Tests that the manual's links lead somewhere.

use std::path::{Path, PathBuf};

use crate::workspace::root;

/// The lines of a page, without its code blocks.
fn prose(page: &Path) -> String {
    std::fs::read_to_string(page).unwrap().split("```").step_by(2).collect()
}

/// The name that GitHub gives a heading in links.
fn anchor(heading: &str) -> String {
    let kept = heading
        .trim_start_matches('#')
        .trim()
        .chars()
        .filter(|&letter| letter.is_alphanumeric() || " -_".contains(letter));
    kept.collect::<String>().to_lowercase().replace(' ', "-")
}

fn is_sound(page: &Path, link: &str) -> bool {
    let (file, heading) = link.split_once('#').unwrap_or((link, ""));
    let target = if file.is_empty() { page.to_owned() } else { page.parent().unwrap().join(file) };
    let has_heading =
        || prose(&target).lines().any(|line| line.starts_with('#') && anchor(line) == heading);
    link.starts_with("https://") || target.exists() && (heading.is_empty() || has_heading())
}

#[test]
fn every_link_leads_to_a_file_and_a_heading_and_every_page_is_in_the_contents() {
    let manual = root().join("docs").read_dir().unwrap().map(|entry| entry.unwrap().path());
    let pages: Vec<PathBuf> =
        manual.filter(|path| path.extension().is_some_and(|end| end == "md")).collect();
    let mut broken = Vec::new();
    for page in pages.iter().chain(&["README.md", "CHANGELOG.md"].map(|name| root().join(name))) {
        let text = prose(page);
        let links = text.split("](").skip(1).filter_map(|rest| Some(rest.split_once(')')?.0));
        broken.extend(
            links.filter(|link| !is_sound(page, link)).map(|link| format!("{page:?}: {link}")),
        );
    }
    assert!(broken.is_empty(), "{broken:#?}");

    let contents = prose(&root().join("README.md"));
    for name in pages.iter().map(|page| page.file_name().unwrap().display()) {
        assert!(contents.contains(&format!("(docs/{name})")), "the README does not list {name}");
    }
}
