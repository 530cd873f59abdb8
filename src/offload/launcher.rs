//! The thread that calls the driver in the program's context on the offload thread's behalf. Any such call can block
//! for as long as the program does, and the program may be waiting for the offload thread.

use std::sync::mpsc::{Sender, channel};
use std::sync::{Arc, OnceLock};
use std::thread::JoinHandle;

use oxshmem_sys::gpu::{self, Context, Function, OwnedStream, Shape};

use crate::error::{Error, Result};

const THREADS: u32 = 256;

/// `oxshmem::Service` in serve.cu.
#[derive(Clone, Copy)]
#[repr(C)]
pub(super) struct Service {
    pub desk: usize,
    pub heap: usize,
    pub arena: usize,
    pub scratch: usize,
    pub launch: u64,
}

enum Errand {
    Launch(Service),
    /// Ask the driver whether the context has failed.
    Ask,
}

/// Dropping it waits for the kernel.
pub(super) struct Launcher {
    thread: Option<(Sender<Errand>, JoinHandle<()>)>,
    /// What has ended the thread.
    failure: Arc<OnceLock<gpu::Error>>,
    stream: OwnedStream,
}

impl Launcher {
    pub fn start(context: Context, kernel: Function) -> Result<Self> {
        let (stream, failure, (sender, errands)) =
            (OwnedStream::urgent(context)?, Arc::new(OnceLock::new()), channel());
        let (on, failed) = (*stream, failure.clone());
        let run = move |errand| match errand {
            // SAFETY: that is the kernel's one parameter, and `launch`'s caller vouches for it.
            Errand::Launch(mut service) => unsafe {
                kernel.launch(on, Shape::linear(1, THREADS), [(&raw mut service).cast()].as_mut_ptr())
            },
            Errand::Ask => on.is_idle().map(drop),
        };
        let thread = oxshmem_sys::service::spawn("launch", move || {
            if let Err(error) = context.serve_from_this_thread().and_then(|()| errands.iter().try_for_each(run)) {
                _ = failed.set(error);
            }
        });
        let thread = thread.map_err(Error::system("start the offload thread's launcher"))?;
        Ok(Self { thread: Some((sender, thread)), failure, stream })
    }

    /// If the launch fails, the kernel is merely late. The cause is a program's kernel, whose own wait reports it.
    ///
    /// # Safety
    /// The memory that `service` names outlives this launcher.
    pub unsafe fn launch(&self, service: Service) {
        self.send(Errand::Launch(service));
    }

    /// Fails if an earlier check has found that a kernel which is running will never finish.
    pub fn check(&self) -> gpu::Result<()> {
        self.send(Errand::Ask);
        self.failure.get().cloned().map_or(Ok(()), Err)
    }

    fn send(&self, errand: Errand) {
        _ = self.thread.as_ref().map(|(errands, _)| errands.send(errand));
    }
}

impl Drop for Launcher {
    fn drop(&mut self) {
        if let Some((errands, thread)) = self.thread.take() {
            drop(errands);
            _ = thread.join();
        }
        if self.stream.context().is_alive() {
            // A failure is that of a program's kernel, as above.
            _ = self.stream.synchronize();
        }
    }
}
