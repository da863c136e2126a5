//! The command line.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use clap::builder::{NonEmptyStringValueParser, PathBufValueParser, TypedValueParser};
use clap::{Args, Parser, Subcommand, ValueEnum, ValueHint};
use clap_complete::Shell;
use udepot_core::Mode;
use udepot_io::BackendChoice;

use crate::remote::{Access, address};

const AFTER: &str = "\
Examples:
  udepot format app.udepot --size 4G
  udepot put app.udepot greeting hello
  udepot get app.udepot greeting
  udepot backup app.udepot - | zstd > app.backup.zst
  udepot backup udepot://127.0.0.1:7411 live.backup

Sizes are in powers of 1024. No other process may have a store's file open for writing. For a store
that is being served, give the server's native port: udepot://HOST:PORT, or udepots:// with TLS.
For a replicated group, give udepot://HOST:PORT+HOST:PORT. For sharded servers, give their list:
NAME=udepot://HOST:PORT,NAME=udepot://HOST:PORT.

Exit status:
  0  done
  1  the key, the pool or the plugin is absent
  2  the arguments are wrong, or a path or a list of servers is not what they say
  3  the condition does not hold, or the thing to create exists
  4  the store or the backup is damaged, or the cache to copy may have lost writes
  5  the store, the pool or the memory limit is full
  6  the store is in use
  7  the operating system reported a failure, or there was another
  8  done in part: damaged keys are missing, repair doubts some, or import skipped lines
  9  the server cannot be reached or did not answer, or the store was too busy
  10  the server has refused the token or TLS
  11  a plugin has refused the request, or was stopped
  130, 141  stopped by a signal, or by a pipe that was closed";

/// Formats, inspects, checks, repairs and backs up uDepot stores.
#[derive(Parser)]
#[command(name = "udepot", version, after_help = AFTER)]
pub(crate) struct Arguments {
    /// Print results and errors as JSON, an object to a line
    #[arg(long, global = true)]
    pub(crate) json: bool,

    #[command(subcommand)]
    pub(crate) command: Command,
}

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Create a store
    #[command(after_help = "Examples:
  udepot format app.udepot --size 512M
  udepot format cache.udepot --size 64G --mode cache
  udepot format /dev/nvme1n1 --data /dev/nvme2n1 --format-device --max-keys 2000000000")]
    Format {
        /// A file that is missing or empty, or a block device
        #[arg(value_parser = store_path())]
        path: PathBuf,
        #[command(flatten)]
        shape: Shape,
        /// What it does when it is full
        #[arg(long, value_enum, default_value_t = ModeName::Store)]
        mode: ModeName,
        /// Erase a block device even if it holds a store
        #[arg(long, requires = "format_device")]
        force: bool,
    },
    /// Make a store a cache, or a cache a store. This discards no key
    #[command(after_help = "Example:\n  udepot convert app.udepot --mode cache")]
    Convert {
        #[command(flatten)]
        store: StoreAt,
        /// What it is from now on
        #[arg(long, value_enum)]
        mode: ModeName,
    },
    /// Show a store's mode, its size, its pools and how its segments are used
    #[command(after_help = "Examples:
  udepot info app.udepot
  udepot info app.udepot --json | jq .used_bytes
  udepot info --probe /dev/nvme0n1")]
    Info {
        /// Say what the device supports, and which back end to choose. It need hold no store
        #[arg(long, conflicts_with = "data")]
        probe: bool,
        #[command(flatten)]
        store: StoreAt,
    },
    /// Print a key's value, byte for byte
    #[command(after_help = "Examples:
  udepot get app.udepot greeting
  udepot get app.udepot film --offset 1G --length 16M > scene")]
    Get(Get),
    /// Store a value, of up to 4 GiB
    #[command(after_help = "Examples:
  udepot put app.udepot session:7 alive --ttl 30m
  udepot put app.udepot film --file film.mkv
  date | udepot put app.udepot first-run --if-absent")]
    Put(Put),
    /// Add to a key's number atomically, and print the sum. An absent key counts as zero
    #[command(after_help = "Examples:
  udepot increment app.udepot visits
  udepot increment app.udepot stock:7 -3")]
    Increment {
        #[command(flatten)]
        key: KeyIn,
        #[arg(default_value_t = 1, allow_negative_numbers = true)]
        amount: i64,
    },
    /// Read and write several keys as one transaction
    #[command(after_help = "Steps:
  get KEY               Print the key, and if it is present a tab and its value
  put KEY VALUE
  delete KEY
  increment KEY AMOUNT  Add to the key's number, and print as get does
  expect KEY VALUE      End with status 3, and write nothing, unless the key has this value
  absent KEY            The same, unless the key is absent
  pool NAME             Use this pool for the steps that follow

