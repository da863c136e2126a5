//! Ketama: which server has a key. It gives what twemproxy does with `hash: md5`,
//! `distribution: ketama` and `auto_eject_hosts: false`.

use md5::{Digest, Md5};

const POINTS_PER_SERVER: f32 = 160.0;

pub(crate) struct Ring {
    /// In order, each with its server's place.
    points: Vec<(u32, usize)>,
    tag: Option<[u8; 2]>,
}

fn points_of(text: &[u8]) -> [u32; 4] {
    let digest = Md5::digest(text);
    std::array::from_fn(|word| u32::from_le_bytes(digest.as_chunks().0[word]))
}

impl Ring {
    /// Takes each server's name and weight.
    pub(crate) fn new(servers: &[(String, u32)], tag: Option<[u8; 2]>) -> Self {
        let total: u64 = servers.iter().map(|&(_, weight)| u64::from(weight)).sum();
        let mut points = Vec::new();
        for (place, (name, weight)) in servers.iter().enumerate().filter(|_| servers.len() > 1) {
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

    #[inline]
    pub(crate) fn place_of(&self, key: &[u8]) -> usize {
        let Some(first) = self.points.first() else { return 0 };
        let key = self.tag.and_then(|tag| tagged(key, tag)).unwrap_or(key);
        let hash = if key.is_empty() { 0 } else { points_of(key)[0] };
        self.points.get(self.points.partition_point(|&(point, _)| point < hash)).unwrap_or(first).1
    }
}

fn tagged(key: &[u8], [open, close]: [u8; 2]) -> Option<&[u8]> {
    let rest = &key[key.iter().position(|&byte| byte == open)? + 1..];
    Some(&rest[..rest.iter().position(|&byte| byte == close)?]).filter(|part| !part.is_empty())
}

#[test]
fn a_new_server_takes_its_share_and_no_other_key_moves() {
    let ring = |count| {
        Ring::new(&Vec::from_iter((0..count).map(|number| (format!("s{number}"), 1))), None)
    };
    let (before, after, mut moved) = (ring(3), ring(4), 0);
    for key in (0..10_000).map(|number| format!("key:{number}")) {
        let [old, new] = [&before, &after].map(|ring| ring.place_of(key.as_bytes()));
        assert!(new == old || new == 3);
        moved += u32::from(new != old);
    }
    assert!((2000..3000).contains(&moved), "{moved}");
}
