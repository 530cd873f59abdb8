//! The driver context that the library works in, and making it current for the length of a call.

use std::sync::Mutex;

use super::driver::Native;
use super::library::output;
use super::table::{Handle, Shared};
use super::{Device, Driver, Result};

/// A CUDA context, or a HIP device. Any thread may use it, whatever is current there.
#[derive(Clone, Copy)]
pub struct Context {
    device: Device,
    /// What [`current`] returns inside it.
    token: usize,
    /// CUDA's serial number for it, which tells it from a successor at the same address.
    id: u64,
    /// Whether a NIC may be given its chunks.
    pub(super) for_nic: bool,
}

impl PartialEq for Context {
    fn eq(&self, other: &Self) -> bool {
        (self.token, self.id) == (other.token, other.id)
    }
}

/// The calling thread's context handle on CUDA, or device index on HIP. 0 until the thread has chosen.
#[inline]
fn current(driver: &Driver) -> Result<usize> {
    // SAFETY: valid out-parameters.
    unsafe {
        match &driver.native {
            Native::Cuda(cuda) => output(|context| cuda.get_context(context)).map(|context| context as usize),
            Native::Hip(hip) => output(|device| hip.get_device(device)).map(|device| device as usize),
        }
    }
}

fn set_current(driver: &Driver, token: usize) -> Result<()> {
    // SAFETY: tokens come from the driver.
    unsafe {
        match &driver.native {
            Native::Cuda(cuda) => cuda.set_context(token as Handle),
            Native::Hip(hip) => hip.set_device(token as i32),
        }
    }
}

impl Context {
    /// The context that the application has made current on this thread, if any. HIP cannot tell a choice of device 0
    /// from no choice, so that counts as none.
    pub fn of_application(driver: &'static Driver) -> Result<Option<Self>> {
        let token = current(driver)?;
        if token == 0 {
            return Ok(None);
        }
        let raw = match &driver.native {
            // SAFETY: a valid out-parameter.
            Native::Cuda(cuda) => output(|device| unsafe { cuda.context_device(device) })?,
            Native::Hip(_) => token as i32,
        };
        Self::new(Device { driver, raw }, token).map(Some)
    }

    /// The device's primary context, which the CUDA runtime uses too. It is never released, because the application's
    /// streams and memory live in it, and may outlive the library.
    pub fn primary(device: Device) -> Result<Self> {
        let token = match &device.driver.native {
            // SAFETY: a valid out-parameter.
            Native::Cuda(cuda) => output(|context| unsafe { cuda.primary_context(context, device.raw) })? as usize,
            Native::Hip(_) => device.index(),
        };
        Self::new(device, token)
    }

    /// A second context on the same GPU, for copies of chunks that must not wait for the application. CUDA holds a
    /// context's lock throughout `cudaMemcpy` and `cudaFree`, and its streams share a few hardware queues.
    ///
    /// It is kept for the next caller. HIP has no such thing, and a GPU in exclusive mode refuses: then it is `self`.
    pub fn for_copies(self) -> Result<Self> {
        static KEPT: Mutex<Option<Context>> = Mutex::new(None);
        let Native::Cuda(cuda) = &self.device.driver.native else { return Ok(self) };
        let mut kept = KEPT.lock().unwrap();
        if let Some(context) = kept.filter(|kept| kept.device.raw == self.device.raw && kept.is_alive()) {
            return Ok(context);
        }
        // SAFETY: a valid out-parameter. The new context is current, and it runs no kernel that needs a stack.
        let create = || unsafe {
            let Ok(token) = output(|new| cuda.create_context(new, 0, self.device.raw)) else { return Ok(self) };
            // That halves its memory.
            cuda.set_limit(super::table::CUDA_STACK_SIZE, 0)?;
            Self::new(self.device, token as usize)
        };
        // Creating a context pushes it on the thread's stack of them.
        std::thread::scope(|threads| threads.spawn(create).join().expect("it does not panic"))
            .inspect(|&new| *kept = Some(new))
    }

    fn new(device: Device, token: usize) -> Result<Self> {
        let id = match &device.driver.native {
            // SAFETY: the token is a handle that the driver gave out, and the out-parameter is valid.
            Native::Cuda(cuda) => output(|id| unsafe { cuda.context_id(token as Handle, id) })?,
            Native::Hip(_) => 0,
        };
        Ok(Self { device, token, id, for_nic: false })
    }

    /// Its GPU.
    pub fn device(self) -> Device {
        self.device
    }

    /// Makes it the calling thread's context, and leaves it so.
    pub fn make_current(self) -> Result<()> {
        set_current(self.device.driver, self.token)
    }

    /// Makes it the context of a helper thread, whose queries and waits must not spoil other threads' captures.
    pub fn serve_from_this_thread(self) -> Result<()> {
        let mut mode = super::table::CAPTURE_RELAXED;
        // SAFETY: a valid pointer.
        self.make_current().and_then(|()| self.with(|api| unsafe { api.capture_mode(&mut mode) }))
    }

    /// False once the application has reset the device, or the driver has been [abandoned](Driver::abandon).
    pub fn is_alive(self) -> bool {
        !self.device.driver.is_abandoned() && Self::new(self.device, self.token).is_ok_and(|now| now.id == self.id)
    }

    /// Waits for all of its streams.
    pub fn synchronize(self) -> Result<()> {
        // SAFETY: no arguments.
        self.with(|api| unsafe { api.synchronize() })
    }

    /// How many bytes of the GPU's memory are free.
    pub fn free_memory(self) -> Result<usize> {
        // SAFETY: valid out-parameters.
        self.with(|api| output(|free| unsafe { api.memory_info(free, &mut 0) }))
    }

    /// Runs `calls` in this context, then gives the thread back the one that it had.
    #[inline]
    pub(super) fn with<T>(self, calls: impl FnOnce(&Shared) -> Result<T>) -> Result<T> {
        let driver = self.device.driver;
        let previous = current(driver)?;
        if previous == self.token {
            return calls(&driver.api);
        }
        self.make_current()?;
        let result = calls(&driver.api);
        set_current(driver, previous).and(result)
    }

    /// Frees an object from a destructor. A dead context took its objects with it, and their handles dangle. A failure
    /// is that of earlier work, which whoever waited for that work has been told.
    pub(super) fn release(self, call: impl FnOnce(&Shared) -> Result<()>) {
        if self.is_alive() {
            _ = self.with(call);
        }
    }
}
