//! The two handles.

use std::fmt::{self, Debug, Formatter};

use crate::calls::Target;

/// A handle on one pool of one or several servers. It is cheap to clone, and its connections close
/// once the last clone is dropped.
///
/// # Cancellation
///
/// Any future may be dropped at any point. The write of a dropped future may still happen.
#[derive(Clone)]
pub struct Client {
    pub(crate) target: Target,
}

/// A [`Client`] whose methods block. Threads that share one have their calls pipelined.
///
/// ```
/// # let server = udepot_server::TemporaryServer::start().unwrap();
/// # let address = server.address();
/// let client = udepot_client::BlockingClient::connect(address)?;
/// client.put("k", "v")?;
/// # Ok::<(), udepot_client::Error>(())
/// ```
#[derive(Clone)]
pub struct BlockingClient {
    pub(crate) target: Target,
}

impl Debug for Client {
    fn fmt(&self, formatter: &mut Formatter<'_>) -> fmt::Result {
        self.target.describe("Client", formatter)
    }
}

impl Debug for BlockingClient {
    fn fmt(&self, formatter: &mut Formatter<'_>) -> fmt::Result {
        self.target.describe("BlockingClient", formatter)
    }
}
