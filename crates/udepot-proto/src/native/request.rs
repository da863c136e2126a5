//! What a client asks.

use bytes::{BufMut, Bytes, BytesMut};
use udepot_types::{Action, Batch, Condition, Expiry, MAX_BATCH_BYTES, PluginOptions, PutOptions};

use super::fields::{Fields, PutFields, malformed};
use super::{Code, Fault, Frame, frame};

/// A call, and the pool that it is for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Request {
    /// At most 255 bytes. Empty for the default pool, and for calls that have none.
    pub pool: Bytes,
    /// What to do.
    pub call: Call,
}

/// `docs/protocol.md` says what each does. A `stream` is a number that the client chooses.
#[derive(Clone, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Call {
    Hello {
        token: Bytes,
    },
    Ping,
    Stats,
    Flush,
    Grow {
        capacity_bytes: u64,
    },

    Get {
        key: Bytes,
    },
    Put {
        key: Bytes,
        options: PutOptions,
        value: Bytes,
    },
    Delete {
        key: Bytes,
        condition: Condition,
    },
    Touch {
        key: Bytes,
        expiry: Expiry,
    },
    PutRange {
        key: Bytes,
        condition: Condition,
        offset: u64,
        data: Bytes,
    },
    Apply(Batch),

    /// Those whose names are the request's pool or later.
    ListPools,
    PoolInfo,
    CreatePool {
        quota_bytes: Option<u64>,
    },
    DropPool,
    Clear,
    ClearAt(Expiry),
    SetQuota {
        quota_bytes: Option<u64>,
    },

    OpenReader {
        stream: u64,
        key: Bytes,
    },
    Read {
        stream: u64,
        offset: u64,
        bytes: u32,
    },
    OpenWriter {
        stream: u64,
        key: Bytes,
        options: PutOptions,
    },
    Append {
        stream: u64,
        offset: u64,
        data: Bytes,
    },
    Finish {
        stream: u64,
        bytes: u64,
    },
    OpenScan {
        stream: u64,
        has_values: bool,
        prefix: Bytes,
    },
    OpenBackup {
        stream: u64,
    },
    Next {
        stream: u64,
    },
    Close {
        stream: u64,
    },

    Invoke {
        key: Bytes,
        /// What the key is given first.
        value: Option<Bytes>,
        request: Bytes,
    },
    /// With an empty module, the plugin is one that the server has built in.
    Attach {
        name: String,
        options: PluginOptions,
        module: Bytes,
    },
    Detach {
        name: String,
    },
    ListPlugins,
}

impl Request {
    /// Reads a frame's body. A fault spoils no other frame.
    #[inline]
    pub fn decode(frame: Frame) -> Result<Self, Fault> {
        let body = &mut Fields(frame.body);
        let pool = body.name("pool")?;
        let call = match frame.kind {
            0x01 => Call::Hello { token: body.bytes("token")? },
            0x02 => Call::Ping,
            0x03 => Call::Stats,
            0x04 => Call::Flush,
            0x05 => Call::Grow { capacity_bytes: body.u64("capacity")? },
            0x10 => Call::Get { key: body.bytes("key")? },
            0x11 => {
                Call::Put { key: body.bytes("key")?, options: body.options()?, value: body.rest() }
            }
            0x12 => Call::Delete { key: body.bytes("key")?, condition: body.condition()? },
            0x13 => Call::Touch { key: body.bytes("key")?, expiry: body.expiry()? },
            0x14 => Call::PutRange {
                key: body.bytes("key")?,
                condition: body.condition()?,
                offset: body.u64("offset")?,
                data: body.rest(),
            },
            0x15 => Call::Apply(batch(body)?),
            0x20 => Call::ListPools,
            0x21 => Call::PoolInfo,
            0x22 => Call::CreatePool { quota_bytes: body.quota()? },
            0x23 => Call::DropPool,
            0x24 => Call::Clear,
            0x25 => Call::ClearAt(body.expiry()?),
            0x26 => Call::SetQuota { quota_bytes: body.quota()? },
            kind @ 0x30..=0x38 => {
                let stream = body.u64("stream")?;
                match kind {
                    0x30 => Call::OpenReader { stream, key: body.bytes("key")? },
                    0x31 => Call::Read {
                        stream,
                        offset: body.u64("offset")?,
                        bytes: body.u32("length")?,
                    },
                    0x32 => Call::OpenWriter {
                        stream,
                        key: body.bytes("key")?,
                        options: body.options()?,
                    },
                    0x33 => Call::Append { stream, offset: body.u64("offset")?, data: body.rest() },
                    0x34 => Call::Finish { stream, bytes: body.u64("length")? },
                    0x35 => Call::OpenScan {
                        stream,
                        has_values: body.flag("values")?,
                        prefix: body.bytes("prefix")?,
                    },
                    0x36 => Call::OpenBackup { stream },
                    0x37 => Call::Next { stream },
                    _ => Call::Close { stream },
                }
            }
            kind @ (0x40 | 0x41) => Call::Invoke {
                key: body.bytes("key")?,
                value: (kind == 0x41).then(|| body.bytes("value")).transpose()?,
                request: body.rest(),
            },
            0x42 => Call::Attach {
                name: body.text("plugin")?,
                options: PluginOptions::new().ordered_index(body.flag("ordered index")?),
                module: body.rest(),
            },
            0x43 => Call::Detach { name: body.text("plugin")? },
            0x44 => Call::ListPlugins,
            kind => {
                return Err(Fault::new(Code::Unsupported, format!("there is no call {kind:#04x}")));
            }
        };
        if body.0.is_empty() {
            Ok(Self { pool, call })
        } else {
            Err(malformed("body", "goes on after its last field"))
        }
    }

