//! A program's own kernels: compiling them, and launching them.

use std::ffi::{CString, c_void};
use std::marker::PhantomData;

use oxshmem_sys::gpu::{self as driver, Function, Shape};

use super::{Gpu, Stream};
use crate::error::{Error, Result};

/// Compiled code on the GPU.
pub struct Module<'a>(driver::Module, PhantomData<Gpu<'a>>);

/// One kernel of a [`Module`].
#[derive(Clone, Copy)]
pub struct Kernel<'a>(Function, PhantomData<&'a Module<'a>>);

/// A value that a kernel can take: a number, a pointer, a device context or team, or any other plain `repr(C)` type.
pub trait Argument {}

impl<T: Copy + 'static> Argument for T {}

impl<'a> Gpu<'a> {
    /// Compiles CUDA or HIP C++17, which may `#include <shmem_device.h>`, or finds it in the cache on disk. `name` is for
    /// messages. Loading the code may wait for the kernels that are running.
    ///
    /// # Errors
    /// With the compiler's messages, or if there is no run-time compiler.
    pub fn compile(self, name: &str, source: &str) -> Result<Module<'a>> {
        Ok(Module(self.raw.compile(name, source)?, PhantomData))
    }

    /// The most blocks like those of `shape` that [`Stream::launch_collective`] accepts for `kernel`.
    pub fn resident_blocks(self, kernel: Kernel, shape: Shape) -> Result<usize> {
        // SAFETY: the kernel borrows its module.
        unsafe { self.raw.resident_blocks(kernel.0, shape) }
    }
}

impl Module<'_> {
    /// The kernel that was declared `extern "C"` with this name.
    pub fn kernel(&self, name: &str) -> Result<Kernel<'_>> {
        let function = CString::new(name).ok().map(|name| self.0.function(&name));
        match function {
            Some(Ok(function)) => Ok(Kernel(function, PhantomData)),
            _ => Err(Error::Invalid(format!("cannot find the kernel {name:?}. Declare it extern \"C\" __global__"))),
        }
    }
}

fn addresses(arguments: &[&dyn Argument]) -> Vec<*mut c_void> {
    arguments.iter().map(|&argument| std::ptr::from_ref(argument).cast_mut().cast()).collect()
}

impl Stream<'_> {
    /// Queues `kernel`.
    ///
    /// # Safety
    /// `arguments` match its parameters; and its module and the memory that it touches last until it, and every replay
    /// of it, is complete.
    pub unsafe fn launch(&self, kernel: Kernel, shape: Shape, arguments: &[&dyn Argument]) -> Result<()> {
        // SAFETY: the caller's.
        Ok(unsafe { kernel.0.launch(self.raw, shape, addresses(arguments).as_mut_ptr()) }?)
    }

    /// The same for a kernel whose blocks wait for each other or for other PEs' kernels.
    ///
    /// # Errors
    /// [`TooManyBlocks`](Error::TooManyBlocks), where a plain launch could hang.
    ///
    /// # Safety
    /// As for [`launch`](Self::launch).
    pub unsafe fn launch_collective(&self, kernel: Kernel, shape: Shape, arguments: &[&dyn Argument]) -> Result<()> {
        // SAFETY: the caller's.
        unsafe { self.gpu.raw.launch_collective(self.raw, kernel.0, shape, addresses(arguments).as_mut_ptr()) }
    }
}
