//! Keeping an answer of the API server for a short while.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Mutex;
use tokio::time::Instant;

use crate::error::Result;

/// Long enough for one reading of a cluster to share an answer.
const LIFETIME: Duration = Duration::from_secs(10);

/// A value that is read again once it is old. A failure is never kept.
#[derive(Default)]
pub(crate) struct Cache<T>(Mutex<Option<(Arc<T>, Instant)>>);

impl<T> Cache<T> {
    /// The value that is kept, or else the result of `read`.
    pub async fn get(&self, read: impl Future<Output = Result<T>>) -> Result<Arc<T>> {
        let mut kept = self.0.lock().await;
        if let Some((value, since)) = &*kept
            && since.elapsed() < LIFETIME
        {
            return Ok(Arc::clone(value));
        }

        let value = Arc::new(read.await?);
        *kept = Some((Arc::clone(&value), Instant::now()));
        Ok(value)
    }
}
