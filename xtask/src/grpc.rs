//! `cargo xtask grpc`: gRPC clients that share no code with the server.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::client::Client;
use crate::clients::virtualenv;
use crate::server::Server;
use crate::workspace;

const TOKENS: &str = r#"
[writer]
token = "a-token-that-may-write"
write = [""]

[reader]
token = "a-token-that-may-read"
read = ["*"]
"#;

/// Runs both clients against an open server, and against one with TLS and tokens.
pub fn run(binary: &Path) -> Result<()> {
    let (target, assets) = (workspace::target()?, workspace::root().join("xtask/assets"));
    let directory = tempfile::tempdir_in(&target)?;
    let path = |name: &str| directory.path().join(name).display().to_string();
    let identity = rcgen::generate_simple_self_signed(["localhost".to_owned()])?;
    let [chain, key, tokens] = ["chain.pem", "key.pem", "tokens.toml"].map(path);
    fs::write(&chain, identity.cert.pem())?;
    fs::write(&key, identity.signing_key.serialize_pem())?;
    fs::write(&tokens, TOKENS)?;
    let start = |name: &str, flags: &[&str]| {
        let flags = [&["--size", "256M", "--grpc", "127.0.0.1:0"], flags].concat();
        Server::start(binary, Path::new(&path(name)), &flags)
    };
    let open = start("open", &[])?;
    let guarded =
        start("guarded", &["--tls-cert", &chain, "--tls-key", &key, "--tokens", &tokens])?;

    by_reflection(&open, &guarded, &chain)?;
    let mut python = Command::new(virtualenv(&target, &assets)?);
    python.arg(assets.join("grpc_calls.py"));
    python.env("PYTHONPATH", workspace::root().join("crates/udepot-grpc/proto"));
    python.args([&open, &guarded].map(|server| server.address_of("grpc").to_string()));
    workspace::run(python.arg(&chain))?;
    [open, guarded].into_iter().try_for_each(|server| server.close().map(drop))
}

fn by_reflection(open: &Server, guarded: &Server, chain: &str) -> Result<()> {
    let expect = |server: &Server, flags: &[&str], call: &[&str], expected: &str| {
        let mut command = Command::new("grpcurl");
        command.args(["-max-time", "60"]).args(flags);
        command.arg(server.address_of("grpc").to_string()).args(call);
        let output = command.output().context("cannot run grpcurl, which conda-forge has")?;
        let printed = String::from_utf8([output.stdout, output.stderr].concat())?;
        ensure!(printed.contains(expected), "{command:?} gave no {expected:?}, but:\n{printed}");
        Ok(())
    };
    let [put, get] = [["udepot.v1.Store/Put"], ["udepot.v1.Store/Get"]];
    let (pair, key) = (r#"{"key": "aw==", "value": "dg=="}"#, r#"{"key": "aw=="}"#);
    let plain = |message| ["-plaintext", "-d", message];
    expect(open, &["-plaintext"], &["list"], "udepot.v1.Store\n")?;
    expect(open, &["-plaintext"], &["describe", "udepot.v1.PutRequest"], "bytes value = 2;")?;
    expect(open, &["-plaintext"], &["grpc.health.v1.Health/Check"], r#""SERVING""#)?;
    expect(open, &plain(key), &get, "Code: NotFound")?;
    expect(open, &plain(pair), &put, r#""version""#)?;
    expect(open, &plain(key), &get, r#""value": "dg==""#)?;
    expect(open, &plain("{}"), &["udepot.v1.Store/Scan"], r#""key": "aw==""#)?;
    let value = Client::connect(open.address())?.get("k")?;
    ensure!(value.as_deref() == Some(b"v"), "the memcached port has {value:?} for the key");

    for (token, expected) in [
        ("no-such-token", "Code: Unauthenticated"),
        ("a-token-that-may-read", "Code: PermissionDenied"),
        ("a-token-that-may-write", r#""version""#),
    ] {
        let header = format!("authorization: Bearer {token}");
        let flags = ["-cacert", chain, "-authority", "localhost", "-H", &header, "-d", pair];
        expect(guarded, &flags, &put, expected)?;
    }
    println!("grpcurl works by reflection, in the clear and with TLS and tokens");
    Ok(())
}
