//! Counts what a call does, by single-stepping it. The Rust guards and the C guards share this.
//!
//! The processor's trap flag belongs to one thread, so other threads do not disturb a count, and it needs no right to
//! `ptrace`. It is x86-64's, as are the limits that the guards set.

use std::cell::Cell;
use std::ffi::{c_int, c_void};
use std::time::Duration;

/// What a thread did.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Cost {
    pub instructions: usize,
    pub allocations: usize,
    /// The number of its first system call.
    pub system_call: Option<i64>,
}

thread_local!(static COST: Cell<Cost> = const { Cell::new(Cost { instructions: 0, allocations: 0, system_call: None }) });

extern "C" fn before_instruction(_: c_int, _: *mut libc::siginfo_t, context: *mut c_void) {
    // SAFETY: the kernel passes the interrupted thread's registers.
    let registers = unsafe { &(*context.cast::<libc::ucontext_t>()).uc_mcontext.gregs };
    let next = registers[libc::REG_RIP as usize] as *const u8;
    let allocators = [libc::malloc as *const u8, libc::calloc as _, libc::realloc as _, libc::posix_memalign as _];
    // SAFETY: code is readable, and an instruction that starts with 0x0f has a second byte.
    let is_system_call = unsafe { *next == 0x0f && *next.add(1) == 0x05 };
    let Cost { instructions, allocations, system_call } = COST.get();
    COST.set(Cost {
        instructions: instructions + 1,
        allocations: allocations + usize::from(allocators.contains(&next)),
        system_call: system_call.or(is_system_call.then_some(registers[libc::REG_RAX as usize])),
    });
}

/// What `call` does, with the few instructions that this adds.
#[inline(never)]
pub fn cost(call: &mut dyn FnMut()) -> Cost {
    COST.take();
    // SAFETY: the handler touches only its own thread's counts, and the assembly changes only the trap flag.
    unsafe {
        let sa_sigaction = before_instruction as *const () as usize;
        let action = libc::sigaction { sa_sigaction, sa_flags: libc::SA_SIGINFO, ..std::mem::zeroed() };
        assert_eq!(libc::sigaction(libc::SIGTRAP, &action, std::ptr::null_mut()), 0);
        std::arch::asm!("pushfq", "or qword ptr [rsp], 0x100", "popfq");
        call();
        std::arch::asm!("pushfq", "and qword ptr [rsp], ~0x100", "popfq");
    }
    COST.take()
}

/// How many more instructions `run` takes with each probe than with `nothing`, once the loader has bound what they call.
pub fn instructions<P: Copy>(probe: P, nothing: P, run: impl Fn(P)) -> usize {
    let [probe, nothing] = [probe, nothing].map(|it| {
        run(it);
        cost(&mut || run(std::hint::black_box(it))).instructions
    });
    probe - nothing
}

/// Enough to go round a board's ring.
const CALLS: usize = 9;

/// Whether `call` allocates or makes a system call on PE 0, when it has no PE to wait for. All PEs call this.
///
/// `pe_0_says` is a barrier that gives every PE the value of PE 0.
pub fn is_costly(me: usize, pe_0_says: impl Fn(bool) -> bool, call: &mut dyn FnMut()) -> bool {
    // The first call may set things up.
    call();
    let (mut counted, mut waits, mut is_costly) = (0, 0, false);
    while pe_0_says(counted < CALLS && !is_costly) {
        if me != 0 {
            call();
            continue;
        }
        // This lets the others arrive first. If they have not, the wait rightly gives way, and the call is not counted.
        std::thread::sleep(Duration::from_micros(200 * waits));
        match cost(call) {
            Cost {
                system_call: Some(libc::SYS_sched_yield | libc::SYS_clock_nanosleep | libc::SYS_clock_gettime),
                ..
            } => {
                waits += 1;
                is_costly = waits == 200;
            }
            Cost { allocations, system_call, .. } => {
                counted += 1;
                is_costly = allocations > 0 || system_call.is_some();
            }
        }
    }
    pe_0_says(is_costly)
}