Nothing is printed until the transaction has committed. Put -- before steps that have a word
which starts with a hyphen and is no number.

Examples:
  udepot transact app.udepot increment ann -30 increment bob 30
  udepot transact app.udepot get ann get bob
  udepot transact app.udepot absent seat:4 put seat:4 ann pool audit put booked:4 ann")]
    Transact(Transact),
    /// Delete a key, or all keys with a prefix
    #[command(after_help = "Examples:
  udepot delete app.udepot greeting
  udepot delete app.udepot --prefix session:")]
    Delete(Delete),
    /// Print a pool's keys, in order if the pool is ordered. Those that are not plain text are escaped
    #[command(after_help = "Examples:
  udepot list app.udepot --prefix session:
  udepot list app.udepot --pool users --json
  udepot list app.udepot --pool feed --prefix ann: --reverse --limit 20")]
    List(List),
    /// Create, list, clear and drop pools, which are key spaces with names
    #[command(subcommand)]
    #[command(after_help = "Examples:
  udepot pool create app.udepot users --quota 100M
  udepot pool clear app.udepot users --after 1h")]
    Pool(PoolCommand),
    /// Run a pool's plugins on a request, as one transaction, and print their response
    #[command(after_help = "Examples:
  udepot invoke udepot://127.0.0.1:7411 report save --put-file report.txt
  udepot invoke udepot://127.0.0.1:7411 report 'get 1'")]
    Invoke(Invoke),
    /// Attach, list and detach plugins, which run inside the store
    #[command(subcommand)]
    #[command(
        after_help = "Example:\n  udepot plugin attach udepot://127.0.0.1:7411 versions versions.wasm"
    )]
    Plugin(PluginCommand),
    /// Make a store larger, or give it further devices, and keep its data
    #[command(after_help = "Examples:
  udepot grow app.udepot --size 8G
  udepot grow /dev/nvme1n1 --data /dev/nvme2n1 --add /dev/nvme3n1 --format-device")]
    Grow {
        #[command(flatten)]
        store: StoreAt,
        /// The whole size afterwards or, with --add, that of each new device
        #[arg(long, value_parser = size, required_unless_present = "add")]
        size: Option<u64>,
        /// A file that is missing or empty, or a drive, which joins the store for good
        #[arg(long, value_name = "PATH", value_parser = store_path())]
        add: Vec<PathBuf>,
        /// Allow a drive to be added, which erases it
        #[arg(long, requires = "add")]
        format_device: bool,
    },
    /// Verify every checksum, and the index against the log. Nothing is written
    #[command(
        after_help = "Example:\n  udepot check app.udepot || udepot repair app.udepot new.udepot"
    )]
    Check {
        #[command(flatten)]
        store: StoreAt,
    },
    /// Rebuild a damaged store into a new one, and say what was lost and what may have come back
    #[command(after_help = "Example:\n  udepot repair app.udepot new.udepot --json > report.jsonl")]
    Repair {
        /// The damaged store, which is not changed
        #[arg(value_name = "DAMAGED", value_parser = store_path())]
        path: PathBuf,
        /// Each further device of the damaged store that is left
        #[arg(long, value_name = "PATH", value_parser = store_path())]
        damaged_data: Vec<PathBuf>,
        /// The back end for the damaged store [default: that of --io]
        #[arg(long, value_enum, value_name = "IO")]
        damaged_io: Option<BackendChoice>,
        #[command(flatten)]
        new: NewStore,
    },
    /// Write every pool, key, flag and expiry to a checksummed stream. Damaged keys are reported and left out
    #[command(after_help = "Examples:
  udepot backup app.udepot app.backup
  udepot backup app.udepot - | udepot restore - smaller.udepot --size 512M")]
    Backup {
        #[command(flatten)]
        store: StoreAt,
        /// Where to write it, or - for standard output
        file: PathBuf,
        /// Replace the file if it exists
        #[arg(long)]
        force: bool,
    },
    /// Verify that a backup is whole, and list the damaged keys that it lacks. Nothing is written
    #[command(after_help = "Examples:
  udepot verify app.backup
  zstd -dc app.backup.zst | udepot verify -")]
    Verify {
        /// The backup, or - for standard input
        file: PathBuf,
    },
    /// Create a store from a backup. Each file appears whole or not at all
    #[command(after_help = "Examples:
  udepot restore app.backup app.udepot --size 512M
  zstd -dc app.backup.zst | udepot restore - app.udepot --force")]
    Restore {
        /// The backup, or - for standard input
        file: PathBuf,
        #[command(flatten)]
        new: NewStore,
        /// Let a backup from a pipe replace a store on a block device. That store is erased before
        /// the backup is verified, and is lost even if the restore fails
        #[arg(long, requires = "force")]
        erase_first: bool,
    },
    /// Store the records of a CSV, TSV or JSON file, or the items of a live memcached
    #[command(
        after_help = r#"The kind of file is found from its content. JSON records may be lines or an array. A bad record is
