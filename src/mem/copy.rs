//! Copies, loads and stores that stay defined when another PE races with them.
//!
//! A race may mix old and new bytes, which is harmless for plain data. What must not happen is that the compiler draws
//! conclusions from the absence of races, so every access here is atomic, volatile, or hidden from it.

use std::mem::transmute_copy;
use std::sync::atomic::Ordering::{Acquire, Relaxed};
use std::sync::atomic::{AtomicU8, AtomicU16, AtomicU32, AtomicU64};

use bytemuck::Pod;

/// No more than any second-level cache holds.
const LONG: usize = 256 << 10;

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
            17..LONG => _ = hidden_memmove()(dest.cast(), source.cast(), len),
            LONG.. => copy_long(dest, source, len),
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

/// On AMD's processors, glibc gives up `rep movsb` for copies that outgrow the second-level cache. On Zen 5 the
/// instruction is the faster at every such size, by up to 2.7 times where the lines are in another core, and it is no
/// slower than stores that avoid the cache.
#[inline(never)]
unsafe fn copy_long(dest: *mut u8, source: *const u8, len: usize) {
    #[cfg(target_arch = "x86_64")]
    {
        static IS_ZEN_5_OR_LATER: std::sync::LazyLock<bool> = std::sync::LazyLock::new(|| {
            #[allow(unused_unsafe, reason = "it is safe only in recent compilers")]
            // SAFETY: every x86-64 processor has the instruction and these leaves.
            let [vendor, version] = [0, 1].map(|leaf| unsafe { std::arch::x86_64::__cpuid(leaf) });
            let family = (version.eax >> 8 & 0xf) + (version.eax >> 20 & 0xff);
            vendor.ebx.to_le_bytes() == *b"Auth" && family >= 0x1a
        });
        if *IS_ZEN_5_OR_LATER && dest.addr().abs_diff(source.addr()) >= len {
            // SAFETY: the caller's ranges, which are apart. Later stores are ordered after all of the instruction's.
            return unsafe {
                std::arch::asm!(
                    "rep movsb",
                    inout("rdi") dest => _, inout("rsi") source => _, inout("rcx") len => _,
                    options(nostack, preserves_flags),
                )
            };
        }
    }
    // SAFETY: the caller's.
    unsafe { hidden_memmove()(dest.cast(), source.cast(), len) };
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
    use super::LONG;

    #[test]
    fn every_kind_of_length_and_overlap_is_copied_exactly() {
        let small = (0..40).flat_map(|len| (0..10).map(move |to| (len, to)));
        let long = [LONG - 1, LONG + 3].into_iter().flat_map(|len| [0, 9, len + 4, len + 5].map(|to| (len, to)));
        for (len, to) in small.chain(long) {
            let mut bytes = Vec::from_iter((0..2 * len + 20).map(|index| (index % 251) as u8));
            let mut expected = bytes.clone();
            expected.copy_within(5..5 + len, to);
            let base = bytes.as_mut_ptr();
            // SAFETY: both ranges lie within `bytes`.
            unsafe { super::copy(base.add(to), base.add(5), len) };
            assert!(bytes == expected, "{len} bytes to {to}");
        }
    }
}
