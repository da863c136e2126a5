//! What a connection may do: authentication, and the commands that an operator turns on or off.
//!
//! A request is judged as it is decoded, so one that is pipelined behind a login counts as after it.
//! With tokens, a login has any name, and as its password a token that may read the default pool.

use std::mem::take;

use udepot_proto::memcached::binary::{Operation, Packet, Status};
use udepot_proto::memcached::{Decoder, Reason, Refusal, Reply, Request, StoreMode, Topic};

use super::record::Shared;
use crate::auth::{MAX_ENTRY_BYTES, Need, Pass, Right, Users};
use crate::command::{Command, Failure};
use crate::counters::{Counter, Tally};
use udepot_proto::command::Code;

const MAX_LOGIN_BYTES: usize = 4 * MAX_ENTRY_BYTES;

pub(super) struct Gate<'a> {
    shared: &'a Shared,
    tally: &'a Tally,
    pass: Pass,
    is_open: bool,
}

impl<'a> Gate<'a> {
    /// With the decoder for its connection.
    pub(super) fn new(shared: &'a Shared, tally: &'a Tally) -> (Self, Decoder) {
        let rules = &shared.config.memcached;
        let pass = Pass::new(shared.config.tokens.as_ref());
        let is_open = !rules.authenticates() && pass.allows(Need::Token);
        let decoder =
            Decoder::new(if is_open { shared.config.limits.value_bytes } else { MAX_LOGIN_BYTES });
        let decoder = if rules.text == rules.binary { decoder } else { decoder.only(rules.binary) };
        (Self { shared, tally, pass, is_open }, decoder)
    }

    pub(super) fn is_stranger(&self) -> bool {
        !self.is_open && self.shared.config.tokens.is_some()
    }

    /// Whether the token allows it. One that may only read claims nothing.
    #[inline]
    pub(super) fn lets_run(&self, command: &mut Command) -> bool {
        if let Command::Fetch { fetch, .. } = command {
            fetch.claims &= self.has(Right::Write);
        }
        let is_allowed = self.shared.config.tokens.is_none() || self.has(command.right());
        if !is_allowed {
            self.tally.latencies.note_fault(Code::Forbidden);
        }
        is_allowed
    }

    #[inline]
    fn has(&self, right: Right) -> bool {
        self.pass.allows(Need::Pool(right, b""))
    }

    /// Whether the token allows these statistics, some of which change the server.
    fn may_ask(&self, topic: Topic) -> bool {
        !matches!(topic, Topic::Reset | Topic::Detail(_)) || self.pass.allows(Need::Store)
    }

    /// Whether that protocol has a login.
    fn asks(&self, users: Option<&Users>) -> bool {
        users.is_some() || self.shared.config.tokens.is_some()
    }

    fn admits(&self, users: Option<&Users>, name: &[u8], password: &[u8]) -> bool {
        users.map_or_else(
            || self.pass.show(password) && self.has(Right::Read),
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
        let rules = &self.shared.config.memcached;
        if self.is_open && !self.has(Right::Read) {
            self.set_open(false, decoder);
        }
        let forbidden = Some(Some(Reply::ClientError(Failure::Forbidden.message())));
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
            Ok(Request::Flush { noreply, .. }) if !rules.flush => {
                Some((!*noreply).then_some(Reply::ClientError("flush_all not allowed")))
            }
            Ok(Request::Stats(topic)) if !self.may_ask(*topic) => forbidden,
            Ok(Request::Shutdown { .. } | Request::RefreshCertificates)
                if !self.pass.allows(Need::Store) =>
            {
                forbidden
            }
            Ok(Request::Shutdown { is_valid, .. }) => Some(self.shut_down(*is_valid)),
            Ok(Request::RefreshCertificates) => Some(Some(self.refresh_certificates())),
            _ => None,
        }
    }

    fn screen_packet(&mut self, packet: &Packet, decoder: &mut Decoder) -> Result<(), Status> {
        let rules = &self.shared.config.memcached;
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
        let users = self.shared.config.memcached.text_users.as_ref();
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
        self.tally.add(Counter::Logins, 1);
        self.tally.add(Counter::FailedLogins, (!is_right).into());
        self.set_open(is_right, decoder);
        is_right
    }

    fn set_open(&mut self, is_open: bool, decoder: &mut Decoder) {
        self.is_open = is_open;
        decoder.set_max_value_bytes(if is_open {
            self.shared.config.limits.value_bytes
        } else {
            MAX_LOGIN_BYTES
        });
    }

    fn shut_down(&self, is_valid: bool) -> Option<Reply<'static>> {
        match (self.shared.config.memcached.shutdown, is_valid) {
            (false, _) => Some(Reply::Line("ERROR: shutdown not enabled")),
            (true, false) => Some(Reply::ClientError("invalid shutdown mode")),
            (true, true) => {
                self.shared.shutdown.notify_one();
                None
            }
        }
    }

    fn refresh_certificates(&self) -> Reply<'static> {
        match self.shared.config.tls.as_ref().map(crate::Tls::reload) {
            None => Reply::Line("Error TLS not enabled"),
            Some(Ok(())) => Reply::Ok,
            Some(Err(error)) => {
                tracing::warn!("{error}: the certificates stay as they were");
                Reply::Line("Error loading the certificates; see the server's log")
            }
        }
    }
}
