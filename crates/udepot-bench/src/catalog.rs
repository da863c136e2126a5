//! The names of the experiments. The comments of the variants are the text of `--help`.

use clap::ValueEnum;
use serde::Serialize;

#[derive(Clone, Copy, Debug, ValueEnum, Serialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Experiment {
    /// GETs through each handle, at depths 128 and 1, beside fio
    Get,
    /// GETs beside RocksDB, fjall and foyer
    Peers,
    /// PUTs of new keys and of one key, beside fio and RocksDB
    Put,
    /// GETs and PUTs on io_uring, AIO and threads, at depths from 1 to 128
    Depths,
    /// GETs and PUTs on each back end that works on a file, beside fio
    Backends,
    /// The processor time of the vfio driver for a read, on an emulated controller
    Vfio,
    /// From 1 to 24 simulated devices of fixed speed
    Devices,
    /// GETs on two threads against one
    Threads,
    /// PUTs on two threads against one, in memory and on a file, and their time under a lock
    Writes,
    /// The processor time of a GET of 100 bytes, on a device in memory
    Engine,
    /// Pipelined GETs of 1 KiB from the server, beside fio
    Tcp,
    /// The same over gRPC, beside bare tonic services
    Grpc,
    /// The client over libfabric's tcp and shm providers, beside TCP
    Fabric,
    /// Three replicated nodes beside etcd: PUTs, GETs, the bytes written, and the pause of a failover
    Cluster,
    /// A new node's catch-up with the keys and with ten times as many, beside a backup
    CatchUp,
    /// The server's memory with an idle connection for every 100 keys, up to 10,000
    Idle,
    /// The latency of native GETs at twice the load that the server can take
    Overload,
    /// memcaslap against the server, memcached and extstore
    Memcached,
    /// A lone client's small sets to a cache, beside memcached
    Set,
    /// Ten times the keys, at 1 KiB: the cost of a GET and of a PUT
    Scale,
    /// YCSB's mixes A, B, C, D and F at 1 KiB, from a light generator, beside fio
    Mixes,
    /// YCSB itself on the embedded store, beside RocksDB
    Ycsb,
    /// YCSB's workload E on an ordered pool, beside RocksDB
    YcsbRanges,
    /// YCSB itself on the server, beside memcached with extstore
    YcsbServer,
    /// What C, Java and Python add to a GET
    Bindings,
    /// Updates of the CDP index through its plugin, beside clients that keep it themselves: on the disk,
    /// and on tmpfs as a stand-in for persistent memory
    Cdp,
    /// Opening a store of ten times the keys, closed and killed
    Restart,
    /// Peak memory while ten times the keys are loaded
    Memory,
    /// Peak memory under a memory limit, at work and in recovery
    Limit,
    /// A backup, a check and scans of a whole store, beside fio
    Bulk,
    /// A backup and a scan of 8 times the keys, under overwrites and without
    Busy,
    /// An ordered pool beside an unordered one: inserts, GETs, memory, and the reads of a prefix
    Order,
    /// Durable transfers between two keys, beside fjall and redb
    Transfers,
    /// A value of 4 GiB, written and read as a stream, beside fio
    Large,
    /// Write amplification, and the latency of GETs while the cleaner runs
    Cleaning,
    /// A cache's hits on two traces, beside exact LRU and a fixed reserve
    Hits,
    /// A full cache under sustained sets: write amplification, and how steady it is
    Churn,
    /// The index alone with 50 times the keys, beside libcuckoo
    Index,
    /// The latency of inserts while the index grows to 500 times the keys
    Growth,
}

impl Experiment {
    pub(crate) fn name(self) -> String {
        self.to_possible_value().expect("none is hidden").get_name().to_owned()
    }
}
