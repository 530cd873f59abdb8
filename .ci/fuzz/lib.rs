//! What the targets share. Their bodies are in the `fuzz` modules of the crates that they test.

use std::alloc::{GlobalAlloc, Layout, System};

/// Makes a fuzz target of a function that takes bytes.
#[macro_export]
macro_rules! target {
    ($body:path) => {
        #[global_allocator]
        static ALLOCATOR: $crate::Frugal = $crate::Frugal;
        libfuzzer_sys::fuzz_target!(|bytes: &[u8]| $body(bytes));
    };
}

/// Inputs are a few KiB, so a parser that asks for more than this has believed a length that it was merely told.
const LARGEST: usize = 4 << 20;

/// Fails a large allocation, which the fuzzer reports as a crash.
pub struct Frugal;

// SAFETY: it passes requests on to the system's allocator, or fails them.
unsafe impl GlobalAlloc for Frugal {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's.
        if layout.size() > LARGEST { std::ptr::null_mut() } else { unsafe { System.alloc(layout) } }
    }

    unsafe fn dealloc(&self, address: *mut u8, layout: Layout) {
        // SAFETY: the caller's.
        unsafe { System.dealloc(address, layout) }
    }
}
