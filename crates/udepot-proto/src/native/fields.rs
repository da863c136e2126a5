//! The fields that bodies are made of. Numbers are little-endian.

use std::mem;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use bytes::{Buf, BufMut, Bytes, BytesMut};
use udepot_types::{Condition, Expiry, PutOptions, Version};

use crate::command::{Code, Fault};

const STALE: u8 = 1;
const CLAIMED: u8 = 2;

#[cold]
pub(super) fn malformed(what: &str, why: &str) -> Fault {
    Fault::new(Code::Malformed, format!("the frame's {what} {why}"))
}

/// What is left of a body. `what` names a field for the message.
pub(super) struct Fields(pub(super) Bytes);

impl Fields {
    #[inline]
    fn array<const N: usize>(&mut self, what: &str) -> Result<[u8; N], Fault> {
        let array = *self.0.first_chunk().ok_or_else(|| malformed(what, "is cut short"))?;
        self.0.advance(N);
        Ok(array)
    }

    #[inline]
    pub(super) fn u8(&mut self, what: &str) -> Result<u8, Fault> {
        self.array(what).map(u8::from_le_bytes)
    }

    #[inline]
    pub(super) fn u32(&mut self, what: &str) -> Result<u32, Fault> {
        self.array(what).map(u32::from_le_bytes)
    }

    #[inline]
    pub(super) fn u64(&mut self, what: &str) -> Result<u64, Fault> {
        self.array(what).map(u64::from_le_bytes)
    }

    pub(super) fn flag(&mut self, what: &str) -> Result<bool, Fault> {
        match self.u8(what)? {
            flag @ 0..=1 => Ok(flag == 1),
            _ => Err(malformed(what, "is neither 0 nor 1")),
        }
    }

    #[inline]
    fn slice(&mut self, bytes: usize, what: &str) -> Result<Bytes, Fault> {
        if bytes > self.0.len() {
            Err(malformed(what, "is cut short"))
        } else {
            Ok(self.0.split_to(bytes))
        }
    }

    #[inline]
    pub(super) fn name(&mut self, what: &str) -> Result<Bytes, Fault> {
        let bytes = self.u8(what)?;
        self.slice(bytes.into(), what)
    }

    #[inline]
    pub(super) fn bytes(&mut self, what: &str) -> Result<Bytes, Fault> {
        let bytes = self.u32(what)?;
        self.slice(bytes as usize, what)
    }

    pub(super) fn optional_bytes(&mut self, what: &str) -> Result<Option<Bytes>, Fault> {
        self.optional(what, |body| body.bytes(what))
    }

    pub(super) fn optional<T>(
        &mut self,
        what: &str,
        field: impl FnOnce(&mut Self) -> Result<T, Fault>,
    ) -> Result<Option<T>, Fault> {
        self.flag(what)?.then(|| field(self)).transpose()
    }

    pub(super) fn optional_u64(&mut self, what: &str) -> Result<Option<u64>, Fault> {
        self.optional(what, |body| body.u64(what))
    }

    pub(super) fn text(&mut self, what: &str) -> Result<String, Fault> {
        String::from_utf8(self.bytes(what)?.into()).map_err(|_| malformed(what, "is not UTF-8"))
    }

    #[inline]
    pub(super) fn rest(&mut self) -> Bytes {
        mem::take(&mut self.0)
    }

    /// Memory is taken only for the items that are there, whatever the count says.
    pub(super) fn list<T>(
        &mut self,
        mut item: impl FnMut(&mut Self) -> Result<T, Fault>,
    ) -> Result<Vec<T>, Fault> {
        (0..self.u32("count")?).map(|_| item(self)).collect()
    }

    #[inline]
    pub(super) fn version(&mut self) -> Result<Option<Version>, Fault> {
        Ok(Some(self.u64("version")?).filter(|&version| version != 0).map(Version::from))
    }

    #[inline]
    pub(super) fn time(&mut self) -> Result<Option<SystemTime>, Fault> {
        Ok(Some(self.u64("time")?)
            .filter(|&ms| ms != 0)
            .map(|ms| UNIX_EPOCH + Duration::from_millis(ms)))
    }

    pub(super) fn quota(&mut self) -> Result<Option<u64>, Fault> {
        Ok(Some(self.u64("quota")?).filter(|&bytes| bytes != u64::MAX))
    }

    /// Whether it is stale and whether it is claimed, and the other bits.
    #[inline]
    pub(super) fn marks(&mut self) -> Result<([bool; 2], u8), Fault> {
        let marks = self.u8("marks")?;
        Ok(([marks & STALE != 0, marks & CLAIMED != 0], marks & !(STALE | CLAIMED)))
    }

