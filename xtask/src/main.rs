//! `cargo xtask`.
#![forbid(unsafe_code)]

use std::path::PathBuf;

use clap::Parser;
use xtask::{clients, devices, install, kills, sandbox, soak, surroundings, workspace};

/// End-to-end checks of the release build.
#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Only build the server and the command, as the checks would
    Build,
    /// Store a tree of files through pymemcache, kill the server, and read them back
    Clients {
        /// The tree [default: the sources in Cargo's registry]
        #[arg(long)]
        tree: Option<PathBuf>,
    },
    /// Run six client libraries, in four languages, against udepot-memcached
    Libraries,
    /// Call every gRPC method through Python's grpcio, and use grpcurl by reflection
    Grpc,
    /// Build, lint and test the C, Java and Python bindings, and pass a store between them
    Bindings {
        /// Only build them, for release, and print where they are
        #[arg(long)]
        build: bool,
    },
    /// Build the example plugins as WebAssembly, and run their tests on the real server
    Plugins {
        /// Only build them, and print where they are
        #[arg(long)]
        build: bool,
    },
    /// Check the example dashboard and alert rules on a real Prometheus
    Monitoring,
    /// Type-check the crates for macOS, and run the tests of its portable code on Linux
    Portable,
    /// Run three servers behind twemproxy, kill one, and compare the client's ketama with its own
    Twemproxy,
    /// Weigh udepot-memcached -m 64 under clients that ask for much, or stall
    Crowd {
        /// How many values of 1 MiB each client asks for
        #[arg(long, default_value_t = 1000)]
        gets: usize,
    },
    /// Fill a store and a cache under RLIMIT_DATA, and a cache of 4 GiB without -m
    Memory,
    /// Compare the replies to random requests with memcached's, import from it, and run memccapable
    Memcached {
        /// How many rounds of 24 pipelined requests
        #[arg(long, default_value_t = 2000)]
        rounds: u32,
        /// Fixes the requests
        #[arg(long, default_value_t = 0)]
        seed: u64,
    },
    /// Overwrite a half-full store ten times over while killing the server at random
    Kills {
        /// How many times to kill it under load
        #[arg(long, default_value_t = 30, value_parser = clap::value_parser!(u32).range(1..))]
        kills: u32,
        /// Fixes the requests and settings, though not the timing [default: random]
        #[arg(long)]
        seed: Option<u64>,
        #[command(flatten)]
        site: sandbox::Site,
    },
    /// Kill, pause, cut off and replace the nodes of a cluster, and check its history with Porcupine
    Cluster {
        /// How many times it goes through the kinds of fault
        #[arg(long, default_value_t = 1, value_parser = clap::value_parser!(u32).range(1..))]
        rounds: u32,
        /// Fixes the calls and the victims, though not the timing [default: random]
        #[arg(long)]
        seed: Option<u64>,
        /// The server's binary [default: a fresh release build]
        #[arg(long, value_name = "PATH")]
        server: Option<PathBuf>,
    },
    /// Kill a server on several files, and test the spdk back end against qemu-storage-daemon
    Devices,
    /// Run the client's tests over libfabric's tcp or shm provider
    Fabric {
        #[arg(default_value = "tcp", value_parser = ["tcp", "shm"])]
        provider: String,
        /// Without the tests of transactions, plugins, shards and tokens
        #[arg(long)]
        brief: bool,
    },
    /// Boot a QEMU guest, and test passthrough, vfio, zones, persistent memory and RDMA in it
    NvmeVm {
        /// With fewer kills and tests, and zones on one drive only
        #[arg(long)]
        brief: bool,
        /// [default: all]
        #[arg(value_parser = devices::PARTS)]
        parts: Vec<String>,
    },
    #[command(hide = true)]
    Guest {
        #[arg(long)]
        brief: bool,
        parts: Vec<String>,
    },
    /// Keep a server under mixed load, and check its answers, memory and descriptors
    Soak {
        /// How long it runs
        #[arg(long, default_value_t = 30, value_parser = clap::value_parser!(u32).range(3..))]
        minutes: u32,
        /// The most requests in a second
        #[arg(long, default_value_t = 4000, value_parser = clap::value_parser!(u32).range(1000..))]
        rate: u32,
        /// Fixes the requests, though not the timing [default: random]
        #[arg(long)]
        seed: Option<u64>,
        #[command(flatten)]
        site: sandbox::Site,
    },
    /// Run the server unprivileged on odd filesystems and devices, confined, full and damaged
    Surroundings(surroundings::Options),
    #[command(hide = true)]
    Confine(surroundings::Confine),
    /// Use the crate and install the server outside the checkout, by git URL and from packages
    Install,
    /// Run the fuzz targets, one after another
    Fuzz {
        /// How long each runs
        #[arg(long, default_value_t = 600, value_parser = clap::value_parser!(u32).range(1..))]
        seconds: u32,
        /// [default: all]
        targets: Vec<String>,
    },
    /// Run the tests of the crates with unsafe code under AddressSanitizer
    Sanitize,
    /// Run the index and the write path under shuttle
    Interleavings,
    /// Take out one safeguard at a time, and see that a test fails
    Mutants {
        /// Only those whose names contain one of these
        #[arg(default_value = "")]
        filters: Vec<String>,
    },
}

