//! Making many requests at once.

use futures::{StreamExt, stream};

/// How many requests are in flight at once.
const PARALLEL_REQUESTS: usize = 16;

/// Runs the futures side by side, and gives their results in order.
pub async fn together<T>(futures: impl IntoIterator<Item = impl Future<Output = T>>) -> Vec<T> {
    stream::iter(futures)
        .buffered(PARALLEL_REQUESTS)
        .collect()
        .await
}
