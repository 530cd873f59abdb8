//! The machines that the tests run on, and what a test's PE has to hand.

use std::sync::Arc;
use std::time::Duration;

use oxshmem::gpu::{Array, Gpu, Stream};
use oxshmem::raw::Runtime;
use oxshmem::testing::Job;
use oxshmem::{Pod, Shmem};

/// A driver and a number of PEs.
pub struct Machine {
    /// A value of `SIMULATED_GPU`, or none for the real driver.
    simulated: Option<&'static str>,
    n_pes: usize,
    nodes: usize,
}

impl Machine {
    /// Both ways of waiting, and both vendors.
    pub fn all() -> Vec<Self> {
        Self::real_or(&[("cuda", 3), ("cuda-mps", 3), ("hip", 2)])
    }

    pub fn widest() -> Vec<Self> {
        Self::real_or(&[("cuda", 1), ("cuda", 4)])
    }

    /// One on which kernels may wait for other PEs' kernels. The simulated driver has no time slices.
    pub fn concurrent(n_pes: usize) -> Self {
        if is_real() { Self::with_pes(n_pes) } else { Self::simulated("cuda-mps", n_pes) }
    }

    pub fn on_nodes(self, nodes: usize) -> Self {
        Self { nodes, ..self }
    }

    /// For behaviour that does not depend on the number of PEs.
    pub fn pair() -> Self {
        Self::with_pes(2)
    }

    pub fn with_pes(n_pes: usize) -> Self {
        Self { simulated: (!is_real()).then_some("cuda"), n_pes, nodes: 1 }
    }

    pub fn simulated(driver: &'static str, n_pes: usize) -> Self {
        Self { simulated: Some(driver), n_pes, nodes: 1 }
    }

    fn real_or(simulated: &[(&'static str, usize)]) -> Vec<Self> {
        match std::env::var("OXSHMEM_TEST_GPU") {
            Ok(sizes) => sizes.split(',').map(|n| Self::with_pes(n.parse().unwrap())).collect(),
            Err(_) => simulated.iter().map(|&(driver, n_pes)| Self::simulated(driver, n_pes)).collect(),
        }
    }

    pub fn job(&self) -> Job {
        if self.simulated.is_some() && !oxshmem_simulated_gpu::can_run() {
            // Every test of this program would come here, so all are skipped at once.
            std::process::exit(0);
        }
        let job = Job::new(self.n_pes).nodes(self.nodes).timeout(Duration::from_secs(240));
        let variables = self.simulated.map(oxshmem_simulated_gpu::environment).into_iter().flatten();
        variables.fold(job, |job, (name, value)| job.env(name, value))
    }

    #[track_caller]
    pub fn run(&self, body: impl FnOnce(&Pe)) {
        self.job().run(|| Pe::run(body));
    }
}

/// Whether the tests were asked to use this machine's GPUs.
pub fn is_real() -> bool {
    std::env::var_os("OXSHMEM_TEST_GPU").is_some()
}

pub fn is_a_pe() -> bool {
    oxshmem_bootstrap::control::Ticket::from_env().unwrap().is_some()
}

/// Waits until a job can start and finds at least `least` bytes free on its GPU, and returns how many it found. After a
/// job has ended with kernels running, the driver takes a moment to free its memory, and an MPS server refuses clients.
pub fn await_recovery(least: usize) -> usize {
    for _ in 0..60 {
        let output = Machine::concurrent(1).job().output(|| {
            Pe::run(|pe| println!("{}", pe.raw.gpu().unwrap().context().free_memory().unwrap()));
        });
        match output.stdout.trim().parse() {
            Ok(free) if output.status == 0 && free >= least => return free,
            // A PE comes here again on its way to a later launch, and need not wait.
            _ if is_a_pe() => {}
            _ => std::thread::sleep(Duration::from_millis(500)),
        }
    }
    panic!("no job starts, or has {least} bytes of GPU memory free");
}

pub struct Pe<'a> {
    pub shmem: &'a Shmem,
    pub gpu: Gpu<'a>,
    pub stream: Stream<'a>,
    pub raw: Arc<Runtime>,
    pub me: usize,
    pub n: usize,
    pub next: usize,
    pub previous: usize,
}

impl<'a> Pe<'a> {
    pub fn run(body: impl FnOnce(&Pe)) {
        let shmem = oxshmem::init().unwrap();
        let (gpu, raw, me, n) = (shmem.gpu().unwrap(), Runtime::init().unwrap(), shmem.my_pe(), shmem.n_pes());
        let (stream, next, previous) = (gpu.stream().unwrap(), (me + 1) % n, (me + n - 1) % n);
        body(&Pe { shmem: &shmem, gpu, stream, raw, me, n, next, previous });
        Runtime::finalize().unwrap();
        shmem.finalize();
    }

    pub fn zeros<T: Pod>(&self, len: usize) -> Array<'a, T> {
        self.gpu.alloc(len).unwrap()
    }

    /// An array that holds `values` on this PE, once every PE's does.
    pub fn array<T: Pod>(&self, values: &[T]) -> Array<'a, T> {
        let array = self.zeros(values.len());
        array.copy_from_slice(values);
        self.shmem.barrier_all();
        array
    }

    /// Its stream, for the interface by addresses.
    pub fn raw_stream(&self) -> oxshmem::raw::gpu::Stream {
        // SAFETY: no test keeps it for longer than its PE.
        unsafe { oxshmem::raw::gpu::Stream::from_raw(self.raw.gpu().unwrap().context(), self.stream.as_raw()) }
    }

    /// Waits for every PE's stream.
    pub fn settle(&self) {
        self.stream.synchronize().unwrap();
        self.shmem.barrier_all();
    }
}

/// Bytes that are never zero, differ by `seed`, and repeat at no power of two.
pub fn pattern(seed: usize, len: usize) -> Vec<u8> {
    let period: Vec<u8> = (0..251).map(|index| ((index + 37 * seed) % 251 + 1) as u8).collect();
    let mut bytes = period.repeat(len.div_ceil(251));
    bytes.truncate(len);
    bytes
}

/// `assert_eq!` would print megabytes.
#[track_caller]
pub fn assert_same<T: Pod + std::fmt::Debug>(got: &[T], expected: &[T], what: &str) {
    if bytemuck::cast_slice::<T, u8>(got) != bytemuck::cast_slice::<T, u8>(expected) {
        let differs = |(a, b)| bytemuck::bytes_of::<T>(a) != bytemuck::bytes_of::<T>(b);
        let at = got.iter().zip(expected).position(differs).expect("the lengths are equal");
        panic!("{what}: element {at} of {} is {:?}, not {:?}", got.len(), got[at], expected[at]);
    }
}
