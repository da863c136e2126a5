//! Cuts a byte stream into lines and data blocks, or into packets.
//!
//! What is decoded depends only on the bytes, never on how they were split on arrival, and the
//! search for a line's end passes over each byte once.

use std::mem;

use bytes::{Buf, BytesMut};

use super::binary::{self, Frame};
use super::line::{self, Line};
use super::{MAX_LINE_BYTES, Reason, Refusal, Request, TERMINATOR};

/// Decodes the requests of one connection.
#[derive(Debug)]
pub struct Decoder {
    max_value_bytes: usize,
    state: State,
}

#[derive(Debug)]
#[expect(clippy::large_enum_variant, reason = "a box would cost each set an allocation")]
enum State {
    /// Before the first byte, which tells text from binary.
    Start,
    /// The first `searched` bytes of the input hold no line feed.
    Line {
        searched: usize,
    },
    Value {
        request: Request,
        bytes: usize,
    },
    /// Before a packet, which needs this many bytes as far as is known.
    Packet {
        bytes: usize,
    },
    Skip {
        bytes: usize,
        is_binary: bool,
    },
    Finished,
}

const NEXT_PACKET: State = State::Packet { bytes: 0 };
const NEXT_LINE: State = State::Line { searched: 0 };

impl Decoder {
    /// A decoder that refuses values longer than `max_value_bytes`, and skips them unbuffered.
    pub fn new(max_value_bytes: usize) -> Self {
        Self { max_value_bytes, state: State::Start }
    }

    /// Takes only packets, or only text, whatever the first byte is. Call it before decoding.
    #[must_use]
    pub fn only(self, is_binary: bool) -> Self {
        Self { state: if is_binary { NEXT_PACKET } else { NEXT_LINE }, ..self }
    }

    /// Changes the limit, from the next request on.
    pub fn set_max_value_bytes(&mut self, bytes: usize) {
        self.max_value_bytes = bytes;
    }

    /// Decodes nothing more.
    pub fn finish(&mut self) {
        self.state = State::Finished;
    }

    /// Takes the next request off the front of `input`, or gives `None` until more has arrived.
    /// Between calls the caller may only append to `input`.
    pub fn decode(&mut self, input: &mut BytesMut) -> Option<Result<Request, Refusal>> {
        loop {
            match &mut self.state {
                State::Start if *input.first()? == binary::REQUEST_MAGIC => {
                    self.state = NEXT_PACKET
                }
                State::Packet { bytes } => {
                    let (packet, next) = match binary::take(input, self.max_value_bytes) {
                        Frame::Short(needed) => {
                            *bytes = needed;
                            return None;
                        }
                        Frame::Foreign => return self.refuse(Reason::OtherProtocol.into(), None),
                        Frame::Whole(packet, bytes) => {
                            (packet, State::Skip { bytes, is_binary: true })
                        }
                        Frame::Last(packet) => (packet, State::Finished),
                    };
                    self.state = next;
                    return Some(Ok(Request::Binary(packet)));
                }
                State::Start => self.state = NEXT_LINE,
                State::Line { searched } => {
                    let allowed = input.len().min(MAX_LINE_BYTES);
                    let Some(found) = memchr::memchr(b'\n', &input[*searched..allowed]) else {
                        if allowed == MAX_LINE_BYTES {
                            return self.refuse(Reason::LineTooLong.into(), None);
                        }
                        *searched = allowed;
                        return None;
                    };
                    let end = *searched + found;
                    let mut line = input.split_to(end + 1).freeze();
                    line.truncate(end - usize::from(line.ends_with(TERMINATOR)));
                    match line::parse(line, self.max_value_bytes) {
                        Line::Request(request) => {
                            let quit = matches!(request, Request::Quit);
                            self.state = if quit { State::Finished } else { NEXT_LINE };
                            return Some(Ok(request));
                        }
                        Line::Header(request, bytes) => {
                            self.state = State::Value { request, bytes }
                        }
                        Line::Refused(refusal, data) => return self.refuse(refusal, data),
                    }
                }
                State::Value { bytes, .. } if input.len() < *bytes + TERMINATOR.len() => {
                    return None;
                }
                State::Value { .. } => return Some(self.take_value(input)),
                State::Skip { bytes, .. } if input.len() < *bytes => {
                    *bytes -= input.len();
                    input.clear();
                    return None;
                }
                State::Skip { bytes, is_binary } => {
                    input.advance(*bytes);
                    self.state = if *is_binary { NEXT_PACKET } else { NEXT_LINE };
                }
                State::Finished => {
                    input.clear();
                    return None;
                }
            }
        }
    }

    /// How long the input must grow before the value that is arriving is whole, or 0 if none is.
    /// A caller that makes this much room need not move the value as it arrives.
    pub fn awaited_bytes(&self) -> usize {
        match self.state {
            State::Value { bytes, .. } => bytes + TERMINATOR.len(),
            State::Packet { bytes } => bytes,
            _ => 0,
        }
    }

    /// Whether the conversation is over, so that the connection should close after its replies.
    pub fn is_finished(&self) -> bool {
        matches!(self.state, State::Finished)
    }

    fn take_value(&mut self, input: &mut BytesMut) -> Result<Request, Refusal> {
        let State::Value { mut request, bytes } = mem::replace(&mut self.state, NEXT_LINE) else {
            unreachable!("called only while a value is awaited");
        };
        let (value, noreply) = match &mut request {
            Request::Store(item) => (&mut item.value, item.noreply),
            Request::Meta(meta) => (&mut meta.value, false),
            _ => unreachable!("no other request has a value"),
        };
        *value = input.split_to(bytes + TERMINATOR.len()).freeze();
        if !value.ends_with(TERMINATOR) {
            return Err(Refusal::new(Reason::BadDataChunk, noreply));
        }
        value.truncate(bytes);
        Ok(request)
    }

    fn refuse(
        &mut self,
        refusal: Refusal,
        data_bytes: Option<usize>,
    ) -> Option<Result<Request, Refusal>> {
        self.state = match data_bytes {
            _ if refusal.is_fatal() => State::Finished,
            Some(bytes) => State::Skip { bytes: bytes + TERMINATOR.len(), is_binary: false },
            None => NEXT_LINE,
        };
        Some(Err(refusal))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A line feed planted in bytes that were already searched is seen only by a decoder that
    /// searches them again, which would make a line that trickles in cost quadratic time.
    #[test]
    fn no_byte_is_searched_twice() {
        let mut decoder = Decoder::new(0);
        let mut input = BytesMut::from("get ");
        for _ in 0..1000 {
            input.extend_from_slice(b"k");
            assert_eq!(decoder.decode(&mut input), None);
            *input.last_mut().unwrap() = b'\n';
        }
    }
}