reported and skipped. Pools that are missing are created.

Without --key-field, a table must have only the columns `key` and `value`, and JSON records must be
as `udepot export` writes them:
  {"key": "greeting", "value": "hello"}
  {"pool": "icons", "key_base64": "/wA=", "value_base64": "iVBORw==", "flags": 7, "expires_ms": 1893456000000}

Examples:
  udepot import app.udepot users.csv --key-field id --pool users
  udepot import app.udepot prices.json --key-field sku --value-field price
  udepot import app.udepot entries.jsonl
  udepot import app.udepot --from-memcached 127.0.0.1:11211"#
    )]
    Import(Import),
    /// Write entries as JSON Lines, with binary data in base64
    #[command(after_help = "Examples:
  udepot export app.udepot entries.jsonl
  udepot export app.udepot --pool users --prefix user: | jq -r .value")]
    Export(Export),
    /// Watch a server: its requests and their latency, its space, its device and its cleaner
    #[command(after_help = "Examples:
  udepot top 127.0.0.1:7411
  udepot top udepots://db1:7411 --interval 10s --count 1 --json")]
    Top(Top),
    /// Show and change the members of a replicated group
    #[command(subcommand)]
    #[command(after_help = "Examples:
  udepot cluster status db1:7411+db2:7411+db3:7411
  udepot cluster add db1:7411 4 db4:7412
  udepot cluster transfer-leader db1:7411 2
  udepot cluster remove db1:7411 1")]
    Cluster(ClusterCommand),
    /// Move the keys of sharded servers to a new list of servers, while clients use them
    #[command(
        after_help = "A list has commas between its servers. Each is ADDR, NAME=ADDR or NAME*WEIGHT=ADDR, and a replicated
group has a plus sign between its members' addresses. To resume a rebalance, run the same command again.

