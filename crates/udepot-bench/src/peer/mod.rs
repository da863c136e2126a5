//! The programs that uDepot is measured against, and those that put load on a server.

pub(crate) mod bindings;
pub(crate) mod crates;
pub(crate) mod cuckoo;
pub(crate) mod dialect;
pub(crate) mod echo;
pub(crate) mod etcd;
pub(crate) mod fio;
mod fio_output;
pub(crate) mod memcached;
pub(crate) mod memcaslap;
pub(crate) mod page_cache;
mod paths;
pub(crate) mod pipelined;
pub(crate) mod rocksdb;
pub(crate) mod storage_daemon;
pub(crate) mod write_through;
pub(crate) mod ycsb;
