//! Adapts the documentation of a method to each kind of handle. This crate is internal to uDepot.
//!
//! The store and the client write each method once, for their async and their blocking handles. The
//! method's example is async code, too. [`method_docs!`] gives each handle an example in its own
//! style, so that a reader can copy it and `cargo test` can run it.
#![forbid(unsafe_code)]

use proc_macro::{Literal, TokenStream, TokenTree};

const FENCE: &str = "```";
/// This section is about futures, so a blocking method does not have it.
const CANCELLATION: &str = "# Cancellation";
/// What an async example says, and what a blocking one says in its place.
const BLOCKING_FORMS: [(&str, &str); 4] = [
    (".await", ""),
    ("async |", "|"),
    (".try_collect::<Vec<_>>()", ".collect::<Result<Vec<_>>>()"),
    (".try_next()", ".next().transpose()"),
];

/// Expands to the text of a method's documentation.
///
/// The input is the word `awaits` or `blocks`, and then raw strings: the hidden code that goes before
/// each example, the hidden code that goes after it, and the lines of the doc comment.
///
/// # Panics
///
/// If the doc comment has no example, which fails the build.
#[proc_macro]
pub fn method_docs(input: TokenStream) -> TokenStream {
    let words = words(input);
    let [style, before, after, lines @ ..] = &words[..] else { panic!("the input is too short") };
    let lines = lines.iter().map(|line| line.strip_prefix(' ').unwrap_or(line));
    let docs = adapt(&lines.collect::<Vec<_>>().join("\n"), style == "blocks", [before, after]);
    TokenTree::Literal(Literal::string(&docs)).into()
}

/// The identifiers of `input`, and the content of its raw strings.
fn words(input: TokenStream) -> Vec<String> {
    let words_of = |token: TokenTree| match token {
        TokenTree::Group(group) => words(group.stream()),
        TokenTree::Literal(literal) => {
            let source = literal.to_string();
            let quoted = source.strip_prefix('r').expect("a raw string").trim_matches('#');
            vec![quoted[1..quoted.len() - 1].to_owned()]
        }
        other => vec![other.to_string()],
    };
    input.into_iter().flat_map(words_of).collect()
}

fn adapt(docs: &str, blocks: bool, hidden: [&str; 2]) -> String {
    assert!(docs.contains(FENCE), "this method needs an example: {docs}");
    let mut docs = docs.to_owned();
    if let Some(start) = docs.find(CANCELLATION).filter(|_| blocks) {
        let end = docs[start..].find("\n# ").map_or(docs.len(), |length| start + length + 1);
        docs.replace_range(start..end, "");
    }
    // Prose and examples alternate between the fences.
    let parts = docs.split(FENCE).enumerate().map(|(place, part)| match place % 2 {
        0 => part.to_owned(),
        _ => example(part.trim(), blocks, hidden),
    });
    parts.collect::<Vec<_>>().join(FENCE)
}

fn example(code: &str, blocks: bool, hidden: [&str; 2]) -> String {
    let code = if blocks {
        BLOCKING_FORMS.iter().fold(code.to_owned(), |code, (from, to)| code.replace(from, to))
    } else if code.contains(".try_") {
        format!("use futures_util::TryStreamExt;\n\n{code}")
    } else {
        code.to_owned()
    };
    let hide = |code: &str| code.lines().map(|line| format!("# {}\n", line.trim())).collect();
    let [before, after]: [String; 2] = hidden.map(hide);
    format!("\n{before}{code}\n{after}")
}

#[test]
fn a_blocking_method_loses_what_is_about_futures() {
    let docs = "Gets.\n# Cancellation\nSafe.\n# Examples\n```\nkeys.try_next().await?;\n```";
    assert_eq!(
        adapt(docs, true, ["open();", "close();"]),
        "Gets.\n# Examples\n```\n# open();\nkeys.next().transpose()?;\n# close();\n```"
    );
    let awaiting = adapt(docs, false, ["", ""]);
    assert!(awaiting.contains("Safe.") && awaiting.contains("Ext;\n\nkeys.try_next().await?;"));
}