Examples:
  udepot rebalance a=db1:7411,b=db2:7411 a=db1:7411,b=db2:7411,c=db3:7411
  udepot rebalance a=db1:7411 'a=db1:7411,b*2=db2:7411+db3:7411+db4:7411' --hash-tag '{}'"
    )]
    Rebalance {
        #[command(flatten)]
        from: ServerList,
        /// The new list. Clients reach a new server at the address that it has here
        #[arg(value_name = "NEW_LIST")]
        to: String,
    },
    /// Show or repair the list of servers that sharded stores have recorded
    #[command(subcommand)]
    #[command(after_help = "Examples:
  udepot placement show a=db1:7411,b=db2:7411
  udepot placement accept a=db1:7411,b=db2:7411 b")]
    Placement(PlacementCommand),
    /// Print a script that completes this command in a shell
    #[command(after_help = "Example:\n  source <(udepot completions bash)")]
    Completions { shell: Shell },
}

#[derive(Subcommand)]
pub(crate) enum PoolCommand {
    /// Create a pool
    Create {
        #[command(flatten)]
        store: StoreAt,
        name: String,
        /// The most that it may hold
        #[arg(long, value_name = "SIZE", value_parser = size)]
        quota: Option<u64>,
        /// Keep its keys in order, for ranges
        #[arg(long)]
        ordered: bool,
    },
    /// Make a pool ordered. A server goes on serving while it builds the order
    Order {
        #[command(flatten)]
        store: StoreAt,
        /// '' is the default pool
        name: String,
        /// Remove the order instead
        #[arg(long)]
        remove: bool,
    },
    /// Show each pool's keys, bytes, quota, deadline and order
    List {
        #[command(flatten)]
        store: StoreAt,
    },
    /// Remove all keys of a pool, at once or later
    Clear {
        #[command(flatten)]
        store: StoreAt,
        /// '' is the default pool
        name: String,
        /// Clear it after this long, such as 90s or 2h, of all that it holds by then
        #[arg(long, value_name = "TIME", value_parser = humantime::parse_duration)]
        after: Option<Duration>,
        /// Only cancel an earlier --after
        #[arg(long, conflicts_with = "after")]
        cancel: bool,
    },
    /// Set or lift a pool's quota
    Quota {
        #[command(flatten)]
        store: StoreAt,
        /// '' is the default pool
        name: String,
        /// The most that it may hold [default: no limit]
        #[arg(value_parser = size)]
        size: Option<u64>,
    },
    /// Remove a pool and its keys
    Drop {
        #[command(flatten)]
        store: StoreAt,
        name: String,
    },
}

#[derive(Subcommand)]
pub(crate) enum PluginCommand {
    /// Make a module a pool's last layer, or put it in the place of the plugin of its name
    Attach {
        #[command(flatten)]
        pool: PoolIn,
        name: String,
        /// WebAssembly, binary or text, or - for standard input
        module: PathBuf,
        /// Keep the pool's keys in order, so that plugins can find them by prefix
        #[arg(long)]
        ordered_index: bool,
    },
    /// Show a pool's plugins, in the order in which they run
    List {
        #[command(flatten)]
        pool: PoolIn,
    },
    /// Take a plugin off a pool. Its keys stay
    Detach {
        #[command(flatten)]
        pool: PoolIn,
        name: String,
    },
}

#[derive(Subcommand)]
pub(crate) enum ClusterCommand {
    /// Show each member's role, and how far it is behind the leader
    Status {
        #[command(flatten)]
        group: GroupAt,
    },
    /// Make a node a member
    Add {
        #[command(flatten)]
        group: GroupAt,
        /// The new member's number, as in its --node
        node: u64,
        /// Where its peers reach it
        #[arg(value_name = "PEER_ADDR")]
        peer_address: String,
    },
    /// End a node's membership
    Remove {
        #[command(flatten)]
        group: GroupAt,
        node: u64,
    },
    /// Hand the leadership to another member
    TransferLeader {
        #[command(flatten)]
        group: GroupAt,
        /// The next leader [default: the leader chooses]
        node: Option<u64>,
    },
}

