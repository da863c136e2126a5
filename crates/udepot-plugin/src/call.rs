//! The calls that a plugin can make, as one table. A module imports each by its name, and a native
//! plugin sends it as a message. `docs/plugins.md` specifies them.
#![cfg_attr(not(feature = "host"), allow(dead_code, unreachable_pub))]

#[cfg(target_family = "wasm")]
use crate::guest::Link;
#[cfg(not(target_family = "wasm"))]
use crate::mailbox::Link;

/// The module that they are imported from.
pub const MODULE: &str = "udepot_v1";

/// What a call gives.
#[derive(Debug, Default)]
pub struct Reply {
    /// -1 for none. If there are bytes, their length.
    pub number: i64,
    /// What a module fetches with `take`.
    pub bytes: Vec<u8>,
}

/// An import. It takes a pointer and a length for each string, then the numbers, and gives an `i64`.
pub struct Signature {
    /// Its name.
    pub name: &'static str,
    /// How many strings it takes.
    pub strings: usize,
    /// How many numbers.
    pub numbers: usize,
    /// Makes the call of those.
    pub call: fn([Vec<u8>; 2], [u64; 2]) -> Call,
}

macro_rules! calls {
    ($($call:ident $name:ident($($string:ident),*; $($number:ident),*) $($gives:ident)?;)*) => {
        /// A call, with its arguments.
        #[derive(Debug)]
        #[allow(missing_docs)]
        pub enum Call {
            $($call { $($string: Vec<u8>,)* $($number: u64,)* },)*
        }

        /// Every call.
        pub const SIGNATURES: &[Signature] = &[$(Signature {
            name: stringify!($name),
            strings: <[&str]>::len(&[$(stringify!($string)),*]),
            numbers: <[&str]>::len(&[$(stringify!($number)),*]),
            call: |[$($string,)* ..], [$($number,)* ..]| Call::$call { $($string,)* $($number,)* },
        },)*];

        impl Link {$(
            #[cfg(not(target_family = "wasm"))]
            #[allow(dead_code)]
            pub(crate) async fn $name(&mut self, $($string: &[u8],)* $($number: u64,)*) -> Reply {
                self.send(Call::$call { $($string: $string.to_vec(),)* $($number,)* }).await
            }

            #[cfg(target_family = "wasm")]
            #[allow(unsafe_code)]
            pub(crate) async fn $name(&mut self, $($string: &[u8],)* $($number: u64,)*) -> Reply {
                #[link(wasm_import_module = "udepot_v1")]
                unsafe extern "C" {
                    // The host only reads the strings, and checks their bounds.
                    safe fn $name($($string: *const u8, _: usize,)* $($number: u64,)*) -> i64;
                }
                let number = $name($($string.as_ptr(), $string.len(),)* $($number,)*);
                let reply = Reply { number, bytes: Vec::new() };
                $(let reply = Reply { $gives: Self::take(number), ..reply };)?
                reply
            }
        )*}
    };
}

calls! {
    Respond respond(response;);
    Response response(;) bytes;
    Refuse refuse(message;);
    Abort abort(message;);
    Open open(keys;);
    Length length(key;);
    Read read(key; offset, bytes) bytes;
    Put put(key, value;);
    Create create(key; bytes);
    Write write(key, data; offset);
    Resize resize(key; bytes);
    Expire expire(key; after_ms);
    Erase erase(key;);
    Release release(key;);
    Find find(prefix, start; limit) bytes;
    NextKey next_key(;) bytes;
    PoolInfo pool_info(;) bytes;
    Now now(;);
    Schedule schedule(key, request; delay_ms);
    Trace trace(message;);
}

/// Appends an item to a list: its length in 4 bytes, and then itself.
pub fn encode_list(list: &mut Vec<u8>, item: &[u8]) {
    list.extend_from_slice(&(item.len() as u32).to_le_bytes());
    list.extend_from_slice(item);
}

/// Takes a list's first item off it. `None` at its end, or if it is cut short.
pub fn split_list<'a>(list: &mut &'a [u8]) -> Option<&'a [u8]> {
    let (length, rest) = list.split_first_chunk()?;
    let (item, rest) = rest.split_at_checked(u32::from_le_bytes(*length) as usize)?;
    *list = rest;
    Some(item)
}
