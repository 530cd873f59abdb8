//! Whether a GPU has any work left. No driver says so, but waiting for all of it shows that, so a thread waits.

use std::sync::{Mutex, mpsc};
use std::thread::JoinHandle;
use std::time::Duration;

use oxshmem_sys::gpu::Context;

/// Far longer than waiting for an idle GPU takes.
const MOMENT: Duration = Duration::from_millis(100);

/// The thread that was last asked. One that is still waiting is answer enough.
#[derive(Default)]
pub(super) struct Idleness(Mutex<Option<JoinHandle<()>>>);

impl Idleness {
    /// Whether the work that has been queued in `context` ends within a moment.
    pub fn ask(&self, context: Context) -> bool {
        let mut thread = self.0.lock().unwrap();
        if thread.as_ref().is_some_and(|thread| !thread.is_finished()) {
            return false;
        }
        let (tell, told) = mpsc::channel();
        let wait = move || {
            // The caller must stay blocked until the wait has begun, or its next capture could be spoiled.
            _ = tell.send(false);
            _ = tell.send(!context.is_alive() || context.synchronize().is_ok());
        };
        *thread = oxshmem_sys::service::spawn("idle", wait).ok();
        told.recv().is_ok() && told.recv_timeout(MOMENT) == Ok(true)
    }
}
