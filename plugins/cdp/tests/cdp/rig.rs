//! Servers as processes that can be killed. They are this program, with the plugin built in, or the
//! real server with the module, where `cargo xtask plugins` sets the two variables.

use std::env::var_os;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use udepot_client::{Client, PluginOptions};
use udepot_server::{Config, Endpoint, Listener, Service};

const SIZE_BYTES: u64 = 512 << 20;

#[tokio::test]
#[ignore = "it is the server that the other tests start"]
async fn serve() {
    let [Some(data), Some(socket)] = ["UDEPOT_DATA", "UDEPOT_NATIVE"].map(var_os) else { return };
    let mut config = Config::default();
    (config.data, config.size_bytes, config.threads) =
        (vec![data.into()], Some(SIZE_BYTES), 1.try_into().ok());
    config.listeners = vec![Listener::new(Service::Native, Endpoint::unix(socket, 0o700))];
    config.plugins = udepot_ado::Options::new()
        .native("cdp", udepot_cdp::Cdp)
        .time_limit(Duration::from_secs(60));
    udepot_server::serve(config, std::future::pending()).await.unwrap();
}

pub(crate) struct Node {
    process: Option<Child>,
    data: tempfile::TempDir,
    /// A socket's path is short.
    sockets: tempfile::TempDir,
}

impl Node {
    pub(crate) async fn new() -> Self {
        let data = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
        let mut node = Self { process: None, data, sockets: tempfile::tempdir().unwrap() };
        let (client, options) = (node.start().await, PluginOptions::new());
        match var_os("UDEPOT_TEST_PLUGINS") {
            Some(built) => {
                let module = std::fs::read(Path::new(&built).join("udepot_cdp.wasm")).unwrap();
                client.attach_plugin("cdp", module, options).await.unwrap();
            }
            None => client.attach_native_plugin("cdp", options).await.unwrap(),
        }
        node
    }

    fn socket(&self) -> PathBuf {
        self.sockets.path().join("socket")
    }

    pub(crate) async fn start(&mut self) -> Client {
        let mut command = Command::new(
            var_os("UDEPOT_TEST_SERVER").unwrap_or(std::env::current_exe().unwrap().into()),
        );
        match var_os("UDEPOT_TEST_SERVER") {
            Some(_) => {
                command.args(["--memcache=off", "--threads=1", &format!("--size={SIZE_BYTES}")])
            }
            None => command.args(["--ignored", "--exact", "rig::serve"]),
        };
        command
            .env("UDEPOT_DATA", self.data.path().join("store"))
            .env("UDEPOT_NATIVE", self.socket());
        command.env_remove("UDEPOT_TEST_SERVER").env_remove("UDEPOT_TEST_PLUGINS");
        self.process = Some(command.env("RUST_LOG", "warn").stdout(Stdio::null()).spawn().unwrap());
        self.client().await
    }

    pub(crate) async fn client(&self) -> Client {
        let builder =
            Client::builder(self.socket().to_str().unwrap()).timeout(Duration::from_secs(60));
        eventually(async || std::os::unix::net::UnixStream::connect(self.socket()).ok()).await;
        builder.connect().await.unwrap()
    }

    /// For a server that will be gone, and is not to be waited for as long.
    pub(crate) async fn impatient_client(&self) -> Client {
        Client::builder(self.socket().to_str().unwrap())
            .timeout(Duration::from_secs(3))
            .connect()
            .await
            .unwrap()
    }

    pub(crate) fn kill(&mut self) {
        if let Some(mut process) = self.process.take() {
            process.kill().and_then(|()| process.wait()).unwrap();
        }
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        self.kill();
    }
}

pub(crate) async fn eventually<T>(mut attempt: impl AsyncFnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(found) = attempt().await {
            return found;
        }
        assert!(start.elapsed() < Duration::from_secs(120), "it never comes about");
        tokio::time::sleep(Duration::from_millis(5)).await;
    }
}
