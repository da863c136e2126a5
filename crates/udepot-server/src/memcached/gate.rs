//! What a connection may do: authentication, and the commands that an operator turns on or off.
//!
//! A login takes effect as it is decoded, so a request that is pipelined behind it counts as after it.
//! The executor checks each command's rights.
//! With tokens, a login has any name, and as its password a token that may read the default pool.

use std::mem::take;
use std::rc::Rc;

use udepot_proto::command::Code;
use udepot_proto::memcached::binary::{Operation, Packet, Status};
use udepot_proto::memcached::{Decoder, Reason, Refusal, Reply, Request, StoreMode, Topic};

use super::record::Recorder;
use super::text;
use crate::Config;
use crate::auth::{MAX_ENTRY_BYTES, Need, Right, Users};
use crate::counters::Counter;
use crate::executor::Client;

const MAX_LOGIN_BYTES: usize = 4 * MAX_ENTRY_BYTES;

pub(super) struct Gate {
    recorder: Recorder,
    client: Rc<Client>,
    is_open: bool,
}

impl Gate {
    /// With the decoder for its connection.
    pub(super) fn new(recorder: Recorder, client: Rc<Client>) -> (Self, Decoder) {
        let config = &recorder.shared.config;
        let rules = &config.memcached;
        let is_open = !rules.authenticates() && client.pass.allows(Need::Token);
        let decoder =
            Decoder::new(if is_open { config.limits.value_bytes } else { MAX_LOGIN_BYTES });
        let decoder = if rules.text == rules.binary { decoder } else { decoder.only(rules.binary) };
        (Self { recorder, client, is_open }, decoder)
    }

    #[inline]
    fn config(&self) -> &Config {
        &self.recorder.shared.config
    }

    pub(super) fn is_stranger(&self) -> bool {
        !self.is_open && self.config().tokens.is_some()
    }

    #[inline]
    fn may_read(&self) -> bool {
        self.client.pass.allows(Need::Pool(Right::Read, b""))
    }

    #[inline]
    pub(super) fn is_second_login(&self, request: &Request) -> bool {
        self.is_open
            && matches!(request, Request::Binary(Packet { operation: Operation::Authenticate, .. }))
    }

    /// Whether the token allows these statistics, some of which change the server.
    fn may_ask(&self, topic: Topic) -> bool {
        !matches!(topic, Topic::Reset | Topic::Detail(_)) || self.client.pass.allows(Need::Store)
    }

    /// Whether that protocol has a login.
    fn asks(&self, users: Option<&Users>) -> bool {
        users.is_some() || self.config().tokens.is_some()
    }

    fn admits(&self, users: Option<&Users>, name: &[u8], password: &[u8]) -> bool {
        users.map_or_else(
            || self.client.pass.show(password) && self.may_read(),
            |users| users.admits(name, password),
        )
    }

    /// Gives the reply, or its absence, that takes the place of a text request. A packet that may
    /// not pass becomes one that is refused.
    #[inline]
    pub(super) fn screen(
        &mut self,
        decoded: &mut Result<Request, Refusal>,
        decoder: &mut Decoder,
    ) -> Option<Option<Reply<'static>>> {
        if self.is_open && !self.may_read() {
            self.set_open(false, decoder);
        }
        match decoded {
            Ok(Request::Binary(packet)) => {
                if let Err(status) = self.screen_packet(packet, decoder) {
                    packet.operation = Operation::Refused(status);
                    drop((take(&mut packet.key), take(&mut packet.value)));
                }
                None
            }
            Err(Refusal { reason: Reason::OtherProtocol, .. }) => None,
            _ if !self.is_open => Some(Some(self.log_in(decoded, decoder))),
            Ok(Request::Flush { noreply, .. }) if !self.config().memcached.flush => {
                Some((!*noreply).then_some(Reply::ClientError("flush_all not allowed")))
            }
            Ok(Request::Stats(topic)) if !self.may_ask(*topic) => {
                Some(Some(text::failure(Code::Forbidden)))
            }
            Ok(Request::Shutdown { .. } | Request::RefreshCertificates)
                if !self.client.pass.allows(Need::Store) =>
            {
                Some(Some(text::failure(Code::Forbidden)))
            }
            Ok(Request::Shutdown { is_valid, .. }) => Some(self.shut_down(*is_valid)),
            Ok(Request::RefreshCertificates) => Some(Some(self.refresh_certificates())),
            _ => None,
        }
    }

    fn screen_packet(&mut self, packet: &Packet, decoder: &mut Decoder) -> Result<(), Status> {
        let rules = &self.config().memcached;
        let users = rules.sasl_users.as_ref();
        match packet.operation {
            Operation::Mechanisms | Operation::Authenticate if !self.asks(users) => {
                Err(Status::UnknownCommand)
            }
            Operation::Mechanisms | Operation::Version => Ok(()),
            Operation::Authenticate => {
                // RFC 4616: whom to act for, the name and the password.
                let parts: Vec<_> = packet.value.splitn(4, |&byte| byte == 0).collect();
                let is_right = packet.key == "PLAIN"
                    && matches!(parts[..], [_, name, password] if self.admits(users, name, password));
                self.judge(is_right, decoder).then_some(()).ok_or(Status::Forbidden)
            }
            _ if !self.is_open => {
                decoder.finish();
                Err(Status::Forbidden)
            }
            Operation::Flush(_) if !rules.flush => Err(Status::Forbidden),
            Operation::Stats(topic) if !self.may_ask(topic) => Err(Status::Forbidden),
            _ => Ok(()),
        }
    }

    fn log_in(
        &mut self,
        decoded: &Result<Request, Refusal>,
        decoder: &mut Decoder,
    ) -> Reply<'static> {
        let users = self.config().memcached.text_users.as_ref();
        let item = match decoded {
            Ok(Request::Store(item)) if item.mode == StoreMode::Set && self.asks(users) => item,
            _ => return Reply::ClientError("unauthenticated"),
        };
        match item.value.splitn(2, |&byte| byte == b' ').collect::<Vec<_>>()[..] {
            [name, password] if self.judge(self.admits(users, name, password), decoder) => {
                Reply::Stored
            }
            [_, _] => Reply::ClientError("authentication failure"),
            _ => Reply::ClientError("bad authentication token format"),
        }
    }

    fn judge(&mut self, is_right: bool, decoder: &mut Decoder) -> bool {
        self.recorder.tally().add(Counter::Logins, 1);
        self.recorder.tally().add(Counter::FailedLogins, (!is_right).into());
        self.set_open(is_right, decoder);
        is_right
    }

    fn set_open(&mut self, is_open: bool, decoder: &mut Decoder) {
        self.is_open = is_open;
        decoder.set_max_value_bytes(if is_open {
            self.config().limits.value_bytes
        } else {
            MAX_LOGIN_BYTES
        });
    }

    fn shut_down(&self, is_valid: bool) -> Option<Reply<'static>> {
        match (self.config().memcached.shutdown, is_valid) {
            (false, _) => Some(Reply::Line("ERROR: shutdown not enabled")),
            (true, false) => Some(Reply::ClientError("invalid shutdown mode")),
            (true, true) => {
                self.recorder.shared.shutdown.notify_one();
                None
            }
        }
    }

    fn refresh_certificates(&self) -> Reply<'static> {
        match self.config().tls.as_ref().map(crate::Tls::reload) {
            None => Reply::Line("Error TLS not enabled"),
            Some(Ok(())) => Reply::Ok,
            Some(Err(error)) => {
                tracing::warn!("{error}: the certificates stay as they were");
                Reply::Line("Error loading the certificates; see the server's log")
            }
        }
    }
}
