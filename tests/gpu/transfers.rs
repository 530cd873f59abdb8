//! Puts, gets, atomics, signals and waits on GPU memory, from the host and on streams.

use oxshmem::raw::gpu::{Buffer, Pinned};
use oxshmem::raw::{Atomic, AtomicOp, Completion::NonBlocking, Strides};
use oxshmem::{Cmp, SignalOp, Stride};

use crate::machine::{Machine, Pe, assert_same, pattern};

const MIB: usize = 1 << 20;

pub fn host_calls_move_every_size_from_every_kind_of_memory(pe: &Pe) {
    // The sizes straddle the staging buffer's halves, and reach those that several threads share.
    for len in [0, 1, 4099, MIB / 2, MIB + 1, 3 * MIB + 5, 13 * MIB + 3] {
        let array = pe.zeros::<u8>(len + 4);
        pe.gpu.put(&array.slice(3..len + 3), &pattern(pe.me, len), pe.next);
        pe.shmem.barrier_all();
        let framed = |seed| [&[0; 3][..], &pattern(seed, len), &[0]].concat();
        assert_same(&array.to_vec(), &framed(pe.previous), "a put");
        let mut got = vec![9; len + 4];
        pe.gpu.get(&mut got, &array, pe.next);
        assert_same(&got, &framed(pe.me), "a get");
        array.free();
    }

    let (len, context, ctx) = (70_001, pe.raw.gpu().unwrap().context(), pe.raw.context());
    let (pinned, private) = (Pinned::new(context, len, None).unwrap(), Buffer::new(context, len).unwrap());
    for buffer in [pinned.as_ptr(), private.address() as *mut u8] {
        let (from, to) = (pe.array(&pattern(pe.me, len)), pe.zeros::<u8>(len));
        // SAFETY: all three have `len` bytes.
        unsafe {
            ctx.get(buffer, from.as_ptr(), len, pe.previous, NonBlocking).and(ctx.quiet()).unwrap();
            ctx.put(to.as_ptr(), buffer, len, pe.previous, NonBlocking).unwrap();
        }
        pe.shmem.barrier_all();
        assert_same(&to.to_vec(), &pattern(pe.me, len), "a round trip through the next PE's buffer");
    }
}

pub fn strided_host_calls_touch_only_their_blocks(pe: &Pe) {
    // Blocks of every word size, more of them than the staging buffer holds, and blocks larger than it.
    for (block, count) in [(1, 5), (2, 9), (4, 3), (8, 7), (48, 4), (4099, 300), (MIB + 1, 2)] {
        let (array, sent) = (pe.zeros::<u8>(3 * block * count), pattern(pe.me, 2 * block * count));
        let mut returned = vec![0; sent.len()];
        let (on_gpu, on_host) = (-3 * block as isize, 2 * block as isize);
        let last = array.as_ptr().wrapping_add(3 * block * (count - 1));
        // SAFETY: the blocks lie within the vectors.
        unsafe {
            let (ctx, strides) = (pe.raw.context(), |dest, source| Strides { dest, source, block, count });
            ctx.put_strided(last, sent.as_ptr(), &strides(on_gpu, on_host), pe.next).unwrap();
            ctx.get_strided(returned.as_mut_ptr(), last, &strides(on_host, on_gpu), pe.next).unwrap();
        }
        pe.shmem.barrier_all();
        let padded = |chunk: &[u8], blocks: usize| [&chunk[..block], &vec![0; (blocks - 1) * block]].concat();
        let theirs: Vec<_> = pattern(pe.previous, sent.len()).chunks(2 * block).rev().map(|c| padded(c, 3)).collect();
        assert_same(&array.to_vec(), &theirs.concat(), "a strided put");
        let mine: Vec<_> = sent.chunks(2 * block).map(|chunk| padded(chunk, 2)).collect();
        assert_same(&returned, &mine.concat(), "a strided get");
        array.free();
    }
}

