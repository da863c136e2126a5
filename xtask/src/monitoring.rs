//! `cargo xtask monitoring`: the dashboard and the alert rules of `examples/monitoring`, on a real
//! Prometheus that scrapes a real server.

use std::fs;
use std::net::SocketAddr;
use std::path::Path;
use std::process::Command;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use udepot_client::{BlockingClient, PoolOptions};

use crate::client::Client;
use crate::server::{PATIENCE, Server};
use crate::workspace::{self, tool};

/// A pool's name that would break a page which did not escape it.
const POOL: &str = r#"a"} \ é"#;
/// What Grafana would put in the place of each of the dashboard's variables.
const VARIABLES: [(&str, &str); 2] = [("$instance", ".+"), ("$__rate_interval", "1m")];

/// Tests the rules on made-up series, and then the rules and the dashboard on the server's own.
pub fn run(binary: &Path) -> Result<()> {
    let examples = workspace::root().join("examples/monitoring");
    workspace::run(tool("promtool", &examples).args(["check", "config", "prometheus.yml"]))?;
    workspace::run(tool("promtool", &examples).args(["test", "rules", "alerts.test.yml"]))?;

    let directory = tempfile::tempdir_in(workspace::target()?)?;
    let flags = ["--size", "64M", "--native", "127.0.0.1:0", "--admin", "127.0.0.1:0"];
    let server = Server::start(binary, &directory.path().join("store"), &flags)?;
    let prometheus = Prometheus::start(&examples, directory.path(), server.address_of("admin"))?;
    let client = BlockingClient::connect(server.address_of("native").to_string())?;
    let pool = client.create_pool(POOL, PoolOptions::new().quota(1100))?;
    // Some panels are ratios of rates, which need traffic.
    let work = || -> Result<()> {
        pool.put("k", [0; 1000])?;
        client.transaction(|tx| tx.increment("n", 1))?;
        ensure!(client.pool("none")?.get("k").is_err() && pool.get("k")?.is_some());
        Ok(())
    };

    let alert = prometheus.await_series(r#"ALERTS{alertname="UdepotPoolNearQuota"}"#, &work)?;
    ensure!(alert["metric"]["pool"] == POOL, "the alert is not for the pool: {alert}");
    let dashboard: Value = serde_json::from_slice(&fs::read(examples.join("dashboard.json"))?)?;
    let targets = elements(&dashboard["panels"]).flat_map(|panel| elements(&panel["targets"]));
    let queries: Vec<_> = targets.filter_map(|target| target["expr"].as_str()).collect();
    ensure!(!queries.is_empty(), "the dashboard has no query");
    for query in &queries {
        let query = VARIABLES
            .iter()
            .fold(query.to_string(), |query, (name, value)| query.replace(name, value));
        prometheus.await_series(&query, &work)?;
    }
    // A rule on a mistyped metric would be valid, and never fire.
    let texts = [fs::read_to_string(examples.join("alerts.yml"))?, queries.join(" ")].join(" ");
    let words = texts.split(|letter: char| !letter.is_alphanumeric() && letter != '_');
    for metric in words.filter(|word| word.starts_with("udepot_")) {
        prometheus.await_series(metric, &work)?;
    }
    let firing = prometheus.query(r#"ALERTS{alertname!="UdepotPoolNearQuota"}"#)?;
    ensure!(firing.is_empty(), "a healthy server has alerts: {firing:?}");
    println!(
        "Prometheus has data for all {} queries of the dashboard, and for the rules",
        queries.len()
    );
    server.close().map(drop)
}

fn elements(array: &Value) -> impl Iterator<Item = &Value> {
    array.as_array().into_iter().flatten()
}

/// A running Prometheus. Dropping it kills it.
struct Prometheus {
    address: SocketAddr,
    _process: Server,
}

impl Prometheus {
    /// Starts it with the example's configuration, changed to scrape `target` each second.
    fn start(examples: &Path, directory: &Path, target: SocketAddr) -> Result<Self> {
        let settings = fs::read_to_string(examples.join("prometheus.yml"))?;
        let settings = settings.replace("127.0.0.1:7413", &target.to_string()).replace("15s", "1s");
        fs::write(directory.join("prometheus.yml"), settings)?;
        fs::copy(examples.join("alerts.yml"), directory.join("alerts.yml"))?;
        let mut command = Command::new("prometheus");
        command
            .current_dir(directory)
            .args(["--config.file=prometheus.yml", "--storage.tsdb.path=data"]);
        command.arg("--web.listen-address=127.0.0.1:0");
        let mut process = Server::launch(command)?;
        process.await_line("ready to receive web requests")?;
        if !process.log().contains("Listening on") {
            process.await_line("Listening on")?;
        }
        let line = process.log().lines().find(|line| line.contains("Listening on"));
        let address = line.and_then(|line| line.split_once("address=")?.1.trim().parse().ok());
        Ok(Self { address: address.context("Prometheus names no address")?, _process: process })
    }

    fn query(&self, query: &str) -> Result<Vec<Value>> {
        let encoded: String = query.bytes().map(|byte| format!("%{byte:02x}")).collect();
        let mut connection = Client::connect(self.address)?;
        connection.send(format!("GET /api/v1/query?query={encoded} HTTP/1.0\r\n\r\n"))?;
        let reply = String::from_utf8(connection.rest()?)?;
        let body: Value = serde_json::from_str(reply.split_once("\r\n\r\n").context("no body")?.1)?;
        ensure!(body["status"] == "success", "Prometheus refuses {query}: {body}");
        Ok(elements(&body["data"]["result"]).cloned().collect())
    }

    /// Repeats `work` until `query` gives a series with a number, and returns that series.
    fn await_series(&self, query: &str, work: &dyn Fn() -> Result<()>) -> Result<Value> {
        let start = Instant::now();
        loop {
            if let Some(series) =
                self.query(query)?.into_iter().find(|one| one["value"][1] != "NaN")
            {
                return Ok(series);
            }
            ensure!(start.elapsed() < PATIENCE, "Prometheus has no data for {query}");
            work()?;
            sleep(Duration::from_millis(100));
        }
    }
}
