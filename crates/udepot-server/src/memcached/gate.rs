//! What a connection may do: authentication, and the commands that an operator turns on or off.
//!
//! A request is judged as it is decoded, so one that is pipelined behind a login counts as after it.

use std::mem::take;

use udepot_proto::memcached::binary::{Operation, Packet, Status};
use udepot_proto::memcached::{Decoder, Reason, Refusal, Reply, Request, StoreMode};

use super::record::Shared;
use crate::counters::{Counter, Tally};
use crate::users::MAX_ENTRY_BYTES;

const MAX_LOGIN_BYTES: usize = 4 * MAX_ENTRY_BYTES;

pub(super) struct Gate<'a> {
    shared: &'a Shared,
    tally: &'a Tally,
    is_open: bool,
}

impl<'a> Gate<'a> {
    /// With the decoder for its connection.
    pub(super) fn new(shared: &'a Shared, tally: &'a Tally) -> (Self, Decoder) {
        let rules = &shared.config.memcached;
        let is_open = !rules.authenticates();
        let decoder =
            Decoder::new(if is_open { shared.config.limits.value_bytes } else { MAX_LOGIN_BYTES });
        let decoder = if rules.text == rules.binary { decoder } else { decoder.only(rules.binary) };
        (Self { shared, tally, is_open }, decoder)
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
            Ok(Request::Shutdown { is_valid, .. }) => Some(self.shut_down(*is_valid)),
            Ok(Request::RefreshCertificates) => Some(Some(self.refresh_certificates())),
            _ => None,
        }
    }

    fn screen_packet(&mut self, packet: &Packet, decoder: &mut Decoder) -> Result<(), Status> {
        let rules = &self.shared.config.memcached;
        match (packet.operation, &rules.sasl_users) {
            (Operation::Mechanisms | Operation::Authenticate, None) => Err(Status::UnknownCommand),
            (Operation::Mechanisms | Operation::Version, _) => Ok(()),
            (Operation::Authenticate, Some(users)) => {
                // RFC 4616: whom to act for, the name and the password.
                let parts: Vec<_> = packet.value.splitn(4, |&byte| byte == 0).collect();
                let is_right = packet.key == "PLAIN"
                    && matches!(parts[..], [_, name, password] if users.admits(name, password));
                self.judge(is_right, decoder).then_some(()).ok_or(Status::Forbidden)
            }
            _ if !self.is_open => {
                decoder.finish();
                Err(Status::Forbidden)
            }
            (Operation::Flush(_), _) if !rules.flush => Err(Status::Forbidden),
            _ => Ok(()),
        }
    }

    fn log_in(
        &mut self,
        decoded: &Result<Request, Refusal>,
        decoder: &mut Decoder,
    ) -> Reply<'static> {
        let (item, users) = match (decoded, &self.shared.config.memcached.text_users) {
            (Ok(Request::Store(item)), Some(users)) if item.mode == StoreMode::Set => (item, users),
            _ => return Reply::ClientError("unauthenticated"),
        };
        match item.value.splitn(2, |&byte| byte == b' ').collect::<Vec<_>>()[..] {
            [name, password] if self.judge(users.admits(name, password), decoder) => Reply::Stored,
            [_, _] => Reply::ClientError("authentication failure"),
            _ => Reply::ClientError("bad authentication token format"),
        }
    }

    fn judge(&mut self, is_right: bool, decoder: &mut Decoder) -> bool {
        self.tally.add(Counter::Logins, 1);
        self.tally.add(Counter::FailedLogins, (!is_right).into());
        self.is_open = is_right;
        decoder.set_max_value_bytes(if is_right {
            self.shared.config.limits.value_bytes
        } else {
            MAX_LOGIN_BYTES
        });
        is_right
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
