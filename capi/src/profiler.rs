//! Finds out whether a profiler has overridden a routine that the header inlines. It would miss the inlined calls, so
//! contexts then get an empty view.

use std::ffi::{CStr, c_char, c_void};
use std::sync::LazyLock;
use std::{iter, mem, ptr};

/// One routine.
#[repr(C)]
struct Addresses {
    /// What the linker or the loader made of its `shmem_` name.
    bound: *const c_void,
    own: *const c_void,
}

unsafe extern "C" {
    /// The first of a generated list that ends with nulls.
    static oxshmem_inlined: [Addresses; 0];
}

pub fn is_present() -> bool {
    static PRESENT: LazyLock<bool> = LazyLock::new(|| {
        // SAFETY: nothing is read past the nulls.
        let routines = (0..).map(|index| unsafe { &*(&raw const oxshmem_inlined).cast::<Addresses>().add(index) });
        routines.take_while(|routine| !routine.own.is_null()).any(Addresses::is_overridden)
    });
    *PRESENT
}

/// The public start of glibc's `struct link_map`.
#[repr(C)]
struct LinkMap {
    base: usize,
    name: *const c_char,
    dynamic: *const c_void,
    next: *const LinkMap,
}

impl Addresses {
    fn is_overridden(&self) -> bool {
        self.bound != self.own && self.behind_stub().is_none_or(|definition| definition != self.own)
    }

    /// An executable that is not position-independent makes a stub of its own the address of every function whose
    /// address it takes. If `bound` is such a stub, this is the definition that it jumps to.
    fn behind_stub(&self) -> Option<*const c_void> {
        const RTLD_DL_SYMENT: i32 = 1;
        const RTLD_DL_LINKMAP: i32 = 2;
        const SHN_UNDEF: u16 = 0;
        // SAFETY: `dladdr1` leaves each result null or points it to the loader's own records, and `RTLD_NOLOAD` only
        // names an object that is loaded.
        unsafe {
            let mut info = mem::zeroed();
            let [symbol, executable] = [RTLD_DL_SYMENT, RTLD_DL_LINKMAP].map(|wanted| {
                let mut result = ptr::null_mut();
                libc::dladdr1(self.bound, &mut info, &mut result, wanted);
                result
            });
            symbol.cast::<libc::Elf64_Sym>().as_ref().filter(|symbol| symbol.st_shndx == SHN_UNDEF)?;
            let objects = iter::successors(executable.cast::<LinkMap>().as_ref(), |object| object.next.as_ref());
            objects.skip(1).find_map(|object| definition_in(CStr::from_ptr(object.name), info.dli_sname))
        }
    }
}

/// # Safety
/// `symbol` is a C string.
unsafe fn definition_in(object: &CStr, symbol: *const c_char) -> Option<*const c_void> {
    // SAFETY: the handle is closed once, and the object stays loaded as it was.
    unsafe {
        let handle = libc::dlopen(object.as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD).as_mut()?;
        let address = libc::dlsym(handle, symbol);
        libc::dlclose(handle);
        (!address.is_null()).then_some(address.cast_const())
    }
}
