//! Where the executable lies in memory.

use std::ffi::{CStr, c_int, c_void};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::ops::Range;

use libc::{Elf64_Phdr, PF_W, PT_GNU_RELRO, PT_LOAD, PT_NOTE};

use crate::mapping::page_size;

/// The executable of this process, without its shared libraries.
#[derive(Clone, Copy)]
pub struct Program {
    bias: usize,
    headers: &'static [Elf64_Phdr],
}

impl Program {
    /// Asks the loader.
    pub fn this() -> Self {
        unsafe extern "C" fn first(info: *mut libc::dl_phdr_info, _: usize, found: *mut c_void) -> c_int {
            // SAFETY: the loader passes a valid description, and `found` is the `Program` below. The first object is
            // the executable, whose headers stay mapped for ever.
            unsafe {
                let headers = std::slice::from_raw_parts((*info).dlpi_phdr, (*info).dlpi_phnum.into());
                *found.cast() = Program { bias: (*info).dlpi_addr as usize, headers };
            }
            1
        }
        let mut program = Self { bias: 0, headers: &[] };
        // SAFETY: `first` writes only to `program`.
        unsafe { libc::dl_iterate_phdr(Some(first), (&raw mut program).cast()) };
        program
    }

    /// Whether `address..address + len` lies in one of the executable's segments.
    pub fn contains(&self, address: usize, len: usize) -> bool {
        self.of_type(PT_LOAD)
            .map(|header| self.range(header))
            .any(|at| at.contains(&address) && len <= at.end - address)
    }

    /// The address that the executable's symbol table gives to what lies at `address` in this process.
    pub fn link_address(&self, address: usize) -> usize {
        address.wrapping_sub(self.bias)
    }

    /// Whether `symbol` is defined by the executable or a library that all of the process can see.
    pub fn has_global_symbol(&self, symbol: &CStr) -> bool {
        // SAFETY: a null name loads nothing: it opens the global scope.
        unsafe {
            let global = libc::dlopen(std::ptr::null(), libc::RTLD_LAZY);
            !global.is_null() && !libc::dlsym(global, symbol.as_ptr()).is_null()
        }
    }

    /// Equal in processes that run the same executable, on any machine: a hash of its layout and its notes, which hold
    /// the build id. Offsets of statics count from the first writable page, which may move with the size of a page.
    pub fn identity(&self) -> u64 {
        let mut hasher = DefaultHasher::new();
        self.of_type(PT_LOAD).for_each(|header| (header.p_vaddr, header.p_memsz).hash(&mut hasher));
        self.data_pages().first().map(|pages| self.link_address(pages.range.start)).hash(&mut hasher);
        for notes in
            self.of_type(PT_NOTE).map(|header| self.range(header)).filter(|at| self.contains(at.start, at.len()))
        {
            // SAFETY: the notes lie in a loaded segment, and nothing writes to them.
            hasher.write(unsafe { std::slice::from_raw_parts(notes.start as *const u8, notes.len()) });
        }
        hasher.finish()
    }

    /// The loaded pages from the first writable one to the last, in address order. What the loader made read-only after
    /// relocating it does not count as writable.
    pub(crate) fn data_pages(&self) -> Vec<Pages> {
        let page = page_size();
        let protected = self.of_type(PT_GNU_RELRO).next().map_or(0..0, |header| self.range(header));
        let protected = protected.start / page * page..protected.end / page * page;
        let mut all: Vec<Pages> = self
            .of_type(PT_LOAD)
            .map(|header| {
                let bytes = self.range(header);
                let start = bytes.start / page * page;
                let start = if protected.contains(&start) { protected.end } else { start };
                Pages {
                    range: start..bytes.end.next_multiple_of(page),
                    zeroed_from: (bytes.start + header.p_filesz as usize).next_multiple_of(page).max(start),
                    writable: header.p_flags & PF_W != 0,
                }
            })
            .filter(|pages| !pages.range.is_empty())
            .skip_while(|pages| !pages.writable)
            .collect();
        all.truncate(all.iter().rposition(|pages| pages.writable).map_or(0, |last| last + 1));
        all
    }

    fn of_type(&self, kind: u32) -> impl Iterator<Item = &'static Elf64_Phdr> {
        self.headers.iter().filter(move |header| header.p_type == kind)
    }

    fn range(&self, header: &Elf64_Phdr) -> Range<usize> {
        let start = self.bias.wrapping_add(header.p_vaddr as usize);
        start..start + header.p_memsz as usize
    }
}

/// The pages of one loaded segment.
pub(crate) struct Pages {
    pub range: Range<usize>,
    /// Where the pages that the file filled end, and those of `.bss` begin.
    pub zeroed_from: usize,
    pub writable: bool,
}
