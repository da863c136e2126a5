//! The loop that runs a transaction, which the store and the client share.

/// Evaluates `$body` until `$transaction` commits, and restarts it after each conflict. An error of the
/// body counts only if what the body had read still holds. `$wait` is `.await`, or nothing for a
/// transaction that blocks. The caller has `Error` in scope.
#[doc(hidden)]
#[macro_export]
macro_rules! retry_transaction {
    ($transaction:ident => $body:expr, $($wait:tt)*) => {
        loop {
            let result = $body;
            let end = match result.is_ok() {
                true => $transaction.commit()$($wait)*,
                false => $transaction.rollback()$($wait)*,
            };
            match end {
                Ok(()) => break result,
                Err(Error::Conflict) => $transaction.restart()$($wait)*?,
                Err(error) => break result.and(Err(error.into())),
            }
        }
    };
}
