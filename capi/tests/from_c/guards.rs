//! Guards the speed of small messages from C, with no timing, as `tests/guards.rs` does from Rust. The PEs are this
//! test's own, and load the operations from a shared object.

use std::ffi::{c_int, c_long};

use libloading::Library;
use oxshmem::testing::Job;

use crate::harness::{Built, CLANG, STRICT, installed, tool};

#[path = "../../../tests/common/meter.rs"]
mod meter;

const PROBES: &str = "PROBES";

/// Each operation, and the most instructions that it may take: a fifth more than gcc 12 or clang 19 needs.
const LIMITS: [(&str, usize); 7] =
    [("p", 22), ("g", 25), ("put", 23), ("get", 23), ("atomic_add", 24), ("atomic_fetch_add", 29), ("quiet", 6)];

type Probe = extern "C" fn(*mut c_long, &mut c_long, c_int);

/// A PE that has started the C library.
struct Pe {
    library: &'static Library,
    dest: *mut c_long,
    me: c_int,
}

impl Pe {
    fn function<F: Copy>(&self, name: &str) -> F {
        // SAFETY: callers give the type that the function has in `probes.c` or the standard, and it is never unloaded.
        *unsafe { self.library.get::<F>(name) }.unwrap()
    }

    fn probe(&self, name: &str) -> Probe {
        self.function(&format!("probe_{name}"))
    }

    fn run(&self, probe: Probe) {
        probe(self.dest, &mut 1, 1 - self.me);
    }
}

/// Runs `body` on two PEs, with the probes as `compiler` builds them with `flag`.
#[track_caller]
fn with_probes(compiler: &str, flag: &str, body: impl Fn(&Pe)) {
    // A PE repeats the test up to its launch, and has no need to build anything.
    let build = || {
        Built::by(
            tool("oshcc").env("SHMEM_CC", compiler).args(STRICT).args(["-O2", flag, "-shared", "-fPIC", "probes.c"]),
        )
    };
    let built = std::env::var_os(PROBES).is_none().then(build);
    Job::new(2).env(PROBES, built.as_ref().map_or("", Built::as_str)).run(|| {
        // SAFETY: it is the object that was built above.
        let library = unsafe { Library::new(std::env::var_os(PROBES).unwrap()) }.unwrap();
        let mut pe = Pe { library: Box::leak(library.into()), dest: std::ptr::null_mut(), me: 0 };
        pe.dest = pe.function::<extern "C" fn() -> _>("start")();
        pe.me = pe.function::<extern "C" fn() -> _>("shmem_my_pe")();
        body(&pe);
    });
}

#[test]
fn inlined_operations_take_few_instructions() {
    for compiler in ["cc"].into_iter().chain(installed(CLANG, "inlining under clang", "clang")) {
        // Without inlining each must be over its limit, which shows that the limit tells the two apart.
        for (flag, is_inlined) in [("-UOXSHMEM_NO_INLINE", true), ("-DOXSHMEM_NO_INLINE", false)] {
            with_probes(compiler, flag, |pe| {
                for (name, limit) in LIMITS {
                    let count = meter::instructions(pe.probe(name), pe.probe("nothing"), |probe| pe.run(probe));
                    assert_eq!(
                        count <= limit,
                        is_inlined,
                        "{compiler} {flag}: {name} takes {count}, with a limit of {limit}"
                    );
                }
            });
        }
    }
}

#[test]
fn small_messages_on_a_node_neither_allocate_nor_make_a_system_call() {
    const MORE: &str = "put_signal wait_until iput barrier_all broadcast reduce barrier to_all fcollect64";
    with_probes("cc", "-DOXSHMEM_NO_INLINE", |pe| {
        let pe_0_says = pe.function::<extern "C" fn(*mut c_long, c_int) -> c_int>("pe_0_says");
        for name in LIMITS.map(|(name, _)| name).into_iter().chain(MORE.split(' ')) {
            let probe = pe.probe(name);
            let is_costly =
                meter::is_costly(pe.me as usize, |it| pe_0_says(pe.dest, it.into()) != 0, &mut || pe.run(probe));
            assert!(!is_costly, "{name} allocated or made a system call");
        }
    });
}
