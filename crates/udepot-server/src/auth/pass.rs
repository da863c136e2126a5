//! One client's standing, which follows the file of tokens as that is reloaded.

use std::cell::{Cell, RefCell};
use std::sync::Arc;

use http::HeaderMap;
use udepot_proto::command::{Code, Fault};

use super::rights::{Need, Rights};
use super::tokens::{Digest, Tokens, digest_of};
use crate::executor::is_reserved_pool;

/// On a server with no tokens, it allows everything but the server's own pools.
pub(crate) struct Pass {
    tokens: Option<Tokens>,
    shown: Cell<Option<Digest>>,
    /// What that gave, in this generation of the tokens.
    rights: RefCell<Option<Arc<Rights>>>,
    generation: Cell<u64>,
}

impl Pass {
    pub(crate) fn new(tokens: Option<&Tokens>) -> Self {
        let (shown, rights, generation) = Default::default();
        Self { tokens: tokens.cloned(), shown, rights, generation }
    }

    /// Takes the place of any earlier token. Returns whether it is known.
    pub(crate) fn show(&self, token: &[u8]) -> bool {
        if let Some(tokens) = &self.tokens {
            self.shown.set((!token.is_empty()).then(|| digest_of(token)));
            self.look_up(tokens);
        }
        self.allows(Need::Token)
    }

    /// The same, from `authorization: Bearer TOKEN`.
    pub(crate) fn show_header(&self, headers: &HeaderMap) -> bool {
        let value = self.tokens.as_ref().and_then(|_| headers.get(http::header::AUTHORIZATION));
        let parts = value.and_then(|value| value.as_bytes().split_at_checked("bearer ".len()));
        let token = parts.filter(|(scheme, _)| scheme.eq_ignore_ascii_case(b"bearer "));
        self.show(token.map_or(&[], |(_, token)| token.trim_ascii()))
    }

    fn look_up(&self, tokens: &Tokens) {
        // Read first, so that a reload in between is seen at the next request.
        self.generation.set(tokens.generation());
        self.rights.replace(self.shown.get().and_then(|digest| tokens.find(&digest)));
    }

    #[inline]
    pub(crate) fn allows(&self, need: Need<'_>) -> bool {
        if matches!(need, Need::Pool(_, pool) if is_reserved_pool(pool)) {
            return false;
        }
        let Some(tokens) = &self.tokens else { return true };
        if tokens.generation() != self.generation.get() {
            self.look_up(tokens);
        }
        self.rights.borrow().as_ref().is_some_and(|rights| rights.meet(need))
    }

    #[inline]
    pub(crate) fn check(&self, need: Need<'_>) -> Result<(), Fault> {
        if self.allows(need) { Ok(()) } else { Err(self.refusal(need)) }
    }

    #[cold]
    fn refusal(&self, need: Need<'_>) -> Fault {
        let message = match need {
            Need::Pool(_, pool) if is_reserved_pool(pool) => {
                format!("the pool {:?} is the server's own", String::from_utf8_lossy(pool))
            }
            _ if self.shown.get().is_none() => {
                return Fault::new(Code::Unauthenticated, "this server asks for a token");
            }
            _ if self.rights.borrow().is_none() => {
                return Fault::new(Code::Unauthenticated, "this server does not know the token");
            }
            Need::Pool(right, b"") => {
                format!("the token has no {} right on the default pool", right.name())
            }
            Need::Pool(right, pool) => format!(
                "the token has no {} right on the pool {:?}",
                right.name(),
                String::from_utf8_lossy(pool)
            ),
            Need::Token | Need::Store => r#"this takes a token with admin = ["*"]"#.to_owned(),
        };
        Fault::new(Code::Forbidden, message)
    }
}
