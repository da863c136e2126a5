//! Reaching a running server.

use std::fs::File;
use std::io::Read;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::Args;
use udepot_client::{BlockingClient, Builder, Client, Server};

use crate::exit::{Failure, Status};

/// More than any token, so that the client refuses it.
const MAX_TOKEN_FILE_BYTES: u64 = 4096;

const HEADING: &str = "For a server";

#[derive(Args)]
pub(crate) struct Access {
    /// A file that holds only the token [default: the variable UDEPOT_TOKEN]
    #[arg(long, help_heading = HEADING, value_name = "FILE")]
    token_file: Option<PathBuf>,
    /// Use TLS, and trust these authorities, in PEM [default for udepots://: the system's]
    #[arg(long, help_heading = HEADING, value_name = "FILE")]
    tls_ca: Option<PathBuf>,
    /// Use TLS, and show this certificate chain, in PEM
    #[arg(long, help_heading = HEADING, value_name = "FILE")]
    tls_cert: Option<PathBuf>,
    /// Its private key [default: the file of --tls-cert]
    #[arg(long, help_heading = HEADING, value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
    /// How long each request may take
    #[arg(long, help_heading = HEADING, value_name = "TIME", default_value = "60s", value_parser = humantime::parse_duration)]
    timeout: Duration,
    /// With a list of servers: the two characters around the part of a key that chooses its server
    #[arg(long, help_heading = HEADING, value_name = "PAIR", value_parser = hash_tag)]
    hash_tag: Option<[u8; 2]>,
    /// Let a member of a replicated group read its own copy, which may lack recent writes
    #[arg(long, help_heading = HEADING)]
    local_reads: bool,
}

fn hash_tag(text: &str) -> Result<[u8; 2], &'static str> {
    text.as_bytes().try_into().map_err(|_| "it must be two characters, such as '{}'")
}

/// The path as an address, if it is one.
pub(crate) fn address(path: &Path) -> Option<&str> {
    path.to_str()
        .filter(|text| text.split_once("://").is_some_and(|(scheme, _)| !scheme.contains('/')))
}

impl Access {
    pub(crate) fn connect(&self, address: &str) -> Result<BlockingClient> {
        Ok(self.builder(address)?.connect_blocking()?)
    }

    /// `address` may be a group, or a list of servers.
    pub(crate) fn builder(&self, address: &str) -> Result<Builder> {
        let builder = Client::sharded(Server::list(address)?).token(self.token()?);
        let builder = builder.timeout(self.timeout).local_reads(self.local_reads);
        let builder = self.hash_tag.into_iter().fold(builder, Builder::hash_tag);
        let builder =
            self.tls_ca.iter().fold(builder, |builder, path| builder.tls_authorities(path));
        Ok(self.tls_cert.iter().fold(builder, |builder, chain| {
            builder.tls_identity(chain, self.tls_key.as_ref().unwrap_or(chain))
        }))
    }

    fn token(&self) -> Result<Vec<u8>> {
        let Some(path) = &self.token_file else {
            return Ok(std::env::var_os("UDEPOT_TOKEN").unwrap_or_default().into_vec());
        };
        let mut token = Vec::new();
        let read = File::open(path).and_then(|file| {
            let mut text = encoding_rs_io::DecodeReaderBytesBuilder::new()
                .strip_bom(true)
                .build(file.take(MAX_TOKEN_FILE_BYTES));
            text.read_to_end(&mut token)
        });
        read.with_context(|| format!("cannot read {path:?}"))?;
        ensure!(
            !token.trim_ascii().is_empty(),
            Failure(Status::Usage, format!("{path:?} holds no token"))
        );
        Ok(token)
    }
}
