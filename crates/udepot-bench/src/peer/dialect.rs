//! GETs as bytes, in each protocol. It does little else, so that the server is what is measured.

use anyhow::{Context, Result, bail, ensure};
use bytes::{Buf, BufMut, Bytes, BytesMut};
use prost::Message;
use serde::{Deserialize, Serialize};
use udepot_grpc::v1::{GetRequest, GetResponse};
use udepot_load::dataset::KEY_BYTES;
use udepot_proto::command::{Code, Command, Reply, Request};
use udepot_proto::native::{Frame, MAX_BODY_BYTES, decode_answer, encode_request};
use udepot_server::Service;

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) enum Protocol {
    Memcached,
    Native,
    Grpc,
}

impl Protocol {
    pub(crate) fn service(self) -> Service {
        match self {
            Self::Memcached => Service::Memcached,
            Self::Native => Service::Native,
            Self::Grpc => Service::Grpc,
        }
    }

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Memcached => "memcached text",
            Self::Native => "native",
            Self::Grpc => "gRPC",
        }
    }
}

/// HTTP/2's kinds of frame, and its flags.
const DATA: u8 = 0;
const HEADERS: u8 = 1;
const SETTINGS: u8 = 4;
const PING: u8 = 6;
const WINDOW_UPDATE: u8 = 8;
const END_STREAM: u8 = 1;
const ACK: u8 = 1;
const END_HEADERS: u8 = 4;
/// In HPACK: POST, http, and four fields that go into the table. Then the same by their indexes.
const FIRST_FIELDS: &[u8] =
    b"\x83\x86\x44\x14/udepot.v1.Store/Get\x41\x01a\x5f\x10application/grpc\x40\x02te\x08trailers";
const LATER_FIELDS: &[u8] = b"\x83\x86\xc1\xc0\xbf\xbe";
const WINDOW_STEP: u32 = 1 << 24;

/// One connection's side. Requests are numbered from 0.
pub(crate) struct Dialect {
    protocol: Protocol,
    value_bytes: usize,
    /// What comes before a value in memcached's reply.
    line_bytes: usize,
    asked: u64,
    answered: u64,
    /// What HTTP/2 has received since it last widened the window.
    received: u32,
    pub(crate) input: BytesMut,
    pub(crate) output: BytesMut,
}

impl Dialect {
    pub(crate) fn new(protocol: Protocol, value_bytes: usize) -> Self {
        let line_bytes = "VALUE ".len() + KEY_BYTES + format!(" 0 {value_bytes}\r\n").len();
        let (asked, answered, received, input, output) = Default::default();
        let mut this =
            Self { protocol, value_bytes, line_bytes, asked, answered, received, input, output };
        if protocol == Protocol::Grpc {
            this.output.put_slice(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n");
            this.frame(SETTINGS, 0, 0, &[]);
            this.frame(WINDOW_UPDATE, 0, 0, &(2 * WINDOW_STEP).to_be_bytes());
        }
        this
    }

    /// Gives the request's number.
    pub(crate) fn ask(&mut self, key: &[u8]) -> u64 {
        let id = self.asked;
        self.asked += 1;
        match self.protocol {
            Protocol::Memcached => {
                [b"get ", key, b"\r\n"].iter().for_each(|part| self.output.put_slice(part))
            }
            Protocol::Native => {
                let request = Request {
                    pool: Bytes::new(),
                    command: Command::Get { key: Bytes::copy_from_slice(key) },
                };
                _ = encode_request(id, &request, &mut self.output);
            }
            Protocol::Grpc => {
                let message = GetRequest { key: Bytes::copy_from_slice(key), ..Default::default() }
                    .encode_to_vec();
                let stream = 2 * id as u32 + 1;
                self.frame(
                    HEADERS,
                    END_HEADERS,
                    stream,
                    if id == 0 { FIRST_FIELDS } else { LATER_FIELDS },
                );
                self.frame(
                    DATA,
                    END_STREAM,
                    stream,
                    &[&[0][..], &(message.len() as u32).to_be_bytes(), &message].concat(),
                );
            }
        }
        id
    }

    /// Takes the next reply off the input: its request's number, and its value unless the server
    /// was overloaded.
    pub(crate) fn next_reply(&mut self) -> Result<Option<(u64, Option<Bytes>)>> {
        match self.protocol {
            Protocol::Memcached => {
                const END: &[u8] = b"\r\nEND\r\n";
                let bytes = self.line_bytes + self.value_bytes + END.len();
                if self.input.len() < bytes {
                    return Ok(None);
                }
                let reply = self.input.split_to(bytes).freeze();
                ensure!(reply.starts_with(b"VALUE ") && reply.ends_with(END), "a wrong reply");
                self.answered += 1;
                Ok(Some((self.answered - 1, Some(reply.slice(self.line_bytes..bytes - END.len())))))
            }
            Protocol::Native => {
                let bytes =
                    Frame::measure(&self.input, MAX_BODY_BYTES).ok().context("a bad frame")?;
                if self.input.len() < bytes {
                    return Ok(None);
                }
                let frame = Frame::take(&mut self.input, bytes);
                match (frame.id, decode_answer(frame)) {
                    (id, Ok(Ok(Reply::Value(_, value)))) => Ok(Some((id, Some(value)))),
                    (id, Ok(Err(fault))) if fault.code == Code::Overloaded => Ok(Some((id, None))),
                    (_, other) => bail!("the server answered {other:?}"),
                }
            }
            Protocol::Grpc => self.next_message(),
        }
    }

    fn frame(&mut self, kind: u8, flags: u8, stream: u32, payload: &[u8]) {
        self.output.put_uint(payload.len() as u64, 3);
        self.output.put_slice(&[kind, flags]);
        self.output.put_u32(stream);
        self.output.put_slice(payload);
    }

    /// A message fits one frame. A call that fails has none, and is missed at the end.
    fn next_message(&mut self) -> Result<Option<(u64, Option<Bytes>)>> {
        while let Some(mut header) = self.input.get(..9) {
            let (bytes, kind, flags, stream) =
                (header.get_uint(3) as usize, header.get_u8(), header.get_u8(), header.get_u32());
            if self.input.len() < 9 + bytes {
                break;
            }
            let payload = self.input.split_to(9 + bytes).freeze().slice(9..);
            match kind {
                DATA if bytes > 5 => {
                    self.received += bytes as u32;
                    if self.received >= WINDOW_STEP {
                        let received = std::mem::take(&mut self.received);
                        self.frame(WINDOW_UPDATE, 0, 0, &received.to_be_bytes());
                    }
                    return Ok(Some((
                        (stream / 2).into(),
                        Some(GetResponse::decode(payload.slice(5..))?.value),
                    )));
                }
                SETTINGS if flags & ACK == 0 => self.frame(SETTINGS, ACK, 0, &[]),
                PING => self.frame(PING, ACK, 0, &payload),
                DATA | HEADERS | SETTINGS | WINDOW_UPDATE => {}
                _ => bail!("the server sent a frame of kind {kind}: {payload:?}"),
            }
        }
        Ok(None)
    }
}