    #[inline]
    pub(super) fn condition(&mut self) -> Result<Condition, Fault> {
        match (self.u8("condition")?, self.u64("condition")?) {
            (0, 0) => Ok(Condition::Always),
            (1, 0) => Ok(Condition::Absent),
            (2, 0) => Ok(Condition::Present),
            (3, version) => Ok(Condition::Version(version.into())),
            _ => Err(malformed("condition", "is of no known kind")),
        }
    }

    #[inline]
    pub(super) fn expiry(&mut self) -> Result<Expiry, Fault> {
        match (self.u8("expiry")?, Duration::from_millis(self.u64("expiry")?)) {
            (0, Duration::ZERO) => Ok(Expiry::Never),
            (1, span) => Ok(Expiry::After(span)),
            (2, span) => Ok(Expiry::At(UNIX_EPOCH + span)),
            _ => Err(malformed("expiry", "is of no known kind")),
        }
    }

    #[inline]
    pub(super) fn options(&mut self) -> Result<PutOptions, Fault> {
        let options = PutOptions::new().condition(self.condition()?).expiry(self.expiry()?);
        let (flags, marks, version) = (self.u32("flags")?, self.marks()?, self.u64("version")?);
        let ([is_stale, is_claimed], 0) = marks else {
            return Err(malformed("marks", "have an unknown bit"));
        };
        Ok(options.flags(flags).stale(is_stale).claimed(is_claimed).version(version.into()))
    }
}

fn milliseconds(time: SystemTime) -> u64 {
    time.duration_since(UNIX_EPOCH).unwrap_or_default().as_millis().try_into().unwrap_or(u64::MAX)
}

/// The other way.
pub(super) trait PutFields: BufMut {
    /// The caller has checked that it has at most 255 bytes.
    #[inline]
    fn put_name(&mut self, name: &[u8]) {
        self.put_u8(name.len().try_into().expect("a name is short"));
        self.put_slice(name);
    }

    #[inline]
    fn put_sized(&mut self, bytes: impl AsRef<[u8]>) {
        self.put_u32_le(bytes.as_ref().len() as u32);
        self.put_slice(bytes.as_ref());
    }

    fn put_optional(&mut self, bytes: Option<&[u8]>) {
        self.put_option(bytes, Self::put_sized);
    }

    fn put_option<T>(&mut self, field: Option<T>, put: impl FnOnce(&mut Self, T)) {
        self.put_u8(field.is_some().into());
        if let Some(field) = field {
            put(self, field);
        }
    }

    fn put_list<T>(&mut self, items: &[T], mut put: impl FnMut(&mut Self, &T)) {
        self.put_u32_le(items.len() as u32);
        items.iter().for_each(|item| put(self, item));
    }

    fn put_version(&mut self, version: Option<Version>) {
        self.put_u64_le(version.unwrap_or_default().into());
    }

    #[inline]
    fn put_time(&mut self, time: Option<SystemTime>) {
        self.put_u64_le(time.map_or(0, |time| milliseconds(time).max(1)));
    }

    fn put_quota(&mut self, bytes: Option<u64>) {
        self.put_u64_le(bytes.unwrap_or(u64::MAX));
    }

    #[inline]
    fn put_marks(&mut self, is_stale: bool, is_claimed: bool) {
        self.put_u8((u8::from(is_stale) * STALE) | (u8::from(is_claimed) * CLAIMED));
    }

    fn put_condition(&mut self, condition: Condition) {
        let (kind, version) = match condition {
            Condition::Always => (0, 0),
            Condition::Absent => (1, 0),
            Condition::Present => (2, 0),
            Condition::Version(version) => (3, version.into()),
            _ => unreachable!("the protocol has every condition"),
        };
        self.put_u8(kind);
        self.put_u64_le(version);
    }

    fn put_expiry(&mut self, expiry: Expiry) {
        let (kind, ms) = match expiry {
            Expiry::Never => (0, 0),
            Expiry::After(span) => {
                (1, span.as_nanos().div_ceil(1_000_000).try_into().unwrap_or(u64::MAX))
            }
            Expiry::At(time) => (2, milliseconds(time)),
            _ => unreachable!("the protocol has every expiry"),
        };
        self.put_u8(kind);
        self.put_u64_le(ms);
    }

    fn put_options(&mut self, options: PutOptions) {
        self.put_condition(options.condition);
        self.put_expiry(options.expiry);
        self.put_u32_le(options.flags);
        self.put_marks(options.is_stale, options.is_claimed);
        self.put_u64_le(options.version.into());
    }
}

impl PutFields for BytesMut {}
