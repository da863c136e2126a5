//! Flags, variables and the file, and which listeners they open.

use std::process::Command;

use anyhow::Result;
use xtask::server::Server;

use crate::fixture::{Fixture, binary, native};

fn launch(
    fixture: &Fixture,
    file: &str,
    variables: &[(&str, &str)],
    flags: &[&str],
) -> Result<Server> {
    let mut command = Command::new(binary());
    command
        .env("UDEPOT_CONFIG", fixture.write("udepot.toml", file)?)
        .env("UDEPOT_DATA", fixture.data());
    command.envs(variables.iter().copied()).args(flags);
    Server::launch(command)
}

#[test]
fn a_flag_overrides_a_variable_and_that_the_file() -> Result<()> {
    let file = "\u{feff}size = '32M'\r\n\r\nmode = 'Cache'\r\ndurability = 'sync'\r\nthreads = 1\r\nmax_connections = 9\r\n\
        format-device = false\r\nmemcache = 'off'\r\nnative = ['127.0.0.1:0', '127.0.0.1:0']\r\n";
    let (fixture, variables) = (
        Fixture::new()?,
        [("UDEPOT_SIZE", "48M"), ("UDEPOT_DURABILITY", "buffer"), ("UDEPOT_THRAEDS", "2")],
    );
    let server = launch(&fixture, file, &variables, &["--size", "64M"])?.listening()?;
    let stats = native(&server).connect_blocking()?.stats()?;
    assert_eq!(
        (stats.number("capacity_bytes"), stats.text("durability"), stats.text("mode")),
        (Some(64 << 20), Some("buffer"), Some("cache"))
    );
    let log = server.close()?;
    assert!(
        log.contains(r#""UDEPOT_THRAEDS" is not a setting; did you mean "UDEPOT_THREADS"?"#),
        "{log}"
    );
    assert_eq!(
        [log.matches("listening for").count(), log.matches("listening for native").count()],
        [2, 2]
    );
    Ok(())
}

#[test]
fn a_wrong_setting_is_named_and_no_store_is_made() -> Result<()> {
    let fixture = Fixture::new()?;
    for (file, cause) in [
        ("durabilty = 'sync'", r#""durabilty" is not a setting; did you mean "durability"?"#),
        ("[tls]\ncert = 'a'", r#""tls" is not a setting"#),
        ("size = 'lots'", r#"udepot.toml": the key "size": invalid value 'lots'"#),
        ("threads = [1, 2]", "takes no array"),
        ("max-keys = 1\nmax_keys = 2", "given twice"),
        ("\n\nsize = 4G", "line 3"),
        ("memcache = 'off'", "every listener is off"),
        ("memcache = ['off', '127.0.0.1:0']", "both `off` and an address"),
        ("tls-client-ca = 'a'", "need --tls-cert"),
        ("tokens = 'missing'", r#"cannot use "missing""#),
    ] {
        let exit = launch(&fixture, file, &[], &[])?.wait()?;
        assert!(!exit.status.success() && exit.log.contains(cause), "{file}: {}", exit.log);
    }
    assert!(!fixture.data().exists());
    Ok(())
}

#[test]
fn the_shipped_file_has_only_settings_that_exist() -> Result<()> {
    let (fixture, file) =
        (Fixture::new()?, include_str!("../../../../examples/deploy/udepot.toml"));
    let flags = ["--size", "32M", "--native", "127.0.0.1:0", "--admin", "127.0.0.1:0"];
    launch(&fixture, file, &[], &flags)?.listening()?.close().map(drop)
}
