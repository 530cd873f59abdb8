//! `OXSHMEM_TRACE` on GPU memory.

use crate::machine::Machine;

#[test]
fn host_calls_and_stream_calls_are_traced_once() {
    let output = Machine::pair().job().env("OXSHMEM_TRACE", "mem,copy").output(|| {
        let shmem = oxshmem::init().unwrap();
        let gpu = shmem.gpu().unwrap();
        let (data, stream) = (gpu.alloc::<u32>(8).unwrap(), gpu.stream().unwrap());
        gpu.put(&data.slice(..2), &[1, 2], 1);
        stream.get(&data.slice(4..5), &data.slice(5..6), 1);
        stream.reduce(shmem.world(), oxshmem::Sum, &data, &data);
        stream.synchronize().unwrap();
    });
    let lines = Vec::from_iter(output.stderr.lines().filter(|line| line.starts_with("oxshmem: PE 0: ")));
    let expected = [
        ["mem    Gpu::alloc: 32 bytes", "(GPU)"],
        ["copy   put: 8 bytes", "on PE 1 (GPU)"],
        ["copy   Stream::get: 4 bytes", "on PE 1 (GPU stream)"],
        ["copy   Stream::reduce: 32 bytes", "in a team of 2"],
    ];
    assert_eq!((output.status, lines.len()), (0, expected.len()), "{output:#?}");
    for (line, parts) in lines.iter().zip(expected) {
        assert!(parts.iter().all(|part| line.contains(part)), "{parts:?} in {line}");
    }
}
