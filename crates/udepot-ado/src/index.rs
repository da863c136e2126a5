//! A pool's ordered index, which is built in the background when its plugins are loaded.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;
use udepot_core::extension::OrderedKeys;
use udepot_core::{Error, Store};

use crate::host::{Host, Task};

const RETRY: Duration = Duration::from_secs(1);

type Built = Result<Arc<OrderedKeys>, Error>;

pub(crate) struct Index {
    built: watch::Receiver<Option<Built>>,
    _builder: Task,
}

impl Index {
    pub(crate) fn start(host: &Host, pool: Store) -> Self {
        let ((done, built), limit_bytes) =
            (watch::channel(None), host.options.index_bytes as usize);
        let builder = host.spawn(async move {
            loop {
                match OrderedKeys::build(&pool, limit_bytes).await {
                    Err(Error::Interrupted { .. } | Error::TooManyScans { .. }) => {}
                    result => return drop(done.send(Some(result.map(Arc::new)))),
                }
                tokio::time::sleep(RETRY).await;
            }
        });
        Self { built, _builder: builder }
    }

    /// Whether the scan met damage, or the keys have outgrown the limit. Another may do better.
    pub(crate) fn has_failed(&self) -> bool {
        let search = |keys: Arc<OrderedKeys>| keys.visit(&[], &[], |_| false);
        self.built.borrow().clone().is_some_and(|built| built.and_then(search).is_err())
    }

    /// Waits until it is built.
    pub(crate) async fn keys(&self) -> Built {
        let mut built = self.built.clone();
        let built = built.wait_for(Option::is_some).await.map_err(|_| Error::Closed)?;
        built.clone().expect("it was waited for")
    }
}