    /// Appends the frame, but for the value that ends it, which is to be sent next.
    #[must_use]
    pub fn encode(&self, id: u64, output: &mut BytesMut) -> Option<&Bytes> {
        frame::encode(id, output, |body| {
            body.put_name(&self.pool);
            self.call.stream().into_iter().for_each(|stream| body.put_u64_le(stream));
            self.call.encode(body)
        })
    }
}

impl Call {
    /// The stream that it opens, uses or closes.
    #[inline]
    pub fn stream(&self) -> Option<u64> {
        match *self {
            Self::OpenReader { stream, .. }
            | Self::Read { stream, .. }
            | Self::OpenWriter { stream, .. }
            | Self::Append { stream, .. }
            | Self::Finish { stream, .. }
            | Self::OpenScan { stream, .. }
            | Self::OpenBackup { stream }
            | Self::Next { stream }
            | Self::Close { stream } => Some(stream),
            _ => None,
        }
    }

    fn encode(&self, body: &mut BytesMut) -> (u8, Option<&Bytes>) {
        let mut tail = None;
        let kind = match self {
            Self::Hello { token } => {
                body.put_sized(token);
                0x01
            }
            Self::Ping => 0x02,
            Self::Stats => 0x03,
            Self::Flush => 0x04,
            Self::Grow { capacity_bytes } => {
                body.put_u64_le(*capacity_bytes);
                0x05
            }
            Self::Get { key } => {
                body.put_sized(key);
                0x10
            }
            Self::Put { key, options, value } => {
                body.put_sized(key);
                body.put_options(*options);
                tail = Some(value);
                0x11
            }
            Self::Delete { key, condition } => {
                body.put_sized(key);
                body.put_condition(*condition);
                0x12
            }
            Self::Touch { key, expiry } => {
                body.put_sized(key);
                body.put_expiry(*expiry);
                0x13
            }
            Self::PutRange { key, condition, offset, data } => {
                body.put_sized(key);
                body.put_condition(*condition);
                body.put_u64_le(*offset);
                tail = Some(data);
                0x14
            }
            Self::Apply(batch) => {
                put_batch(body, batch);
                0x15
            }
            Self::ListPools => 0x20,
            Self::PoolInfo => 0x21,
            Self::CreatePool { quota_bytes } => {
                body.put_quota(*quota_bytes);
                0x22
            }
            Self::DropPool => 0x23,
            Self::Clear => 0x24,
            Self::ClearAt(deadline) => {
                body.put_expiry(*deadline);
                0x25
            }
            Self::SetQuota { quota_bytes } => {
                body.put_quota(*quota_bytes);
                0x26
            }
            Self::OpenReader { key, .. } => {
                body.put_sized(key);
                0x30
            }
            Self::Read { offset, bytes, .. } => {
                body.put_u64_le(*offset);
                body.put_u32_le(*bytes);
                0x31
            }
            Self::OpenWriter { key, options, .. } => {
                body.put_sized(key);
                body.put_options(*options);
                0x32
            }
            Self::Append { offset, data, .. } => {
                body.put_u64_le(*offset);
                tail = Some(data);
                0x33
            }
            Self::Finish { bytes, .. } => {
                body.put_u64_le(*bytes);
                0x34
            }
            Self::OpenScan { has_values, prefix, .. } => {
                body.put_u8((*has_values).into());
                body.put_sized(prefix);
                0x35
            }
            Self::OpenBackup { .. } => 0x36,
            Self::Next { .. } => 0x37,
            Self::Close { .. } => 0x38,
            Self::Invoke { key, value, request } => {
                body.put_sized(key);
                value.iter().for_each(|value| body.put_sized(value));
                tail = Some(request);
                0x40 + u8::from(value.is_some())
            }
            Self::Attach { name, options, module } => {
                body.put_sized(name);
                body.put_u8(options.has_ordered_index.into());
                tail = Some(module);
                0x42
            }
            Self::Detach { name } => {
                body.put_sized(name);
                0x43
            }
            Self::ListPlugins => 0x44,
        };
        (kind, tail)
    }
}

/// It stops at the operation that takes the batch past its limit.
fn batch(body: &mut Fields) -> Result<Batch, Fault> {
    let mut batch = Batch::new();
    for _ in 0..body.u32("count")? {
        let (action, key) = (body.u8("action")?, body.bytes("key")?);
        match action {
            0 => {
                let options = body.options()?;
                batch.put_with(key, body.bytes("value")?, options)
            }
            1 => batch.delete_if(key, body.condition()?),
            2 => batch.require(key, body.condition()?),
            _ => return Err(malformed("action", "is of no known kind")),
        };
        if batch.bytes() > MAX_BATCH_BYTES {
            return Err(Fault::new(
                Code::TooLarge,
                format!("the batch has over {MAX_BATCH_BYTES} bytes, which is the limit"),
            ));
        }
    }
    Ok(batch)
}

fn put_batch(body: &mut BytesMut, batch: &Batch) {
    body.put_list(batch.operations(), |body, operation| {
        body.put_u8(match operation.action {
            Action::Put(_) => 0,
            Action::Delete => 1,
            Action::Require => 2,
            _ => unreachable!("the protocol has every action"),
        });
        body.put_sized(&operation.key);
        if let Action::Put(value) = &operation.action {
            body.put_options(operation.options);
            body.put_sized(value);
        } else {
            body.put_condition(operation.options.condition);
        }
    });
}