pub fn atomics_return_the_old_value_and_spare_their_neighbours(pe: &Pe) {
    macro_rules! check {
        ($type:ty, $big:expr) => {{
            let (array, gpu, to) = (pe.array::<$type>(&[77, -5, 88]), pe.gpu, pe.next);
            let word = &array.at(1);
            assert_eq!(gpu.atomic_compare_swap(word, 5, 1, to), -5);
            assert_eq!(gpu.atomic_compare_swap(word, -5, -6, to), -5);
            assert_eq!(gpu.atomic_fetch_add(word, 7, to), -6);
            assert_eq!(gpu.atomic_swap(word, $big | 0b1100, to), 1);
            assert_eq!(gpu.atomic_fetch_and(word, !0b0101, to), $big | 0b1100);
            assert_eq!(gpu.atomic_fetch_or(word, 0b1001, to), $big | 0b1000);
            assert_eq!(gpu.atomic_fetch_xor(word, 0b0011, to), $big | 0b1001);
            assert_eq!(gpu.atomic_fetch(word, to), $big | 0b1010);
            pe.shmem.barrier_all();
            assert_eq!(array.to_vec(), [77, $big | 0b1010, 88]);
        }};
    }
    check!(i32, i32::MIN);
    check!(i64, i64::MIN);
}

pub fn host_atomics_are_atomic_with_those_of_kernels(pe: &Pe) {
    let counter = pe.zeros::<u64>(1);
    for _ in 0..20 {
        pe.stream.signal(&counter, SignalOp::Add(1000), 0);
        pe.gpu.atomic_fetch_add(&counter, 1, 0);
    }
    if pe.me == 0 {
        pe.gpu.wait_until(&counter, Cmp::Eq, 20 * 1001 * pe.n as u64);
    }
    pe.settle();
    assert_eq!(pe.gpu.atomic_fetch(&counter, 0), 20 * 1001 * pe.n as u64);
}

pub fn stream_transfers_move_any_size_at_any_offset(pe: &Pe) {
    for (len, to, from) in [(0, 0, 0), (1, 1, 2), (8, 0, 0), (4099, 4, 0), (65_537, 1, 7), (2 * MIB + 3, 16, 3)] {
        let (source, put, got) =
            (pe.array(&pattern(pe.me, from + len)), pe.zeros(to + len + 1), pe.zeros(to + len + 1));
        pe.stream.put(&put.slice(to..to + len), &source.slice(from..), pe.next);
        pe.stream.get(&got.slice(to..to + len), &source.slice(from..), pe.previous);
        pe.settle();
        let expected = [&vec![0; to], &pattern(pe.previous, from + len)[from..], &[0]].concat();
        assert_same(&put.to_vec(), &expected, "a put");
        assert_same(&got.to_vec(), &expected, "a get");
    }

    let source = pe.array(&[1, 2, 3, 4, 5, 6].map(|value| value + 10 * pe.me as u16));
    let (put, got, stride) = (pe.zeros(7), pe.zeros(7), Stride { dest: 4, source: 3, block: 2, count: 2 });
    pe.stream.put_strided(&put, &source, stride, pe.next);
    pe.stream.get_strided(&got, &source, stride, pe.previous);
    pe.settle();
    let expected = [1, 2, 0, 0, 4, 5, 0].map(|value| if value == 0 { 0 } else { value + 10 * pe.previous as u16 });
    assert_eq!([put.to_vec(), got.to_vec()], [expected; 2]);

    let (raw, len) = (pe.raw.gpu().unwrap(), 5003);
    let (pinned, array) = (Pinned::new(raw.context(), 2 * len, None).unwrap(), pe.zeros::<u8>(len));
    // SAFETY: the buffer has two halves of `len` bytes, and outlives the wait.
    unsafe {
        let stream = pe.raw_stream();
        pinned.as_ptr().copy_from(pattern(pe.me, len).as_ptr(), len);
        raw.put(stream, pe.raw.context(), array.as_ptr(), pinned.as_ptr(), len, pe.next).unwrap();
        raw.get(stream, pe.raw.context(), pinned.as_ptr().add(len), array.as_ptr(), len, pe.next).unwrap();
        pe.settle();
        assert_same(std::slice::from_raw_parts(pinned.as_ptr().add(len), len), &pattern(pe.me, len), "pinned memory");
    }
}

pub fn every_payload_is_there_when_the_signals_add_up(pe: &Pe) {
    for len in [0, 5, 64 << 10, MIB + 1] {
        let (payload, signal) = (pe.array(&pattern(pe.me, len)), pe.zeros::<u64>(1));
        let (inbox, seen) = (pe.zeros(len * pe.n), pe.zeros(len * pe.n));
        for to in 0..pe.n {
            pe.stream.put_signal(&inbox.slice(pe.me * len..(pe.me + 1) * len), &payload, &signal, SignalOp::Add(3), to);
        }
        pe.stream.wait_until(&signal, Cmp::Ge, 3 * pe.n as u64);
        pe.stream.get(&seen, &inbox, pe.me);
        pe.settle();
        let expected: Vec<_> = (0..pe.n).map(|from| pattern(from, len)).collect();
        assert_same(&seen.to_vec(), &expected.concat(), "the payloads");
        assert_eq!(signal.to_vec(), [3 * pe.n as u64]);
    }
}

