//! Tracing and profiling: notes each operation that the program starts, and hands it to the log and to the profile.
//!
//! While either is on, contexts have empty views, so inlined calls take the out-of-line path and need no hook.

mod event;
mod log;
pub mod profile;

use std::cell::Cell;
use std::fmt;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};

pub(crate) use event::Event;
pub use event::Kind;
pub use log::Categories;
use profile::{Layer, recorder};

use crate::error::{Result, message};
use crate::routine;

/// In a static link this lies among the program's variables, which other PEs write. It keeps out of their cache lines.
#[repr(align(128))]
struct Switch(AtomicBool);

/// Relaxed throughout: it is written at init and finalize, which no other call may overlap.
static ON: Switch = Switch(AtomicBool::new(false));

thread_local! {
    /// The operation that this thread is in, and since when. Those that the library makes within it are not the program's.
    static OPEN: Cell<Option<(Event, u64)>> = const { Cell::new(None) };
}

/// Whether calls are traced or profiled.
#[inline(always)]
pub fn is_on() -> bool {
    cfg!(feature = "trace") && ON.0.load(Ordering::Relaxed)
}

/// Turns on what the settings and the launcher ask for, and the rest off.
pub(crate) fn start(me: usize, n_pes: usize, categories: Categories) -> Result<()> {
    if !cfg!(feature = "trace") {
        if me == 0 && (!categories.is_empty() || recorder::is_wanted()) {
            let text = "warning: nothing is traced or profiled, since oxshmem was built without the feature trace.";
            eprintln!("{}", message("shmem_init", &text));
        }
        return Ok(());
    }
    log::start(me, categories);
    ON.0.store(recorder::start(me, n_pes)? || !categories.is_empty(), Ordering::Relaxed);
    if is_on() {
        // The init began before tracing did, so it has not been logged, and no `Routine` will end it.
        routine::forget();
    }
    Ok(())
}

/// The library has stopped.
pub(crate) fn stop() {
    recorder::finish();
    ON.0.store(false, Ordering::Relaxed);
}

/// A C routine under way. Operations are reported under its name until this is dropped.
pub struct Routine(());

impl Routine {
    /// Logs the call of the routine that has just been [named](routine::name_routine). It is for use only when tracing
    /// [is on](is_on).
    pub fn enter(arguments: fmt::Arguments) -> Self {
        log::call(routine::name().unwrap_or_default(), &arguments);
        Self(())
    }
}

impl Drop for Routine {
    #[inline(never)]
    fn drop(&mut self) {
        routine::forget();
    }
}

/// An operation under way, which ends when this is dropped. It holds whether the operation is being noted.
#[must_use]
pub(crate) struct Span(bool);

/// Starts an operation. With tracing off, this tests a flag.
#[inline(always)]
pub(crate) fn span(describe: impl FnOnce() -> Event) -> Span {
    #[cold]
    #[inline(never)]
    fn begin_with(describe: impl FnOnce() -> Event) -> bool {
        OPEN.get().is_none() && begin(describe())
    }
    Span(is_on() && begin_with(describe))
}

fn begin(mut event: Event) -> bool {
    match routine::name() {
        Some(name) => event.name = name,
        None => log::call(event.name, &event),
    }
    let start = now();
    recorder::begin(&event, start);
    OPEN.set(Some((event, start)));
    true
}

#[cold]
#[inline(never)]
fn end() {
    let Some((event, start)) = OPEN.take() else { return };
    let end = now();
    recorder::end(&event, start, end);
    log::outcome(&event, end - start);
}

impl Span {
    pub const NONE: Self = Self(false);

    /// Ends an allocation with the address that it has got.
    pub fn allocated(self, result: Result<*mut u8>) -> Result<*mut u8> {
        if self.0 {
            let outcome = |event: Event| result.as_ref().map_or(event.by("refused"), |&address| event.at(address));
            OPEN.set(OPEN.get().map(|(event, start)| (outcome(event), start)));
        }
        result
    }

    /// Notes that a collective takes `bytes` of this PE's to each of these world PEs.
    pub fn reaches(self, bytes: usize, pes: impl Iterator<Item = usize>) -> Self {
        if self.0 {
            recorder::traffic(Layer::Collective, bytes, pes);
        }
        self
    }
}

impl Drop for Span {
    #[inline(always)]
    fn drop(&mut self) {
        if self.0 {
            end();
        }
    }
}

/// Nanoseconds on a clock that all of a machine's processes share.
pub fn now() -> u64 {
    let time = nix::time::ClockId::CLOCK_MONOTONIC.now().expect("Linux has this clock");
    std::time::Duration::from(time).as_nanos() as u64
}

/// This thread's number among those that have been traced, from 0.
fn thread() -> u32 {
    static COUNT: AtomicU32 = AtomicU32::new(0);
    // Relaxed: the numbers need only differ.
    thread_local!(static NUMBER: u32 = COUNT.fetch_add(1, Ordering::Relaxed));
    NUMBER.with(|&number| number)
}
