//! The lines that a server sends.

use bytes::BytesMut;

use super::TERMINATOR;

/// One line of a reply.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Reply<'a> {
    /// The line before a value. The caller sends the value and then [`TERMINATOR`] itself, so
    /// that it need not copy the value.
    Value {
        /// The key, as the request gave it.
        key: &'a [u8],
        /// The flags that were stored with the value.
        flags: u32,
        /// The value's length.
        bytes: usize,
        /// The CAS token, for `gets`.
        cas: Option<u64>,
    },
    /// `END`, after the last value or statistic.
    End,
    /// `STORED`.
    Stored,
    /// `NOT_STORED`: the condition of an `add` or `replace` did not hold.
    NotStored,
    /// `EXISTS`: the key of a `cas` has another token.
    Exists,
    /// `NOT_FOUND`.
    NotFound,
    /// `DELETED`.
    Deleted,
    /// `TOUCHED`.
    Touched,
    /// `OK`.
    Ok,
    /// A counter's new value.
    Number(u64),
    /// Any other line.
    Line(&'a str),
    /// `VERSION`, with the version.
    Version(&'a str),
    /// `STAT`, with a name and a value.
    Stat(&'a str, &'a str),
    /// `ERROR`: no such command.
    Error,
    /// `CLIENT_ERROR`, with a message.
    ClientError(&'a str),
    /// `SERVER_ERROR`, with a message.
    ServerError(&'a str),
    /// What a client over the connection limit is told.
    TooManyConnections,
}

impl Reply<'_> {
    /// memcached's words for a value over the limit, which clients match on.
    pub const TOO_LARGE: Self = Self::ServerError("object too large for cache");

    /// memcached's words for a full store, which clients match on.
    pub const FULL: Self = Self::ServerError("out of memory storing object");

    /// memcached's words for a value that is no counter.
    pub const NOT_A_NUMBER: Self =
        Self::ClientError("cannot increment or decrement non-numeric value");

    /// Appends the line to `output`. Control characters in a message become spaces, so that no
    /// message can pass for a second reply.
    pub fn encode(&self, output: &mut BytesMut) {
        match *self {
            Self::Value { key, flags, bytes, cas } => {
                output.extend_from_slice(b"VALUE ");
                output.extend_from_slice(key);
                for number in [flags.into(), bytes as u64].into_iter().chain(cas) {
                    output.extend_from_slice(b" ");
                    output.extend_from_slice(itoa::Buffer::new().format(number).as_bytes());
                }
            }
            Self::End => output.extend_from_slice(b"END"),
            Self::Stored => output.extend_from_slice(b"STORED"),
            Self::NotStored => output.extend_from_slice(b"NOT_STORED"),
            Self::Exists => output.extend_from_slice(b"EXISTS"),
            Self::NotFound => output.extend_from_slice(b"NOT_FOUND"),
            Self::Deleted => output.extend_from_slice(b"DELETED"),
            Self::Touched => output.extend_from_slice(b"TOUCHED"),
            Self::Ok => output.extend_from_slice(b"OK"),
            Self::Number(number) => words(output, &[itoa::Buffer::new().format(number)]),
            Self::Line(line) => words(output, &[line]),
            Self::Version(version) => words(output, &["VERSION ", version]),
            Self::Stat(name, value) => words(output, &["STAT ", name, " ", value]),
            Self::Error => output.extend_from_slice(b"ERROR"),
            Self::ClientError(message) => words(output, &["CLIENT_ERROR ", message]),
            Self::ServerError(message) => words(output, &["SERVER_ERROR ", message]),
            Self::TooManyConnections => words(output, &["ERROR Too many open connections"]),
        }
        output.extend_from_slice(TERMINATOR);
    }
}

fn words(output: &mut BytesMut, words: &[&str]) {
    let bytes = words.iter().flat_map(|word| word.bytes());
    output.extend(bytes.map(|byte| if byte.is_ascii_control() { b' ' } else { byte }));
}