pub fn a_wait_holds_its_stream_and_not_the_host(pe: &Pe) {
    const TOP: u64 = 1 << 63;
    let (signal, releaser) = (pe.zeros::<u64>(1), pe.gpu.stream().unwrap());
    // A comparison and its value, then a signal that just fails it and one that passes.
    for (cmp, value, failing, passing) in [
        (Cmp::Eq, 5, 6, 5),
        (Cmp::Ne, 0, 0, TOP),
        (Cmp::Ne, 5, 5, 0),
        (Cmp::Gt, 0, 0, u64::MAX),
        (Cmp::Gt, 5, 5, 6),
        (Cmp::Gt, TOP, 0, TOP + 1),
        (Cmp::Ge, 5, 4, 5),
        (Cmp::Ge, TOP + 5, 1, TOP + 5),
        (Cmp::Lt, 1, 1, 0),
        (Cmp::Lt, 5, 5, 4),
        (Cmp::Le, 5, TOP, 5),
    ] {
        signal.copy_from_slice(&[failing]);
        pe.stream.wait_until(&signal, cmp, value);
        std::thread::sleep(std::time::Duration::from_millis(3));
        assert!(!pe.stream.is_idle().unwrap(), "{failing} {cmp:?} {value}");
        pe.shmem.barrier_all();
        releaser.signal(&signal, SignalOp::Set(passing), pe.next);
        pe.settle();
    }
}

pub fn threads_may_share_a_stream(pe: &Pe) {
    const THREADS: usize = 4;
    const ROUNDS: usize = 10;
    let values = |of: usize| Vec::from_iter((0..THREADS * ROUNDS).map(|index| 1000 * of + index));
    let (source, queued, blocking) = (pe.array(&values(pe.me)), pe.zeros(THREADS * ROUNDS), pe.zeros(THREADS * ROUNDS));
    let signal = pe.zeros::<u64>(1);
    let work = |thread| {
        for index in (thread..THREADS * ROUNDS).step_by(THREADS) {
            pe.stream.put_signal(&queued.at(index), &source.at(index), &signal, SignalOp::Add(1), pe.next);
            pe.gpu.put(&blocking.at(index), &[1000 * pe.me + index], pe.next);
        }
    };
    std::thread::scope(|threads| (0..THREADS).for_each(|thread| _ = threads.spawn(move || work(thread))));
    pe.stream.wait_until(&signal, Cmp::Eq, (THREADS * ROUNDS) as u64);
    pe.settle();
    assert_eq!([queued.to_vec(), blocking.to_vec()], [values(pe.previous), values(pe.previous)]);
}

/// The processor can read the simulated GPU's memory. So the refusals show that each call knows where its buffer is.
#[test]
fn calls_on_host_memory_accept_a_buffer_in_the_gpu_heap() {
    for machine in [Machine::pair(), Machine::concurrent(2).on_nodes(2)] {
        machine.run(|pe| {
            let (len, ctx) = (4 * MIB + 8, pe.raw.context());
            let (from, to) = (pe.array(&pattern(pe.me, len)), pe.zeros::<u8>(len));
            let (host, signal) = (pe.shmem.alloc::<u8>(len).unwrap(), pe.shmem.alloc::<u64>(1).unwrap());
            let (host, signal) = (host[0].as_ptr(), (signal[0].as_ptr(), SignalOp::Set(7)));
            let blocks = |dest, source| Strides { dest, source, block: 8, count: 3 };
            let (add, mine) = (Atomic::new(AtomicOp::Add, 1u64), pattern(pe.me, len));
            // SAFETY: each range lies within its array, or is refused.
            unsafe {
                ctx.put_signal(host, from.as_ptr(), len, signal, pe.next, NonBlocking).and(ctx.quiet()).unwrap();
                ctx.get(to.as_ptr(), host, len, pe.next, NonBlocking).and(ctx.quiet()).unwrap();
                assert_same(&to.to_vec(), &mine, "a round trip");

                ctx.put_strided(host, from.as_ptr().add(32), &blocks(24, -16), pe.next).and(ctx.quiet()).unwrap();
                ctx.get_strided(to.as_ptr(), host, &blocks(8, 24), pe.next).unwrap();
                ctx.atomic_fetch_nbi(to.as_ptr().add(24), signal.0.cast(), add, pe.next).and(ctx.quiet()).unwrap();
                let expected = [&mine[32..40], &mine[16..24], &mine[..8], &7u64.to_ne_bytes()].concat();
                assert_same(&to.slice(..32).to_vec(), &expected, "blocks and a fetch");

                // The heap has not grown beyond its first step.
                let last = from.as_ptr().add(16 * MIB - 4);
                for refusal in [
                    ctx.put(host, last, 8, pe.next, NonBlocking),
                    ctx.get(last, host, 8, pe.next, NonBlocking),
                    ctx.put_signal(host, last, 8, signal, pe.next, NonBlocking),
                    ctx.put_strided(host, last, &blocks(8, 8), pe.next),
                    ctx.get_strided(last, host, &blocks(8, 8), pe.next),
                    ctx.atomic_fetch_nbi(last, signal.0.cast(), add, pe.next),
                ] {
                    let message = refusal.unwrap_err().to_string();
                    assert!(message.contains("past the end of the GPU heap"), "{message}");
                }
            }
        });
    }
}

