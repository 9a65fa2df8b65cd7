//! Where the broker's long-lived tasks run.

use std::io;

use tokio::runtime::{Builder, Runtime};
use tokio::sync::oneshot;
use tokio::task::JoinSet;

/// A runtime for one thread.
pub fn runtime() -> io::Result<Runtime> {
    Builder::new_current_thread().enable_all().build()
}

/// Whether each task gets a thread.
#[derive(Clone, Copy)]
pub enum Placement {
    /// All share the caller's.
    Together,
    /// Each has its own.
    Apart,
}

impl Placement {
    /// Starts `task` as one of `set`.
    pub fn start<T: Send + 'static>(
        self,
        set: &mut JoinSet<T>,
        name: &str,
        task: impl Future<Output = T> + Send + 'static,
    ) -> io::Result<()> {
        if let Self::Together = self {
            set.spawn(task);
            return Ok(());
        }
        let (sender, outcome) = oneshot::channel();
        let builder = std::thread::Builder::new().name(name.to_owned());
        let runtime = runtime()?;
        builder.spawn(move || {
            let finished = runtime.block_on(runtime.spawn(task));
            // Nobody waits if the broker has failed already.
            let _ = sender.send(finished);
        })?;
        set.spawn(async { outcome.await.ok().and_then(Result::ok).expect("no task panics") });
        Ok(())
    }
}
