//! Ketama: which server has a key. It gives what twemproxy does with `hash: md5`,
//! `distribution: ketama` and `auto_eject_hosts: false`.

use md5::{Digest, Md5};

use super::Shard;

const POINTS_PER_SERVER: f32 = 160.0;

/// Maps each key to the place of its server in a list.
pub struct Ring {
    /// In order, each with its server's place.
    points: Vec<(u32, usize)>,
    tag: Option<[u8; 2]>,
}

fn points_of(text: &[u8]) -> [u32; 4] {
    let digest = Md5::digest(text);
    std::array::from_fn(|word| u32::from_le_bytes(digest.as_chunks().0[word]))
}

impl Ring {
    /// With a `tag`, only the part of a key between those two bytes is hashed.
    pub fn new(servers: &[Shard], tag: Option<[u8; 2]>) -> Self {
        let total: u64 = servers.iter().map(|server| u64::from(server.weight)).sum();
        let mut points = Vec::new();
        for (place, Shard { name, weight, .. }) in
            servers.iter().enumerate().filter(|_| servers.len() > 1)
        {
            // twemproxy reckons in single precision, which now and then gives one digest less.
            let digests =
                *weight as f32 / total as f32 * POINTS_PER_SERVER / 4.0 * servers.len() as f32;
            let texts = (0..digests as u32).map(|number| format!("{name}-{number}"));
            points.extend(
                texts.flat_map(|text| points_of(text.as_bytes())).map(|point| (point, place)),
            );
        }
        points.sort_unstable();
        Self { points, tag }
    }

    /// The place of the key's server in the list.
    #[inline]
    pub fn place_of(&self, key: &[u8]) -> usize {
        let Some(first) = self.points.first() else { return 0 };
        let key = self.tag.and_then(|tag| tagged(key, tag)).unwrap_or(key);
        let hash = if key.is_empty() { 0 } else { points_of(key)[0] };
        self.points.get(self.points.partition_point(|&(point, _)| point < hash)).unwrap_or(first).1
    }

    /// Whether the key has a hash tag, and so stays with the other keys of that tag.
    pub fn is_tagged(&self, key: &[u8]) -> bool {
        self.tag.and_then(|tag| tagged(key, tag)).is_some()
    }
}

fn tagged(key: &[u8], [open, close]: [u8; 2]) -> Option<&[u8]> {
    let rest = &key[key.iter().position(|&byte| byte == open)? + 1..];
    Some(&rest[..rest.iter().position(|&byte| byte == close)?]).filter(|part| !part.is_empty())
}

#[test]
fn a_new_server_takes_its_share_and_no_other_key_moves() {
    let shard = |number| Shard { name: format!("s{number}"), weight: 1, address: String::new() };
    let ring = |count| Ring::new(&Vec::from_iter((0..count).map(shard)), None);
    let (before, after, mut moved) = (ring(3), ring(4), 0);
    for key in (0..10_000).map(|number| format!("key:{number}")) {
        let [old, new] = [&before, &after].map(|ring| ring.place_of(key.as_bytes()));
        assert!(new == old || new == 3);
        moved += u32::from(new != old);
    }
    assert!((2000..3000).contains(&moved), "{moved}");
}
