//! A store's state, by the names of the fields of [`udepot_core::Stats`].

use udepot_proto::command::Stats;

macro_rules! named {
    ($stats:ident, $convert:expr; $($field:ident)*) => {
        vec![$((stringify!($field).to_owned(), $convert(&$stats.$field))),*]
    };
}

fn number<T: Copy + Into<u64>>(value: &T) -> u64 {
    (*value).into()
}

pub(super) fn figures(stats: &udepot_core::Stats) -> Stats {
    let numbers = named! {
        stats, number;
        keys max_keys capacity_bytes max_capacity_bytes usable_bytes used_bytes index_bytes
        cache_bytes segments free_segments gets hits cache_hits puts put_bytes deletes expired evicted
        evicted_for_memory commits device_reads device_read_bytes device_writes device_write_bytes flushes
        io_errors relocated_bytes checkpoints devices retired_segments discarded_bytes direct_io writable
        order_bytes snapshots snapshot_held_bytes snapshot_memory_bytes snapshots_ended transactions conflicts
        clustered_bytes
    };
    let mut texts = named! { stats, ToString::to_string; backend durability mode };
    texts.push(("version".to_owned(), env!("CARGO_PKG_VERSION").to_owned()));
    Stats { numbers, texts }
}
