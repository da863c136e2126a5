//! Keys of Rust types, as bytes that sort in the same order.

/// Ends a string that another part of the key follows. It sorts below every byte of a longer string.
const END: [u8; 2] = [0, 0];
/// Stands for a zero byte in such a string.
const ESCAPED_ZERO: [u8; 2] = [0, 0xff];

/// A type that can be the key of a [`TypedPool`](super::TypedPool).
///
/// The bytes of two keys compare as the keys do, so ranges follow the type's own order.
///
/// | Type | Its bytes |
/// |---|---|
/// | `String`, `Vec<u8>` | Unchanged. If another part of a tuple follows, each zero byte becomes `00 ff`, and `00 00` ends the string. |
/// | `[u8; N]` | Unchanged |
/// | An integer | Big-endian. A signed integer has its top bit flipped. |
/// | A tuple of two to four keys | Its parts, one after another |
///
/// # Examples
///
/// A type of your own usually hands the work to one of those:
///
/// ```
/// # use udepot_types::typed::Key;
/// struct UserId(u64);
///
/// impl Key for UserId {
///     fn encode(&self, output: &mut Vec<u8>, is_last: bool) {
///         self.0.encode(output, is_last);
///     }
///
///     fn decode(input: &mut &[u8], is_last: bool) -> Option<Self> {
///         u64::decode(input, is_last).map(Self)
///     }
/// }
/// ```
pub trait Key {
    /// Appends the key's bytes. `is_last` is false if another part of a tuple follows this key.
    fn encode(&self, output: &mut Vec<u8>, is_last: bool);

    /// Takes what [`encode`](Self::encode) wrote off the front of `input`. Returns `None` if `input`
    /// does not start with a key of this type.
    fn decode(input: &mut &[u8], is_last: bool) -> Option<Self>
    where
        Self: Sized;
}

pub(super) fn to_bytes(key: &(impl Key + ?Sized), is_last: bool) -> Vec<u8> {
    let mut bytes = Vec::new();
    key.encode(&mut bytes, is_last);
    bytes
}

pub(super) fn from_bytes<K: Key>(mut bytes: &[u8]) -> Option<K> {
    K::decode(&mut bytes, true).filter(|_| bytes.is_empty())
}

impl Key for [u8] {
    fn encode(&self, output: &mut Vec<u8>, is_last: bool) {
        if is_last {
            return output.extend_from_slice(self);
        }
        for &byte in self {
            if byte == 0 { output.extend(ESCAPED_ZERO) } else { output.push(byte) }
        }
        output.extend(END);
    }
}

impl Key for Vec<u8> {
    fn encode(&self, output: &mut Vec<u8>, is_last: bool) {
        self[..].encode(output, is_last);
    }

    fn decode(input: &mut &[u8], is_last: bool) -> Option<Self> {
        if is_last {
            return Some(std::mem::take(input).to_vec());
        }
        let mut bytes = Self::new();
        loop {
            match *input.split_off_first()? {
                0 => match [0, *input.split_off_first()?] {
                    END => return Some(bytes),
                    ESCAPED_ZERO => bytes.push(0),
                    _ => return None,
                },
                byte => bytes.push(byte),
            }
        }
    }
}

impl Key for str {
    fn encode(&self, output: &mut Vec<u8>, is_last: bool) {
        self.as_bytes().encode(output, is_last);
    }
}

impl Key for String {
    fn encode(&self, output: &mut Vec<u8>, is_last: bool) {
        self.as_str().encode(output, is_last);
    }

    fn decode(input: &mut &[u8], is_last: bool) -> Option<Self> {
        Self::from_utf8(Vec::decode(input, is_last)?).ok()
    }
}

impl<const N: usize> Key for [u8; N] {
    fn encode(&self, output: &mut Vec<u8>, _: bool) {
        output.extend(self);
    }

    fn decode(input: &mut &[u8], _: bool) -> Option<Self> {
        input.split_off(..N)?.try_into().ok()
    }
}

macro_rules! integers {
    ($($integer:ty)*) => {$(
        // `MIN` is the top bit of a signed integer, and zero for an unsigned one.
        impl Key for $integer {
            fn encode(&self, output: &mut Vec<u8>, _: bool) {
                output.extend((self ^ Self::MIN).to_be_bytes());
            }

            fn decode(input: &mut &[u8], is_last: bool) -> Option<Self> {
                Key::decode(input, is_last).map(|bytes| Self::from_be_bytes(bytes) ^ Self::MIN)
            }
        }
    )*};
}

integers!(u8 u16 u32 u64 u128 i8 i16 i32 i64 i128);

macro_rules! tuple {
    ($($part:ident $place:tt),*; $last:ident $end:tt) => {
        impl<$($part: Key,)* $last: Key> Key for ($($part,)* $last) {
            fn encode(&self, output: &mut Vec<u8>, is_last: bool) {
                $(self.$place.encode(output, false);)*
                self.$end.encode(output, is_last);
            }

            fn decode(input: &mut &[u8], is_last: bool) -> Option<Self> {
                Some(($($part::decode(input, false)?,)* $last::decode(input, is_last)?))
            }
        }
    };
}

tuple!(A 0; B 1);
tuple!(A 0, B 1; C 2);
tuple!(A 0, B 1, C 2; D 3);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bytes_sort_as_their_keys_do_and_give_the_keys_back() {
        let strings = ["", "\0", "\0\0", "\0a", "a", "a\0", "a\0b", "a\u{1}", "ab"];
        let mut keys = Vec::new();
        for first in strings {
            for number in [i16::MIN, -256, -1, 0, 1, 255, i16::MAX] {
                keys.extend(strings.map(|last| (first.to_owned(), number, last.to_owned())));
            }
        }
        let bytes: Vec<_> = keys.iter().map(|key| to_bytes(key, true)).collect();
        assert!(keys.is_sorted() && bytes.is_sorted_by(|a, b| a < b));
        assert!(bytes.iter().map(|bytes| from_bytes(bytes)).eq(keys.into_iter().map(Some)));
    }

    #[test]
    fn the_stored_form_is_fixed() {
        let key = ("a\0".to_owned(), 258_u16, -2_i8, "z\0".to_owned());
        assert_eq!(to_bytes(&key, true), b"a\0\xff\0\0\x01\x02\x7ez\0");
    }

    #[test]
    fn bytes_of_another_type_are_no_key() {
        assert_eq!([from_bytes::<u16>(b"1"), from_bytes(b"123")], [None, None]);
        assert_eq!(from_bytes::<String>(b"\xff"), None);
        assert_eq!(from_bytes::<(String, u8)>(b"a\0\x01\x01"), None);
    }
}
