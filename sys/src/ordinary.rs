//! Tells the commonest host memory by its address alone, which saves asking a GPU driver.

use std::mem::MaybeUninit;
use std::ops::Range;
use std::sync::LazyLock;

/// Whether `address` is in a live frame of this thread's stack, or in `malloc`'s main arena.
pub fn is_ordinary_memory(address: usize) -> bool {
    thread_local!(static STACK: Range<usize> = stack().unwrap_or_default());
    static ARENA: LazyLock<usize> = LazyLock::new(|| start_of_break().unwrap_or(usize::MAX));
    // The rest of a first thread's stack is not mapped yet, and a coroutine runs on a stack of its own.
    let frame = &raw const address as usize;
    STACK.with(|stack| stack.contains(&frame) && (frame..stack.end).contains(&address))
        // SAFETY: with 0 it only reads the break.
        || (*ARENA..unsafe { libc::sbrk(0) } as usize).contains(&address)
}

fn stack() -> Option<Range<usize>> {
    let (mut attributes, mut start, mut len) = (MaybeUninit::uninit(), std::ptr::null_mut(), 0);
    // SAFETY: the first call fills the attributes in, and the last frees them.
    unsafe {
        (libc::pthread_getattr_np(libc::pthread_self(), attributes.as_mut_ptr()) == 0).then(|| {
            libc::pthread_attr_getstack(attributes.as_ptr(), &mut start, &mut len);
            libc::pthread_attr_destroy(attributes.as_mut_ptr());
            start as usize..start as usize + len
        })
    }
}

/// `start_brk`, the 47th field of proc_pid_stat(5). The second is the name, which may hold spaces.
fn start_of_break() -> Option<usize> {
    let stat = std::fs::read("/proc/self/stat").ok()?;
    String::from_utf8_lossy(&stat).rsplit_once(") ")?.1.split(' ').nth(44)?.parse().ok().filter(|&start| start != 0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_stack_and_the_break_are_ordinary_and_a_mapping_may_not_be() {
        let (local, mapping) = (0u8, memmap2::MmapMut::map_anon(1).unwrap());
        // The first thread has allocated, so the main arena is not empty.
        let addresses = [&raw const local as usize, start_of_break().unwrap(), mapping.as_ptr() as usize, 0];
        assert_eq!(addresses.map(is_ordinary_memory), [true, true, false, false]);
    }
}