#[derive(Subcommand)]
pub(crate) enum PlacementCommand {
    /// Show the list that each server's store has recorded
    Show {
        #[command(flatten)]
        list: ServerList,
    },
    /// Accept a server's new store in place of a lost one. The keys that it lacks are then absent
    Accept {
        #[command(flatten)]
        list: ServerList,
        /// The server's name
        name: String,
    },
    /// Remove the record from each store, so that the next client records its own list. No key moves
    Forget {
        #[command(flatten)]
        list: ServerList,
    },
}

#[derive(Args)]
pub(crate) struct GroupAt {
    /// Any member's native port, or those of several with plus signs between them
    #[arg(value_name = "ADDR")]
    pub(crate) address: String,
    #[command(flatten)]
    pub(crate) access: Access,
}

#[derive(Args)]
pub(crate) struct ServerList {
    /// The servers that have the keys now, as NAME=ADDR,NAME=ADDR
    #[arg(value_name = "LIST")]
    pub(crate) servers: String,
    #[command(flatten)]
    pub(crate) access: Access,
}

#[derive(Args)]
pub(crate) struct Invoke {
    #[command(flatten)]
    pub(crate) key: KeyIn,
    /// What the plugins are asked [default: nothing]
    #[arg(allow_negative_numbers = true)]
    pub(crate) request: Option<OsString>,
    /// Take the request from a file, or - for standard input
    #[arg(long, conflicts_with = "request")]
    pub(crate) file: Option<PathBuf>,
    /// Start the transaction by storing this value under the key
    #[arg(long, value_name = "VALUE", allow_hyphen_values = true)]
    pub(crate) put: Option<OsString>,
    /// The same with a file's content, or - for standard input
    #[arg(long, value_name = "FILE", conflicts_with = "put")]
    pub(crate) put_file: Option<PathBuf>,
}

#[derive(Args)]
pub(crate) struct StoreAt {
    /// The store's file or block device, or its server as udepot://HOST:PORT
    #[arg(value_hint = ValueHint::FilePath)]
    pub(crate) path: PathBuf,
    /// Each further device of the store, in any order
    #[arg(long, value_name = "PATH", value_parser = store_path())]
    pub(crate) data: Vec<PathBuf>,
    /// The most memory for the index and buffers [default: no limit]
    #[arg(long, value_name = "SIZE", value_parser = size)]
    pub(crate) memory: Option<u64>,
    /// The back end for I/O
    #[arg(long, value_enum, default_value_t)]
    pub(crate) io: BackendChoice,
    #[command(flatten)]
    pub(crate) access: Access,
}

#[derive(Args)]
pub(crate) struct PoolIn {
    #[command(flatten)]
    pub(crate) store: StoreAt,
    /// The pool [default: the default pool]
    #[arg(long, value_name = "NAME", default_value = "", hide_default_value = true)]
    pub(crate) pool: String,
}

#[derive(Args)]
pub(crate) struct KeyIn {
    #[command(flatten)]
    pub(crate) pool: PoolIn,
    #[arg(allow_negative_numbers = true)]
    pub(crate) key: OsString,
    /// KEY is in base64
    #[arg(long)]
    pub(crate) base64: bool,
}

#[derive(Args)]
pub(crate) struct Get {
    #[command(flatten)]
    pub(crate) key: KeyIn,
    /// Start at this byte
    #[arg(long, value_name = "SIZE", default_value = "0", value_parser = size)]
    pub(crate) offset: u64,
    /// Print at most this many bytes
    #[arg(long, value_name = "SIZE", value_parser = size)]
    pub(crate) length: Option<u64>,
}

#[derive(Args)]
pub(crate) struct Put {
    #[command(flatten)]
    pub(crate) key: KeyIn,
    /// [default: standard input]
    #[arg(allow_negative_numbers = true)]
    pub(crate) value: Option<OsString>,
    /// Take the value from a file
    #[arg(long, conflicts_with = "value", default_value = "-", hide_default_value = true)]
    pub(crate) file: PathBuf,
    /// Let it expire after this long, such as 90s or 2h
    #[arg(long, value_name = "TIME", value_parser = humantime::parse_duration)]
    pub(crate) ttl: Option<Duration>,
    /// 32 bits that are kept with it
    #[arg(long, value_name = "N", default_value_t = 0)]
    pub(crate) flags: u32,
    /// Only if the key is absent
    #[arg(long)]
    pub(crate) if_absent: bool,
    /// Only if the key has this version
    #[arg(long, value_name = "N", conflicts_with = "if_absent")]
    pub(crate) if_version: Option<u64>,
}

