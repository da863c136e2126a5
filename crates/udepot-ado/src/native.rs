//! Running a plugin that is part of the program.

use std::future::poll_fn;
use std::panic::AssertUnwindSafe;
use std::task::{self, Poll, Waker};

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use udepot_core::extension::Transact;
use udepot_plugin::host::Mailbox;

use crate::error::{Halt, as_text};
use crate::session::{Input, Session};
use crate::{Context, Plugin, Refusal};

/// A [`Plugin`] of any type.
pub(crate) trait Native: Send + Sync {
    fn start<'a>(
        &'a self,
        context: Context,
        input: Input<'a>,
    ) -> BoxFuture<'a, Result<(), Refusal>>;
}

impl<P: Plugin> Native for P {
    fn start<'a>(
        &'a self,
        mut context: Context,
        input: Input<'a>,
    ) -> BoxFuture<'a, Result<(), Refusal>> {
        Box::pin(async move {
            if input.is_work {
                self.work(&mut context, input.key, input.request).await
            } else {
                self.invoke(&mut context, input.key, input.request).await
            }
        })
    }
}

pub(crate) async fn run<H: Transact>(
    plugin: &dyn Native,
    input: Input<'_>,
    session: &mut Session<'_, H>,
) -> Result<(), Halt> {
    let mailbox = Mailbox::default();
    let mut running = AssertUnwindSafe(plugin.start(mailbox.context(), input)).catch_unwind();
    // Gives the plugin's end, or its next call.
    let mut step = |context: &mut task::Context<'_>| match running.poll_unpin(context) {
        Poll::Ready(end) => Poll::Ready(Ok(end)),
        Poll::Pending => mailbox.call().map_or(Poll::Pending, |call| Poll::Ready(Err(call))),
    };
    loop {
        let at_once = step(&mut task::Context::from_waker(Waker::noop()));
        let next = match at_once {
            Poll::Ready(next) => next,
            Poll::Pending => session.wait(poll_fn(&mut step)).await?,
        };
        match next {
            Err(call) => mailbox.reply(session.serve(call).await?),
            Ok(Ok(end)) => {
                return end.map_err(|refusal| Halt::Refused(as_text(refusal.message().as_bytes())));
            }
            Ok(Err(panic)) => {
                let text = panic.downcast_ref::<String>().map(String::as_str);
                let text = text.or(panic.downcast_ref::<&str>().copied()).unwrap_or("a panic");
                return Err(Halt::trap(text.as_bytes()));
            }
        }
    }
}