#[test]
fn calls_on_host_memory_accept_a_buffer_in_private_gpu_memory() {
    for machine in [Machine::pair(), Machine::concurrent(2).on_nodes(2)] {
        machine.run(|pe| {
            let (len, ctx) = (oxshmem_simulated_gpu::HIDDEN_LEN, pe.raw.context());
            let private = Buffer::new(pe.raw.gpu().unwrap().context(), len).unwrap();
            let (buffer, array) = (private.address() as *mut u8, pe.array(&pattern(pe.me, len)));
            let (host, signal) = (pe.shmem.alloc::<u8>(len).unwrap(), pe.shmem.alloc::<u64>(1).unwrap());
            let (host, signal) = (host[0].as_ptr(), (signal[0].as_ptr(), SignalOp::Set(7)));
            let (add, mine) = (Atomic::new(AtomicOp::Add, 1u64), pattern(pe.me, len));
            // SAFETY: each range lies within its array.
            unsafe {
                ctx.get(buffer, array.as_ptr(), len, pe.me, NonBlocking).unwrap();
                ctx.put_signal(host, buffer, len, signal, pe.next, NonBlocking).and(ctx.quiet()).unwrap();
                ctx.get(buffer.add(1), host, len - 1, pe.next, NonBlocking).unwrap();
                ctx.atomic_fetch_nbi(buffer, signal.0.cast(), add, pe.next).and(ctx.quiet()).unwrap();
                ctx.put(array.as_ptr(), buffer, len, pe.me, NonBlocking).unwrap();
            }
            assert_same(&array.to_vec(), &[&7u64.to_ne_bytes(), &mine[7..len - 1]].concat(), "a round trip");
        });
    }
}

/// The other thread holds the driver's lock until the put is done, so a put that staged its source would never be.
#[test]
fn calls_on_host_memory_use_simulated_managed_memory_in_place() {
    Machine::simulated("cuda-mps", 2).run(|pe| {
        let (len, signal, stream) = (oxshmem_simulated_gpu::MANAGED_LEN, pe.zeros::<u64>(1), pe.raw_stream());
        let managed = Buffer::new(pe.raw.gpu().unwrap().context(), len).unwrap();
        let (source, host) = (managed.address(), pe.shmem.alloc::<u8>(len).unwrap());
        if pe.me == 1 {
            pe.shmem.barrier_all();
            assert_same(&Vec::from_iter(host.iter().map(|byte| byte.get())), &pattern(0, len), "the put");
            pe.stream.signal(&signal, SignalOp::Set(1), 0);
            return pe.settle();
        }
        pe.stream.wait_until(&signal, Cmp::Eq, 1);
        // SAFETY: each range lies within its array, and a copy to pageable memory is complete when it returns.
        std::thread::scope(|threads| unsafe {
            (source as *mut u8).copy_from(pattern(0, len).as_ptr(), len);
            threads.spawn(move || stream.copy([0u8].as_mut_ptr() as usize, source, 1).unwrap());
            std::thread::sleep(std::time::Duration::from_millis(100));
            pe.raw.context().put(host[0].as_ptr(), source as *const u8, len, 1, NonBlocking).unwrap();
            pe.shmem.barrier_all();
        });
        pe.settle();
    });
}