#[derive(Args)]
pub(crate) struct Transact {
    #[command(flatten)]
    pub(crate) pool: PoolIn,
    #[arg(value_name = "STEP", required = true, allow_negative_numbers = true)]
    pub(crate) steps: Vec<OsString>,
}

#[derive(Args)]
pub(crate) struct Delete {
    #[command(flatten)]
    pub(crate) pool: PoolIn,
    #[arg(allow_negative_numbers = true, required_unless_present = "prefix")]
    pub(crate) key: Option<OsString>,
    /// Delete every key that starts with this, a few hundred at a time
    #[arg(long, conflicts_with_all = ["key", "if_version"], allow_hyphen_values = true)]
    pub(crate) prefix: Option<OsString>,
    /// KEY or PREFIX is in base64
    #[arg(long)]
    pub(crate) base64: bool,
    /// Only if the key has this version
    #[arg(long, value_name = "N")]
    pub(crate) if_version: Option<u64>,
}

#[derive(Args)]
pub(crate) struct List {
    #[command(flatten)]
    pub(crate) pool: PoolIn,
    /// Only keys that start with this
    #[arg(long, default_value = "", hide_default_value = true, allow_hyphen_values = true)]
    pub(crate) prefix: OsString,
    /// Only this key and those above it, in an ordered pool
    #[arg(long, value_name = "KEY", allow_hyphen_values = true)]
    pub(crate) from: Option<OsString>,
    /// Only keys below this one, in an ordered pool
    #[arg(long, value_name = "KEY", allow_hyphen_values = true)]
    pub(crate) to: Option<OsString>,
    /// Resume behind this key, which is the last of an earlier list
    #[arg(long, value_name = "KEY", allow_hyphen_values = true)]
    pub(crate) after: Option<OsString>,
    /// From the greatest key down, in an ordered pool
    #[arg(long)]
    pub(crate) reverse: bool,
    /// Print at most this many keys
    #[arg(long, value_name = "N")]
    pub(crate) limit: Option<u64>,
}

#[derive(Args)]
pub(crate) struct Import {
    #[command(flatten)]
    pub(crate) pool: PoolIn,
    /// The file, or - for standard input
    #[arg(default_value = "-")]
    pub(crate) file: PathBuf,
    /// The column or field that holds the key, as text or a number
    #[arg(long, value_name = "NAME", value_parser = NonEmptyStringValueParser::new())]
    pub(crate) key_field: Option<String>,
    /// The column or field that holds the value [default: the whole record, as JSON]
    #[arg(long, value_name = "NAME", requires = "key_field", value_parser = NonEmptyStringValueParser::new())]
    pub(crate) value_field: Option<String>,
    /// The line of a table's header, counted from 1 [default: found by the fields' names]
    #[arg(long, value_name = "LINE")]
    pub(crate) header_line: Option<std::num::NonZeroU64>,
    /// Take the double quotes in a table as text, as in TSV from a database
    #[arg(long)]
    pub(crate) no_quotes: bool,
    /// Copy the items of memcached 1.6 at HOST:PORT or at a Unix socket, with flags and expiry
    #[arg(long, value_name = "ADDR", conflicts_with_all = ["file", "key_field", "header_line", "no_quotes"])]
    pub(crate) from_memcached: Option<String>,
}

