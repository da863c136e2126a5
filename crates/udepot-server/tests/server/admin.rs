//! `/metrics`, `/live` and `/ready`.

use std::process::Command;

use anyhow::Result;
use rustix::process::{Pid, Resource, Rlimit, prlimit};
use tonic_health::pb::health_check_response::ServingStatus;
use udepot_client::{Error, PoolOptions};
use xtask::client::Client;
use xtask::server::Server;

use crate::fixture::{After, Fixture, binary, fails, metric, native, page};
use crate::grpc::health;

#[test]
fn metrics_count_what_each_protocol_did() -> Result<()> {
    let fixture = Fixture::new()?;
    let server = fixture.serve(&[])?;
    let _silent = (0..100)
        .map(|_| Client::connect(server.address_of("admin")))
        .collect::<Result<Vec<_>>>()?;
    let client = native(&server).connect_blocking()?;
    (0..3).try_for_each(|key| client.put([key], [0; 999]).map(drop))?;
    fails!(client.pool("none\"}")?.get("k"), NoSuchPool { .. });
    Client::connect(server.address())?.get("k")?;
    for (name, expected) in [
        (r#"request_duration_seconds_count{protocol="native",operation="put"}"#, 3.0),
        (r#"request_duration_seconds_bucket{le="+Inf",protocol="memcached",operation="get"}"#, 1.0),
        (r#"request_errors_total{code="no_such_pool"}"#, 1.0),
        ("put_bytes_total", 3000.0),
        ("keys", 3.0),
        ("capacity_bytes", f64::from(128 << 20)),
        ("io_errors_total", 0.0),
        ("ready", 1.0),
    ] {
        assert_eq!(metric(&server, &format!("udepot_{name}"))?, expected, "{name}");
    }
    assert!(
        metric(&server, "udepot_write_amplification")? > 1.0
            && metric(&server, "udepot_index_memory_bytes")? > 0.0
    );
    let (_, text) = page(&server, "/metrics", "")?;
    assert!(
        text.lines().all(|line| line.starts_with("udepot_") || line.starts_with('#'))
            && text.ends_with("# EOF\n")
    );
    assert_eq!(
        [
            page(&server, "/live", "")?.0,
            page(&server, "/ready?full", "")?.0,
            page(&server, "/", "")?.0
        ],
        [200, 200, 404]
    );
    Ok(())
}

#[test]
fn the_pools_that_matter_have_series_and_their_names_stay_text() -> Result<()> {
    let fixture = Fixture::new()?;
    let server = fixture.serve(&["--threads", "2"])?;
    let client = native(&server).connect_blocking()?;
    for number in 0..110 {
        client
            .create_pool(&number.to_string(), PoolOptions::new())?
            .put("k", vec![0; 1000 + number])?;
    }
    let odd = r#"a"} 1\"#;
    client.create_pool(odd, PoolOptions::new().quota(1000))?.put("k", [0; 900])?;
    // The second connection has the other worker.
    for client in [client, native(&server).connect_blocking()?] {
        client.pool(odd)?.get("k")?;
        fails!(client.pool("none")?.get("k"), NoSuchPool { .. });
    }
    for (name, expected) in [
        ("pools", 112.0),
        (r#"pool_keys{pool="109"}"#, 1.0),
        (r#"pool_quota_bytes{pool="a\"} 1\\"}"#, 1000.0),
        (r#"pool_requests_total{pool="a\"} 1\\",access="read"}"#, 2.0),
        (r#"pool_requests_total{pool="a\"} 1\\",access="write"}"#, 1.0),
    ] {
        assert_eq!(metric(&server, &format!("udepot_{name}"))?, expected, "{name}");
    }
    let (_, text) = page(&server, "/metrics", "")?;
    assert_eq!(text.matches("udepot_pool_keys{").count(), 100);
    assert!(!text.contains(r#"pool="0""#) && !text.contains(r#"pool="none""#));
    Ok(())
}

#[test]
fn a_token_sees_and_finds_only_the_pools_that_it_may_read() -> Result<()> {
    let (fixture, tokens) = (Fixture::new()?, tempfile::NamedTempFile::new()?);
    std::fs::write(
        &tokens,
        "a = { token = 'all', admin = ['*'] }\nb = { token = 'one', read = ['open'] }",
    )?;
    let server = fixture.serve(&["--tokens", tokens.path().to_str().unwrap()])?;
    let create = |token, name| {
        native(&server).token(token).connect_blocking()?.pool_or_create(name, PoolOptions::new())
    };
    create("all", "open")?;
    create("all", "secret")?;
    create("one", "open")?;
    let sees = |token| {
        page(&server, "/metrics", token)
            .map(|(_, text)| ["\"open\"", "secret"].map(|name| text.contains(name)))
    };
    assert_eq!([sees("all")?, sees("one")?], [[true, true], [true, false]]);
    Ok(())
}

#[test]
fn it_is_live_and_not_ready_while_the_store_opens() -> Result<()> {
    let fixture = Fixture::new()?;
    fixture.serve(&[])?.kill()?;
    // Opening a file waits for whoever has a lease on it.
    let script = "import fcntl, os, signal, sys; signal.signal(signal.SIGIO, signal.SIG_IGN); \
        fcntl.fcntl(os.open(sys.argv[1], os.O_RDONLY), fcntl.F_SETLEASE, fcntl.F_RDLCK); \
        print('leased', file=sys.stderr, flush=True); signal.pause()";
    let mut python = Command::new("python3");
    python.args(["-c", script]).arg(fixture.data());
    let holder =
        Server::launch(python).and_then(|mut holder| holder.await_line("leased").map(|_| holder));
    let Ok(holder) = holder else {
        return crate::fixture::not_tested("holding up recovery takes Python and leases");
    };
    let mut server = Server::spawn(binary(), &fixture.data(), &["--admin", "127.0.0.1:0"])?;
    server.await_line("listening for admin")?;
    assert_eq!(
        [page(&server, "/live", "")?, page(&server, "/ready", "")?],
        [(200, "live\n".into()), (503, "recovering\n".into())]
    );
    assert_eq!(metric(&server, "udepot_ready")?, 0.0);
    drop(holder);
    assert_eq!(page(&server.listening()?, "/ready", "")?.0, 200);
    Ok(())
}

#[tokio::test]
async fn it_is_not_ready_after_a_failed_write_and_still_reads() -> Result<()> {
    let (fixture, any) = (Fixture::new()?, "127.0.0.1:0");
    let server = Server::start(
        // A write past the limit on the size of files then only fails.
        &After("trap '' XFSZ", binary()),
        &fixture.data(),
        &["--size", "64M", "--admin", any, "--native", any, "--grpc", any],
    )?;
    let client = native(&server).connect().await?;
    client.put("k", "v").await?;
    prlimit(
        Pid::from_raw(server.id() as i32),
        Resource::Fsize,
        Rlimit { current: Some(0), maximum: Some(0) },
    )?;
    // The store's own write of its seal may be the first to fail.
    let first = client.put("other", "v").await;
    assert!(matches!(first, Err(Error::Io { .. } | Error::ReadOnly { .. })), "{first:?}");
    fails!(client.put("other", "v").await, ReadOnly { .. });
    assert_eq!([page(&server, "/live", "")?.0, page(&server, "/ready", "")?.0], [200, 503]);
    assert!(metric(&server, "udepot_io_errors_total")? >= 1.0 && client.get("k").await?.is_some());
    assert_eq!(health(&server).await?, ServingStatus::NotServing);
    Ok(())
}
