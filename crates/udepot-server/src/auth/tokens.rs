//! The file of tokens. No message repeats any of its text but the names of its tables.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use parking_lot::RwLock;
use ring::digest::{SHA256, digest};
use subtle::{ConditionallySelectable, ConstantTimeEq};
use toml::{Table, Value};
use udepot_core::MAX_POOL_NAME_BYTES;

use super::rights::{Right, Rights};
use crate::Error;

const MAX_TOKENS: usize = 4096;
const MAX_TOKEN_BYTES: usize = 1024;
/// A shorter token draws a warning.
const SAFE_TOKEN_BYTES: usize = 16;

/// Tokens are kept and compared as these, so the time of that does not depend on their lengths.
pub(super) type Digest = [u64; 4];

pub(super) fn digest_of(token: &[u8]) -> Digest {
    let digest = digest(&SHA256, token);
    std::array::from_fn(|word| u64::from_ne_bytes(digest.as_ref().as_chunks().0[word]))
}

type Entries = Vec<(Digest, Arc<Rights>)>;

/// Who may do what. Clones share what [`Config::reload`](crate::Config::reload) reads.
#[derive(Clone)]
pub struct Tokens(Arc<Loaded>);

struct Loaded {
    path: PathBuf,
    entries: RwLock<Entries>,
    /// How often the entries have been replaced.
    generation: AtomicU64,
}

impl Tokens {
    /// Reads a TOML file of up to 1 MiB, with a table for each of up to 4,096 tokens:
    ///
    /// ```toml
    /// [shop]
    /// token = "TmV2ZXIgdXNlIHRoaXMgb25l"
    /// read = ["*"]           # every pool
    /// write = ["", "carts"]  # "" is the default pool
    /// ```
    pub fn load(path: &Path) -> Result<Self, Error> {
        let entries = RwLock::new(super::read_file(path, parse)?);
        Ok(Self(Arc::new(Loaded { path: path.into(), entries, generation: AtomicU64::new(0) })))
    }

    /// If it fails, nothing changes.
    pub(crate) fn reload(&self) -> Result<(), Error> {
        *self.0.entries.write() = super::read_file(&self.0.path, parse)?;
        self.0.generation.fetch_add(1, SeqCst);
        Ok(())
    }

    #[inline]
    pub(super) fn generation(&self) -> u64 {
        self.0.generation.load(SeqCst)
    }

    /// It compares with every token, in constant time.
    pub(super) fn find(&self, wanted: &Digest) -> Option<Arc<Rights>> {
        let (entries, mut found) = (self.0.entries.read(), u32::MAX);
        for (place, (known, _)) in (0..).zip(entries.iter()) {
            found.conditional_assign(&place, known.ct_eq(wanted));
        }
        entries.get(found as usize).map(|(_, rights)| Arc::clone(rights))
    }
}

impl std::fmt::Debug for Tokens {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.debug_tuple("Tokens").field(&self.0.path).finish()
    }
}

const FORM: &str = r#"each token has a table: [NAME], then token = "SECRET", then read, write or admin = ["POOL"]"#;

fn parse(bytes: &[u8]) -> Result<Entries, String> {
    let file: Table = toml::from_slice(bytes).map_err(|error| {
        let before = &bytes[..error.span().map_or(0, |span| span.start)];
        let line = 1 + before.iter().filter(|&&byte| byte == b'\n').count();
        format!("line {line} is not TOML ({}); {FORM}", error.message())
    })?;
    if !(1..=MAX_TOKENS).contains(&file.len()) {
        return Err(format!("it must have from 1 to {MAX_TOKENS} tokens; {FORM}"));
    }
    let mut entries = Entries::new();
    for (name, table) in &file {
        let table =
            table.as_table().ok_or_else(|| format!("it has a key outside a table; {FORM}"))?;
        let (token, rights) = entry(table).map_err(|cause| format!("in [{name:?}], {cause}"))?;
        let digest = digest_of(token.as_bytes());
        if let Some(place) = entries.iter().position(|(known, _)| *known == digest) {
            let other = file.keys().nth(place).expect("it has an entry");
            return Err(format!("[{other:?}] and [{name:?}] have the same token"));
        }
        if token.len() < SAFE_TOKEN_BYTES {
            tracing::warn!(
                "the token of [{name:?}] has under {SAFE_TOKEN_BYTES} bytes, and may be guessed"
            );
        }
        entries.push((digest, Arc::new(rights)));
    }
    Ok(entries)
}

fn entry(table: &Table) -> Result<(&str, Rights), String> {
    let is_known =
        |key: &&String| *key == "token" || Right::ALL.iter().any(|right| right.name() == *key);
    if let Some(key) = table.keys().find(|key| !is_known(key)) {
        // A long one may be a secret in the wrong place.
        let key = if key.len() < SAFE_TOKEN_BYTES { format!("{key:?}") } else { "a key".into() };
        return Err(format!("{key} is none of token, read, write and admin"));
    }
    let token =
        table.get("token").and_then(Value::as_str).ok_or(r#"token = "SECRET" is missing"#)?;
    if !(1..=MAX_TOKEN_BYTES).contains(&token.len())
        || !token.bytes().all(|byte| byte.is_ascii_graphic())
    {
        return Err(format!(
            "the token must be 1 to {MAX_TOKEN_BYTES} ASCII letters, digits and signs, with no space"
        ));
    }
    let mut rights = Rights::default();
    for right in Right::ALL {
        let pools = match table.get(right.name()) {
            Some(Value::Array(pools)) => &pools[..],
            other => other.map(std::slice::from_ref).unwrap_or_default(),
        };
        for pool in pools {
            match pool.as_str().filter(|pool| pool.len() <= MAX_POOL_NAME_BYTES) {
                Some("*") => rights.everywhere = Some(right),
                Some(pool) => _ = rights.pools.insert(pool.as_bytes().into(), right),
                None => {
                    return Err(format!(
                        r#"{} must be a list of pools, such as ["users"] or ["*"]"#,
                        right.name()
                    ));
                }
            }
        }
    }
    Ok((token, rights))
}

#[test]
fn a_bad_file_is_explained_without_its_secrets() {
    const SECRET: &str = "0123456789abcdef";
    for (text, cause) in [
        ("", "from 1 to"),
        ("$", "line 1"),
        ("[a]\n\ntoken = \"$", "line 3"),
        ("[a]\ntoken = $", "line 2"),
        ("$ = 'admin'", "outside a table"),
        ("[a]\n$ = 'admin'", "a key is none"),
        ("[a]\ntoken = '$'\nRead = ['*']", "\"Read\" is none"),
        ("[a]\nread = ['*']", "is missing"),
        ("[a]\ntoken = '$ '", "no space"),
        ("[a]\ntoken = '$'\nwrite = true", "write must be a list"),
        ("[a]\ntoken = '$'\n[b]\ntoken = '$'", "[\"a\"] and [\"b\"]"),
    ] {
        let error = parse(text.replace('$', SECRET).as_bytes()).err().unwrap();
        assert!(error.contains(cause) && !error.contains(SECRET), "{text:?}: {error}");
    }
}
