//! Runs the Rust code of the manual: `cargo test -p udepot-examples --features manual --doc`.

#[cfg(all(doctest, feature = "manual"))]
#[doc = include_str!("../README.md")]
struct Readme;

#[cfg(all(doctest, feature = "manual"))]
#[doc = include_str!("../docs/embedding.md")]
struct Embedding;

#[cfg(all(doctest, feature = "manual"))]
#[doc = include_str!("../docs/serving.md")]
struct Serving;

#[cfg(all(doctest, feature = "manual"))]
#[doc = include_str!("../docs/recipes.md")]
struct Recipes;
