//! Loads compiled kernels, and launches them.

use std::ffi::{CStr, c_int, c_void};
use std::ptr::null_mut;

use super::library::output;
use super::table::Handle;
use super::{Context, Result, Stream};

/// Compiled code on a GPU.
pub struct Module {
    context: Context,
    raw: usize,
}

impl Module {
    /// Loads code. The driver may first wait for the kernels that are running.
    ///
    /// # Safety
    /// `image` must be a whole cubin or code object, since the driver is not told its length.
    pub unsafe fn load(context: Context, image: &[u8]) -> Result<Self> {
        // SAFETY: the caller vouches for the image.
        let raw = context.with(|api| output(|raw| unsafe { api.module_load(raw, image.as_ptr().cast()) }))?;
        Ok(Self { context, raw: raw as usize })
    }

    /// The kernel that was declared `extern "C"` with this name. It is valid until the module is dropped.
    pub fn function(&self, name: &CStr) -> Result<Function> {
        let (module, name) = (self.raw as Handle, name.as_ptr());
        // SAFETY: valid pointers.
        self.context.with(|api| output(|raw| unsafe { api.module_function(raw, module, name) })).map(Function::from_raw)
    }
}

impl Drop for Module {
    fn drop(&mut self) {
        // SAFETY: the module is ours; using its functions is unsafe, and requires it to be alive.
        self.context.release(|api| unsafe { api.module_unload(self.raw as Handle) });
    }
}

/// The size of a launch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Shape {
    /// Blocks, in three dimensions.
    pub grid: [u32; 3],
    /// Threads per block, in three dimensions.
    pub block: [u32; 3],
    /// Bytes of dynamic shared memory per block.
    pub shared: u32,
}

impl Shape {
    /// A line of `blocks` blocks of `threads` threads.
    pub fn linear(blocks: u32, threads: u32) -> Self {
        Self { grid: [blocks, 1, 1], block: [threads, 1, 1], shared: 0 }
    }

    /// How many blocks there are in all.
    pub fn blocks(&self) -> usize {
        volume(self.grid)
    }
}

fn volume(sides: [u32; 3]) -> usize {
    sides.iter().fold(1, |volume, &side| volume.saturating_mul(side as usize))
}

/// A kernel: a `CUfunction` or `hipFunction_t`.
#[derive(Clone, Copy)]
pub struct Function(usize);

impl Function {
    /// Wraps the driver's handle.
    pub fn from_raw(raw: *mut c_void) -> Self {
        Self(raw as usize)
    }

    /// How many blocks of this shape one multiprocessor holds at once.
    ///
    /// # Safety
    /// The kernel must be loaded in `context`.
    pub unsafe fn blocks_per_multiprocessor(self, context: Context, shape: Shape) -> Result<usize> {
        let threads = c_int::try_from(volume(shape.block)).unwrap_or(c_int::MAX);
        let shared = shape.shared as usize;
        // SAFETY: the caller vouches for the handle.
        let blocks = context.with(|api| output(|n| unsafe { api.occupancy(n, self.0 as Handle, threads, shared) }))?;
        Ok(blocks as usize)
    }

    /// Queues the kernel.
    ///
    /// # Safety
    /// The kernel must be loaded in the stream's context, `arguments` must hold a pointer to a value for each of its
    /// parameters, and what it does with them must be sound.
    #[inline]
    pub unsafe fn launch(self, stream: Stream, shape: Shape, arguments: *mut *mut c_void) -> Result<()> {
        let Shape { grid: [gx, gy, gz], block: [bx, by, bz], shared } = shape;
        // SAFETY: the caller vouches for all of it.
        stream.context.with(|api| unsafe {
            api.launch(self.0 as Handle, gx, gy, gz, bx, by, bz, shared, stream.as_raw(), arguments, null_mut())
        })
    }

    /// Queues the kernel so that all its blocks run at once, as a barrier across its grid needs.
    ///
    /// # Safety
    /// As for [`launch`](Self::launch).
    pub unsafe fn launch_together(self, stream: Stream, shape: Shape, arguments: *mut *mut c_void) -> Result<()> {
        let Shape { grid: [gx, gy, gz], block: [bx, by, bz], shared } = shape;
        // SAFETY: the caller vouches for all of it.
        stream.context.with(|api| unsafe {
            api.launch_together(self.0 as Handle, gx, gy, gz, bx, by, bz, shared, stream.as_raw(), arguments)
        })
    }
}
