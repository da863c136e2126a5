//! The real binary, on real files.

mod backups;
mod cluster;
mod damage;
mod devices;
mod doubt;
mod drives;
mod keys;
mod lines;
mod memcached;
mod memory;
mod mistakes;
mod modes;
mod order;
mod plugins;
mod records;
mod remote;
mod shards;
mod time;
mod top;
mod transact;

use std::io::Write;
use std::path::PathBuf;
use std::process::{Command, Output, Stdio};

use serde_json::Value;
use udepot_core::{BlockingStore, Store};

/// More than a checksum can correct.
const TWO_BITS: u8 = 3;

/// A directory with a store called `s`.
struct Site(tempfile::TempDir);

struct Ran {
    status: i32,
    output: Vec<u8>,
    errors: String,
}

impl Site {
    fn new() -> Self {
        Self::of_size("64M")
    }

    fn of_size(size: &str) -> Self {
        let site = Self(tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap());
        site.ok(&format!("format s --size {size}"));
        site
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn open(&self, name: &str) -> BlockingStore {
        Store::builder(self.path(name)).open().unwrap().blocking()
    }

    fn read(&self, name: &str) -> Vec<u8> {
        std::fs::read(self.path(name)).unwrap()
    }

    /// Changes the bytes of the store `s`.
    fn edit(&self, change: impl FnOnce(&mut Vec<u8>)) {
        let mut image = self.read("s");
        change(&mut image);
        std::fs::write(self.path("s"), image).unwrap();
    }

    /// Inverts the bits of `mask` in the last copy of `needle` in the store `s`.
    fn invert(&self, needle: &[u8], mask: u8) {
        self.edit(|image| {
            let at = memchr::memmem::rfind(image, needle).unwrap();
            image[at + 3] ^= mask;
        });
    }

    fn files(&self) -> Vec<String> {
        let entries = self.0.path().read_dir().unwrap();
        let mut names: Vec<_> =
            entries.map(|one| one.unwrap().file_name().into_string().unwrap()).collect();
        names.sort();
        names
    }

    fn command(&self, arguments: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_udepot"));
        command
            .current_dir(self.0.path())
            .args(arguments.split(' ').map(|word| word.trim_matches('\'')));
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        command
    }

    fn feed(&self, arguments: &str, input: &[u8]) -> Ran {
        let mut child = self.command(arguments).spawn().unwrap();
        let mut stdin = child.stdin.take().unwrap();
        std::thread::scope(|scope| {
            // It may refuse the input before it has read all.
            scope.spawn(move || stdin.write_all(input).is_ok());
            child.wait_with_output().unwrap().into()
        })
    }

    fn run(&self, arguments: &str) -> Ran {
        self.feed(arguments, &[])
    }

    #[track_caller]
    fn ok(&self, arguments: &str) -> Ran {
        self.run(arguments).ends(0, "")
    }

    /// Every entry of a store, as sorted lines.
    fn content(&self, name: &str) -> Vec<String> {
        let mut lines: Vec<_> =
            self.ok(&format!("export {name}")).text().lines().map(String::from).collect();
        lines.sort();
        lines
    }
}

impl From<Output> for Ran {
    fn from(Output { status, stdout, stderr }: Output) -> Self {
        let errors = String::from_utf8(stderr).unwrap();
        Self { status: status.code().unwrap(), output: stdout, errors }
    }
}

impl Ran {
    #[track_caller]
    fn ends(self, status: i32, complaint: &str) -> Self {
        assert!(
            self.status == status && self.errors.contains(complaint),
            "{}: {}",
            self.status,
            self.errors
        );
        self
    }

    fn text(&self) -> &str {
        str::from_utf8(&self.output).unwrap()
    }

    fn objects(&self) -> Vec<Value> {
        self.text().lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    /// These numbers of the last object.
    fn figures<const N: usize>(&self, names: [&str; N]) -> [u64; N] {
        let last = self.last();
        names.map(|name| last[name].as_u64().unwrap())
    }

    /// The keys of the findings of one kind.
    fn keys_of(&self, finding: &str) -> Vec<Value> {
        let found = self.objects().into_iter().filter(|object| object["finding"] == finding);
        found.map(|object| object["key"].clone()).collect()
    }

    fn last(&self) -> Value {
        self.objects().pop().unwrap()
    }
}

fn bytes(seed: u64, len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    fastrand::Rng::with_seed(seed).fill(&mut bytes);
    bytes
}

/// One of each kind of thing that a store holds.
fn furnish(site: &Site) {
    site.ok("pool create s users --quota 20M");
    site.ok("pool create s empty");
    site.ok("pool clear s empty --after 10h");
    site.ok("put s greeting hello --flags 7");
    site.ok("put s greeting hi --pool users --ttl 1h");
    site.ok("put s '' ''");
    site.feed("put s /wA= --base64", &[0, 255]).ends(0, "");
    site.feed("put s film --pool users --flags 1", &bytes(1, 9 << 20)).ends(0, "");
}
