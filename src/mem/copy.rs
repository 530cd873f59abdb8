//! Copies, loads and stores that stay defined when another PE races with them.
//!
//! A race may mix old and new bytes, which is harmless for plain data. What must not happen is that the compiler draws
//! conclusions from the absence of races, so every access here is atomic, volatile, or hidden from it.

use std::mem::transmute_copy;
use std::sync::atomic::Ordering::{Acquire, Relaxed};
use std::sync::atomic::{AtomicU8, AtomicU16, AtomicU32, AtomicU64};

use bytemuck::Pod;

/// Copies `len` bytes. The ranges may overlap.
///
/// # Safety
/// `source` is readable and `dest` writable for `len` bytes.
#[inline(always)]
pub unsafe fn copy(dest: *mut u8, source: *const u8, len: usize) {
    // SAFETY: each arm stays within `len` bytes.
    unsafe {
        match len {
            8 => copy_one::<u64>(dest, source),
            9..=16 => copy_ends::<u64>(dest, source, len),
            17.. => _ = hidden_memmove()(dest.cast(), source.cast(), len),
            4 => copy_one::<u32>(dest, source),
            5..=7 => copy_ends::<u32>(dest, source, len),
            2..=3 => copy_ends::<u16>(dest, source, len),
            1 => copy_one::<u8>(dest, source),
            0 => {}
        }
    }
}

#[derive(Clone, Copy)]
#[repr(C, packed)]
struct Unaligned<T>(T);

#[inline(always)]
unsafe fn copy_one<T: Copy>(dest: *mut u8, source: *const u8) {
    // SAFETY: the caller's ranges hold one `T`.
    unsafe { dest.cast::<Unaligned<T>>().write_volatile(source.cast::<Unaligned<T>>().read_volatile()) }
}

/// Copies between one and two `T`s' worth of bytes as a first and a last `T`.
#[inline(always)]
unsafe fn copy_ends<T: Copy>(dest: *mut u8, source: *const u8, len: usize) {
    let last = len - size_of::<T>();
    // SAFETY: both `T`s lie within the caller's `len` bytes.
    unsafe {
        let values = [0, last].map(|at| source.add(at).cast::<Unaligned<T>>().read_volatile());
        dest.cast::<Unaligned<T>>().write_volatile(values[0]);
        dest.add(last).cast::<Unaligned<T>>().write_volatile(values[1]);
    }
}

type Memmove = unsafe extern "C" fn(*mut libc::c_void, *const libc::c_void, usize) -> *mut libc::c_void;

/// The C library's `memmove`, which is tuned for each processor, as a function that the compiler cannot recognize.
#[inline(always)]
fn hidden_memmove() -> Memmove {
    let mut address = libc::memmove as *const () as usize;
    // SAFETY: no instruction, so the register still holds that function's address.
    unsafe {
        std::arch::asm!("/* {} */", inout(reg) address, options(pure, nomem, nostack, preserves_flags));
        std::mem::transmute::<usize, Memmove>(address)
    }
}

/// Reads a value, in one atomic access if it is a naturally aligned word.
///
/// # Safety
/// `source` is readable and aligned.
#[inline(always)]
pub unsafe fn load<T: Pod>(source: *const T) -> T {
    let word = source.cast_mut();
    // Acquire: a flag read here may have been set after a fence or by a signal; what came before it is then visible.
    // SAFETY: each arm reads exactly a `T`, at its alignment, and any bits are a valid `Pod`.
    unsafe {
        match (size_of::<T>(), align_of::<T>()) {
            (1, 1) => transmute_copy(&AtomicU8::from_ptr(word.cast()).load(Acquire)),
            (2, 2) => transmute_copy(&AtomicU16::from_ptr(word.cast()).load(Acquire)),
            (4, 4) => transmute_copy(&AtomicU32::from_ptr(word.cast()).load(Acquire)),
            (8, 8) => transmute_copy(&AtomicU64::from_ptr(word.cast()).load(Acquire)),
            (len, _) => {
                let mut value = T::zeroed();
                copy((&raw mut value).cast(), source.cast(), len);
                std::sync::atomic::fence(Acquire);
                value
            }
        }
    }
}

/// Writes a value, in one atomic access if it is a naturally aligned word.
///
/// # Safety
/// `dest` is writable and aligned.
#[inline(always)]
pub unsafe fn store<T: Pod>(dest: *mut T, value: T) {
    // Relaxed: puts are ordered by fence and quiet alone.
    // SAFETY: each arm writes exactly a `T`, at its alignment, and a `Pod` has no padding.
    unsafe {
        match (size_of::<T>(), align_of::<T>()) {
            (1, 1) => AtomicU8::from_ptr(dest.cast()).store(transmute_copy(&value), Relaxed),
            (2, 2) => AtomicU16::from_ptr(dest.cast()).store(transmute_copy(&value), Relaxed),
            (4, 4) => AtomicU32::from_ptr(dest.cast()).store(transmute_copy(&value), Relaxed),
            (8, 8) => AtomicU64::from_ptr(dest.cast()).store(transmute_copy(&value), Relaxed),
            (len, _) => copy(dest.cast(), (&raw const value).cast(), len),
        }
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn every_small_length_and_overlap_is_copied_exactly() {
        for (len, from, to) in (0..40).flat_map(|len| (0..10).map(move |to| (len, 5, to))) {
            let mut bytes: Vec<u8> = (0..64).collect();
            let mut expected = bytes.clone();
            expected.copy_within(from..from + len, to);
            let base = bytes.as_mut_ptr();
            // SAFETY: both ranges lie within `bytes`.
            unsafe { super::copy(base.add(to), base.add(from), len) };
            assert_eq!(bytes, expected, "{len} bytes to {to}");
        }
    }
}
