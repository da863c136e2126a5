//! A worker's connection to the leader, which carries the requests of all of its clients.

use std::cell::{Cell, RefCell};
use std::io;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use foldhash::HashMap;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::sync::{Notify, oneshot};
use tokio::time::{sleep, timeout};
use udepot_proto::command::{Answer, Code, Command, Fault, Request};
use udepot_proto::native::{ClientLimits, Frame, MAX_BODY_BYTES, decode_answer, encode_forwarded};
use udepot_replica::{Member, Route, unavailable};

use crate::Tls;
use crate::cluster::{Purpose, dial};
use crate::executor::hidden_message;
use crate::pipeline::WINDOW;

const CONNECT_PATIENCE: Duration = Duration::from_secs(1);
/// How long a former leader gets to answer what it was sent.
const GRACE: Duration = Duration::from_secs(1);
const READ_BYTES: usize = 64 << 10;

pub(super) struct Upstream {
    pub(super) address: Arc<str>,
    /// The leader takes all requests of a connection to have the same limits.
    pub(super) limits: ClientLimits,
    output: RefCell<BytesMut>,
    has_output: Notify,
    unanswered: RefCell<HashMap<u64, oneshot::Sender<Answer>>>,
    /// Tells that a request has been answered, or that the connection has ended.
    has_room: Notify,
    /// The streams and views that are to be closed once the window has room.
    closing: RefCell<Vec<u64>>,
    next_id: Cell<u64>,
    /// The requests before this one may have reached the leader.
    first_unsent: Cell<u64>,
    has_ended: Cell<bool>,
}

impl Upstream {
    /// Starts to connect. The connection lasts until it fails, or a moment longer than the lead.
    pub(super) fn open(
        address: Arc<str>,
        limits: ClientLimits,
        member: Member,
        tls: Option<Tls>,
    ) -> Rc<Self> {
        let (output, has_output, unanswered, has_room, closing, next_id, first_unsent, has_ended) =
            Default::default();
        let upstream = Rc::new(Self {
            address,
            limits,
            output,
            has_output,
            unanswered,
            has_room,
            closing,
            next_id,
            first_unsent,
            has_ended,
        });
        let own = Rc::clone(&upstream);
        tokio::task::spawn_local(async move {
            let route = Route::Leader(Arc::clone(&own.address));
            let is_outdated = async {
                while member.route() == route {
                    member.next_route(&route).await;
                    sleep(GRACE).await;
                }
            };
            tokio::select! {
                Err(error) = own.converse(tls.as_ref()) => tracing::debug!(%error, "the connection to the leader has failed"),
                () = is_outdated => {}
            }
            own.end();
        });
        upstream
    }

    pub(super) fn has_ended(&self) -> bool {
        self.has_ended.get()
    }

    /// A number for a stream or a view that no other on this connection has.
    pub(super) fn draw_number(&self) -> u64 {
        self.next_id.replace(self.next_id.get() + 1)
    }

    pub(super) fn is_full(&self) -> bool {
        self.unanswered.borrow().len() >= WINDOW / 2
    }

    pub(super) async fn wait_for_room(&self) {
        while self.is_full() {
            self.has_room.notified().await;
        }
    }

    /// Sends the request behind all earlier ones, whether the future is polled or not.
    pub(super) fn send(&self, request: &Request) -> impl Future<Output = Answer> + use<> {
        let (id, (reply, answer)) = (self.draw_number(), oneshot::channel());
        if !self.has_ended() {
            let output = &mut *self.output.borrow_mut();
            encode_forwarded(id, request, self.limits, output)
                .inspect(|value| output.extend_from_slice(value));
            self.unanswered.borrow_mut().insert(id, reply);
            self.has_output.notify_one();
        }
        async { answer.await.unwrap_or_else(|_| Err(unavailable())) }
    }

    /// Closes a stream or a view on the leader.
    pub(super) fn close(&self, number: u64) {
        self.closing.borrow_mut().push(number);
        self.send_closes();
    }

    fn send_closes(&self) {
        while !self.is_full()
            && let Some(stream) = self.closing.borrow_mut().pop()
        {
            drop(self.send(&Request { pool: Bytes::new(), command: Command::Close { stream } }));
        }
    }

    async fn converse(&self, tls: Option<&Tls>) -> io::Result<()> {
        let connection =
            timeout(CONNECT_PATIENCE, dial(&self.address, Purpose::Forwarding, tls)).await??;
        let (reader, writer) = tokio::io::split(connection);
        tokio::try_join!(self.write(writer), self.read(reader)).map(drop)
    }

    async fn write(&self, mut writer: impl AsyncWrite + Unpin) -> io::Result<()> {
        loop {
            self.has_output.notified().await;
            let output = self.output.take();
            self.first_unsent.set(self.next_id.get());
            writer.write_all(&output).await?;
            writer.flush().await?;
        }
    }

    async fn read(&self, mut reader: impl AsyncRead + Unpin) -> io::Result<()> {
        let (mut input, malformed) =
            (BytesMut::new(), |fault: Fault| io::Error::other(fault.message));
        loop {
            let bytes =
                Frame::measure(&input, 2 * MAX_BODY_BYTES.max(self.limits.reply_bytes as usize))
                    .map_err(|(_, fault)| malformed(fault))?;
            if input.len() < bytes {
                input.reserve((bytes - input.len()).max(READ_BYTES));
                if reader.read_buf(&mut input).await? == 0 {
                    return Err(io::ErrorKind::UnexpectedEof.into());
                }
                continue;
            }
            let frame = Frame::take(&mut input, bytes);
            let (id, answer) = (frame.id, decode_answer(frame).map_err(malformed)?);
            self.unanswered.borrow_mut().remove(&id).map(|reply| reply.send(answer));
            self.send_closes();
            self.has_room.notify_waiters();
        }
    }

    /// A request that was never sent has done nothing, which dropping its sender says.
    fn end(&self) {
        self.has_ended.set(true);
        self.output.take();
        let sent =
            self.unanswered.take().into_iter().filter(|(id, _)| *id < self.first_unsent.get());
        for (_, reply) in sent {
            _ = reply.send(Err(Fault::new(Code::InDoubt, hidden_message(Code::InDoubt))));
        }
        self.has_room.notify_waiters();
    }
}