fn main() -> anyhow::Result<()> {
    match Task::parse() {
        Task::Build => workspace::release_server().map(drop),
        Task::Clients { tree } => clients::run(&workspace::release_server()?, tree),
        Task::Memcached { rounds, seed } => {
            for mode in ["store", "cache"] {
                xtask::memcached::run(&workspace::release_server()?, mode, seed, rounds)?;
            }
            xtask::memcached::import(
                &workspace::release_binary("udepot")?,
                &workspace::release_server()?,
            )
        }
        Task::Libraries => xtask::libraries::run(&workspace::release_binary("udepot-memcached")?),
        Task::Grpc => xtask::grpc::run(&workspace::release_server()?),
        Task::Bindings { build: false } => xtask::bindings::test(&workspace::release_server()?),
        Task::Bindings { build: true } => {
            xtask::bindings::build().map(|directory| println!("{}", directory.display()))
        }
        Task::Plugins { build: false } => xtask::plugins::test(&workspace::release_server()?),
        Task::Plugins { build: true } => {
            xtask::plugins::build().map(|directory| println!("{}", directory.display()))
        }
        Task::Monitoring => xtask::monitoring::run(&workspace::release_server()?),
        Task::Portable => xtask::portable::check().and_then(|()| xtask::portable::test()),
        Task::Twemproxy => xtask::twemproxy::run(&workspace::release_server()?),
        Task::Crowd { gets } => {
            xtask::crowd::run(&workspace::release_binary("udepot-memcached")?, gets)
        }
        Task::Memory => xtask::memory::run(
            &workspace::release_server()?,
            &workspace::release_binary("udepot-memcached")?,
        ),
        Task::Kills { kills, seed, site } => {
            let seed = seed.unwrap_or_else(|| fastrand::u64(..));
            let plan = kills::Plan {
                seed,
                kills,
                capacity_bytes: 128 << 20,
                live_bytes: 64 << 20,
                turnovers: 20,
                io: None,
            };
            site.run(|sandbox| kills::run(sandbox, &sandbox.path("kills.udepot"), &plan))
        }
        Task::Soak { minutes, rate, seed, site } => site.run(|sandbox| {
            soak::run(sandbox, minutes, rate, seed.unwrap_or_else(|| fastrand::u64(..)))
        }),
        Task::Cluster { rounds, seed, server } => {
            let binary = server.map_or_else(workspace::release_server, Ok)?;
            xtask::cluster::run(&binary, rounds, seed.unwrap_or_else(|| fastrand::u64(..)))
        }
        Task::Devices => devices::on_host(),
        Task::Fabric { provider, brief } => xtask::fabric::on_host(&provider, brief),
        Task::NvmeVm { brief, parts } => devices::in_vm(brief, &parts),
        Task::Guest { brief, parts } => devices::as_guest(brief, &parts),
        Task::Surroundings(options) => options.run(),
        Task::Confine(confine) => confine.exec(),
        Task::Install => install::run(),
        Task::Fuzz { seconds, targets } => xtask::fuzz::run(seconds, &targets),
        Task::Sanitize => xtask::sanitize::run(),
        Task::Interleavings => xtask::interleavings::run(),
        Task::Mutants { filters } => xtask::mutants::run(&filters),
    }
}
