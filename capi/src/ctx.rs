//! Contexts: their handles, their lifetimes, and fence and quiet.

use std::cell::UnsafeCell;
use std::collections::HashMap;
use std::ffi::{c_int, c_long};
use std::sync::Mutex;
use std::{fmt, ptr};

use oxshmem::Error;
use oxshmem::raw::{Context, Runtime, View};

use crate::constants::{SHMEM_CTX_NOSTORE, SHMEM_CTX_PRIVATE, SHMEM_CTX_SERIALIZED};
use crate::routine::Routine;
use crate::setup::{library, library_unless_gone};
use crate::team::TeamHandle;
use crate::{profiler, routine};

/// `struct oxshmem_ctx`. Every call reads it, so it shares no cache line with anything that is written: the linker may
/// put the default one among the program's variables.
#[repr(C, align(128))]
struct Ctx {
    /// What inlined code reads. All zeros unless it may take its fast path.
    view: View,
    state: Option<Box<State>>,
}

#[repr(align(128))]
struct State {
    context: Context,
    team: TeamHandle,
}

impl Ctx {
    // SAFETY: a view is integers.
    const NONE: Self = Self { view: unsafe { std::mem::zeroed() }, state: None };

    fn new(context: &Context, team: TeamHandle) -> Self {
        let view = if profiler::is_present() { View::default() } else { context.view() };
        Self { view, state: Some(Box::new(State { context: context.clone(), team })) }
    }

    /// Completes its operations, and frees it. Check mode keeps an empty one, by which a later use is recognized.
    fn destroy(mut self: Box<Self>, at: Routine) {
        self.view = View::default();
        self.state.take().into_iter().for_each(|state| at.check(state.context.quiet()));
        if library(at).runtime.settings().check {
            Box::leak(self);
        }
    }
}

#[repr(transparent)]
struct DefaultCtx(UnsafeCell<Ctx>);

// SAFETY: it is written only by the first init and the last finalize, which no other call may overlap.
unsafe impl Sync for DefaultCtx {}

/// An executable gets its own copy of this from the loader, so its size is part of the library's interface.
#[unsafe(export_name = "oxshmem_ctx_default")]
static DEFAULT: DefaultCtx = DefaultCtx(UnsafeCell::new(Ctx::NONE));

/// `shmem_ctx_t`.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
#[repr(transparent)]
pub struct CtxHandle(*const Ctx);

impl CtxHandle {
    pub const DEFAULT: Self = Self(DEFAULT.0.get());
    const INVALID: Self = Self(ptr::null());

    pub fn unless_default(self) -> Option<Self> {
        (self != Self::DEFAULT).then_some(self)
    }

    #[inline(always)]
    pub unsafe fn get<'a>(self, at: Routine) -> &'a Context {
        // SAFETY: the standard's.
        &unsafe { self.state(at) }.context
    }

    #[inline(always)]
    unsafe fn state<'a>(self, at: Routine) -> &'a State {
        // SAFETY: the standard's.
        match unsafe { self.0.as_ref() } {
            Some(Ctx { state: Some(state), .. }) => state,
            Some(_) if self == Self::DEFAULT => at.fail(Error::NotInitialized),
            Some(_) => at.fail("the context has been destroyed, by shmem_ctx_destroy or with its team."),
            None => at.fail("the context is SHMEM_CTX_INVALID. Check what shmem_ctx_create returned."),
        }
    }
}

impl fmt::Debug for CtxHandle {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        if *self == Self::DEFAULT { f.write_str("SHMEM_CTX_DEFAULT") } else { self.0.fmt(f) }
    }
}

/// The contexts that the program has made. While this exists, so does the default context.
pub struct Contexts(Mutex<HashMap<CtxHandle, Box<Ctx>>>);

impl Contexts {
    pub fn start(runtime: &Runtime) -> Self {
        // SAFETY: see `DefaultCtx`.
        unsafe { *DEFAULT.0.get() = Ctx::new(runtime.context(), TeamHandle::WORLD) };
        Self(Mutex::default())
    }

    /// Completes and destroys the contexts of a team.
    pub fn destroy_all_of(&self, at: Routine, team: TeamHandle) {
        let of_team = |ctx: &Ctx| ctx.state.as_ref().is_some_and(|state| state.team == team);
        let removed: Vec<_> = self.0.lock().unwrap().extract_if(|_, ctx| of_team(ctx)).collect();
        removed.into_iter().for_each(|(_, ctx)| ctx.destroy(at));
    }
}

impl Drop for Contexts {
    fn drop(&mut self) {
        // SAFETY: see `DefaultCtx`.
        unsafe { *DEFAULT.0.get() = Ctx::NONE };
    }
}

/// Every context is as fast and as safe as any option would make it, so the options change nothing.
pub unsafe fn create(at: Routine, team: TeamHandle, options: c_long, handle: *mut CtxHandle) -> c_int {
    let known = options & !(SHMEM_CTX_SERIALIZED | SHMEM_CTX_PRIVATE | SHMEM_CTX_NOSTORE) == 0;
    // SAFETY: the standard's.
    let made = unsafe { team.get(at) }.filter(|_| known).map(|parent| {
        let ctx = Box::new(Ctx::new(parent.context(), team));
        let handle = CtxHandle(&raw const *ctx);
        library(at).contexts.0.lock().unwrap().insert(handle, ctx);
        handle
    });
    // SAFETY: the standard's.
    unsafe { handle.write(made.unwrap_or(CtxHandle::INVALID)) };
    routine::status(made)
}

pub fn destroy(at: Routine, handle: CtxHandle) {
    let Some(library) = (handle != CtxHandle::INVALID).then(|| library_unless_gone(at)).flatten() else { return };
    let removed = library.contexts.0.lock().unwrap().remove(&handle);
    match removed {
        Some(ctx) => ctx.destroy(at),
        None if handle == CtxHandle::DEFAULT => at.fail("the default context cannot be destroyed."),
        None => at.fail("the handle is not a live context. Was it destroyed already, perhaps with its team?"),
    }
}

pub unsafe fn get_team(at: Routine, handle: CtxHandle, team: *mut TeamHandle) -> c_int {
    // SAFETY: the standard's.
    unsafe {
        let found = (handle != CtxHandle::INVALID).then(|| handle.state(at).team);
        team.write(found.unwrap_or(TeamHandle::INVALID));
        routine::status(found)
    }
}

pub unsafe fn fence(at: Routine, handle: CtxHandle) {
    if handle != CtxHandle::INVALID {
        // SAFETY: the standard's.
        at.check(unsafe { handle.get(at) }.fence());
    }
}

pub unsafe fn quiet(at: Routine, handle: CtxHandle) {
    if handle != CtxHandle::INVALID {
        // SAFETY: the standard's.
        at.check(unsafe { handle.get(at) }.quiet());
    }
}

pub unsafe fn pe_quiet(at: Routine, handle: CtxHandle, pes: *const c_int, count: usize) {
    if handle != CtxHandle::INVALID {
        // SAFETY: the standard's.
        at.check(unsafe { handle.get(at).pe_quiet((0..count).map(|index| *pes.add(index) as usize)) });
    }
}
