//! The codec of uDepot's own protocol: frames, and the greeting that may come first.

use std::rc::Rc;

use bytes::BytesMut;
use udepot_core::Durability;
use udepot_proto::command::{Code, Command, Fault, Reply, Request, Welcome};
use udepot_proto::native::{
    HEADER_BYTES, MAX_BODY_BYTES, MAX_HELLO_BYTES, decode_request, encode_answer,
};

use crate::auth::Need;
use crate::connection::{Codec, Output};
use crate::counters::Counter;
use crate::executor::{Answer, Client, Data, Executor};
use crate::frames::FrameReader;
use crate::pipeline::{Order, WINDOW, Work};

pub(crate) struct NativeCodec {
    executor: Rc<Executor>,
    client: Rc<Client>,
    /// The server's run, for the welcome.
    run: u64,
    /// Whether no frame has come yet.
    is_new: bool,
    is_welcome: bool,
    frames: FrameReader,
}

impl NativeCodec {
    pub(crate) fn new(executor: &Rc<Executor>, client: &Rc<Client>, run: u64) -> Self {
        Self {
            executor: Rc::clone(executor),
            client: Rc::clone(client),
            run,
            is_new: true,
            is_welcome: client.pass.allows(Need::Token),
            frames: FrameReader::default(),
        }
    }

    fn refuse(&self, fault: Fault) -> Work {
        Work::Answer(Err(self.executor.refuse(fault)))
    }

    /// Judges the first frame, which has this `token` if it is a `Hello`.
    #[cold]
    fn greet(&mut self, token: Option<&[u8]>) -> Work {
        let (pass, tally) = (&self.client.pass, self.executor.tally());
        if let Some(token) = token {
            self.is_welcome = pass.show(token);
            tally.add(Counter::Logins, (!token.is_empty()).into());
        }
        tally.add(Counter::FailedLogins, (!self.is_welcome).into());
        if !self.is_welcome {
            self.frames.finish();
        }
        let is_sync = self.executor.durability() == Durability::Sync;
        let welcome = Reply::Welcome(Welcome {
            window: WINDOW as u32,
            run: self.run,
            is_sync,
            is_follower: self.executor.is_follower(),
        });
        pass.check(Need::Token)
            .map_or_else(|fault| self.refuse(fault), |()| Work::Answer(Ok(welcome)))
    }
}

impl Codec for NativeCodec {
    /// The frame's id.
    type Tag = u64;

    const ORDER: Order = Order::Relaxed;
    const MAX_LINE_BYTES: usize = HEADER_BYTES;

    #[inline]
    fn decode(&mut self, input: &mut BytesMut) -> Option<(u64, Work)> {
        let max_body_bytes = if self.is_welcome { MAX_BODY_BYTES } else { MAX_HELLO_BYTES };
        let frame = match self.frames.next(input, max_body_bytes)? {
            Ok(frame) => frame,
            Err((id, fault)) => return Some((id, self.refuse(fault))),
        };
        let (id, is_first) = (frame.id, std::mem::take(&mut self.is_new));
        let work = match decode_request(frame) {
            Ok(Request { command: Command::Hello { token }, .. }) if is_first => {
                self.greet(Some(&token))
            }
            _ if !self.is_welcome => self.greet(None),
            Ok(request) => Work::Run(request),
            Err(fault) => self.refuse(fault),
        };
        Some((id, work))
    }

    #[inline]
    fn encode(&mut self, id: u64, answer: Answer, output: &mut Output) {
        if let Some(value) = encode_answer(id, answer, output.text()) {
            output.push_value(value);
        }
    }

    fn awaited_bytes(&self) -> usize {
        self.frames.awaited_bytes()
    }

    fn is_finished(&self) -> bool {
        self.frames.is_finished()
    }

    fn is_stranger(&self) -> bool {
        !self.is_welcome
    }
}

/// What a client over the connection limit is told.
pub(crate) fn rejection() -> BytesMut {
    farewell(Fault::new(Code::Overloaded, "the server has too many connections"))
}

/// What a TCP client is sent by a fabric's port.
#[cfg(feature = "fabric")]
pub(crate) fn wrong_port() -> BytesMut {
    farewell(Fault::new(Code::Malformed, "this port is a fabric's: give it as fabric://HOST:PORT"))
}

fn farewell(fault: Fault) -> BytesMut {
    let mut frame = BytesMut::new();
    _ = encode_answer::<Data>(0, Err(fault), &mut frame);
    frame
}