#[derive(Args)]
pub(crate) struct Top {
    /// The server's native port, as HOST:PORT, udepots://HOST:PORT or the path of a Unix socket
    #[arg(value_name = "ADDR")]
    pub(crate) address: String,
    /// The time between two screens, from 100ms
    #[arg(long, value_name = "TIME", default_value = "1s", value_parser = interval)]
    pub(crate) interval: Duration,
    /// Stop after this many screens [default: run until interrupted]
    #[arg(long, value_name = "N")]
    pub(crate) count: Option<u64>,
    #[command(flatten)]
    pub(crate) access: Access,
}

#[derive(Args)]
pub(crate) struct Export {
    #[command(flatten)]
    pub(crate) store: StoreAt,
    /// Where to write them, or - for standard output
    #[arg(default_value = "-")]
    pub(crate) file: PathBuf,
    /// Only this pool, and without its name. '' is the default pool [default: every pool]
    #[arg(long, value_name = "NAME")]
    pub(crate) pool: Option<String>,
    /// Only keys that start with this
    #[arg(long, default_value = "", hide_default_value = true, allow_hyphen_values = true)]
    pub(crate) prefix: OsString,
    /// Replace the file if it exists
    #[arg(long)]
    pub(crate) force: bool,
}

/// What is fixed when a store is created.
#[derive(Args)]
pub(crate) struct Shape {
    /// Each further device of the new store
    #[arg(long, value_name = "PATH", value_parser = store_path())]
    pub(crate) data: Vec<PathBuf>,
    /// The whole size of each device, from 32M [default: all of a block device, or that of the original, or 1G]
    #[arg(long, value_parser = size)]
    pub(crate) size: Option<u64>,
    /// The size that it can grow to [default: 64 times its size, up to 256G, and at least twice]
    #[arg(long, value_name = "SIZE", value_parser = size)]
    pub(crate) max_size: Option<u64>,
    /// The most keys that it takes [default: at least one for each 128 bytes]
    #[arg(long, value_name = "N")]
    pub(crate) max_keys: Option<u64>,
    /// Allow a block device to be formatted, which erases it
    #[arg(long)]
    pub(crate) format_device: bool,
    /// The back end for I/O
    #[arg(long, value_enum, default_value_t)]
    pub(crate) io: BackendChoice,
}

#[derive(Args)]
pub(crate) struct NewStore {
    /// The new store: a file that is missing or empty, or a block device
    #[arg(value_name = "PATH", value_parser = store_path())]
    pub(crate) target: PathBuf,
    #[command(flatten)]
    pub(crate) shape: Shape,
    /// Replace the store at PATH: a file once the new store is whole, and a block device once the
    /// content is verified and known to fit
    #[arg(long)]
    pub(crate) force: bool,
}

#[derive(Clone, Copy, ValueEnum)]
pub(crate) enum ModeName {
    /// It keeps every key, and refuses writes when it is full
    Store,
    /// It evicts keys, and starts empty if its values may be out of date
    Cache,
}

impl From<ModeName> for Mode {
    fn from(name: ModeName) -> Self {
        match name {
            ModeName::Store => Self::Store,
            ModeName::Cache => Self::Cache,
        }
    }
}

fn store_path() -> impl TypedValueParser<Value = PathBuf> {
    PathBufValueParser::new().try_map(|path| match path.as_os_str().as_encoded_bytes() {
        [b'-'] | [.., b'/'] => {
            Err("a store is a file or a block device, not a pipe or a directory")
        }
        _ if address(&path).is_some() => {
            Err("this command works on a file or a block device, not on a server")
        }
        _ => Ok(path),
    })
}

fn interval(text: &str) -> anyhow::Result<Duration> {
    let time = humantime::parse_duration(text)?;
    anyhow::ensure!(time >= Duration::from_millis(100), "it must be at least 100ms");
    Ok(time)
}

fn size(text: &str) -> Result<u64, parse_size::Error> {
    parse_size::Config::new().with_binary().parse_size(text)
}

#[test]
fn the_arguments_are_consistent() {
    <Arguments as clap::CommandFactory>::command().debug_assert();
}
