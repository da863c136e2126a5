//! Closing a connection without losing its last replies.

use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};

/// How long input is discarded after the last reply.
const LINGER: Duration = Duration::from_secs(2);

/// Ends the output, and discards input until the client closes too. Closing with input unread resets
/// the connection, which would throw away replies that have not left yet.
pub(crate) async fn close_gently(
    stream: &mut (impl AsyncRead + AsyncWrite + Unpin),
    has_input_ended: bool,
) {
    let linger = async {
        if stream.shutdown().await.is_ok() && !has_input_ended {
            _ = tokio::io::copy(stream, &mut tokio::io::sink()).await;
        }
    };
    _ = tokio::time::timeout(LINGER, linger).await;
}
