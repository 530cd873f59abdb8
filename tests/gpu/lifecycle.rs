//! Choosing a GPU, starting and ending, and what a mistake says.

use oxshmem::raw::gpu::{Context, Copier, Driver, Method, OwnedStream, numa};
use oxshmem::{Cmp, SignalOp, Sum};

use crate::machine::{Machine, Pe, assert_same, is_real, pattern};

/// Sets a variable before the driver is loaded.
fn set(name: &str, value: &str) {
    // SAFETY: the PE has no other thread that reads the environment.
    unsafe { std::env::set_var(name, value) };
}

fn assert_sums_work(shmem: &oxshmem::Shmem, stream: &oxshmem::gpu::Stream) {
    let array = shmem.gpu().unwrap().alloc::<usize>(1).unwrap();
    array.copy_from_slice(&[1]);
    stream.reduce(shmem.world(), Sum, &array, &array);
    stream.synchronize().unwrap();
    assert_eq!(array.to_vec(), [shmem.n_pes()]);
}

#[test]
fn a_hundred_cycles_leak_no_memory_handle_or_thread() {
    Machine::pair().job().run(|| {
        let list = |folder| std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
        // A thread that has been joined is listed for a moment longer, with PF_EXITING among its flags.
        let is_running = |task: &std::path::PathBuf| {
            let stat = std::fs::read_to_string(task.join("stat")).unwrap_or_default();
            stat.rsplit_once(") ")
                .is_some_and(|(_, rest)| rest.split(' ').nth(6).unwrap().parse::<u32>().unwrap() & 4 == 0)
        };
        let mut counts = Vec::new();
        for cycle in 0..100 {
            Pe::run(|pe| assert_sums_work(pe.shmem, &pe.stream));
            if cycle == 1 || cycle == 99 {
                // The other PE's memory is on the same GPU, so it must have finished too.
                let shmem = oxshmem::init().unwrap();
                let context = Context::of_application(Driver::get().unwrap()).unwrap().unwrap();
                let threads = list("/proc/self/task").filter(is_running).count();
                counts.push([context.free_memory().unwrap(), list("/proc/self/fd").count(), threads]);
                shmem.finalize();
            }
        }
        assert_eq!(counts[0], counts[1], "free GPU memory, descriptors and threads");
    });
}

#[test]
fn exit_without_finalize_completes_queued_work() {
    Machine::pair().job().run(|| {
        Pe::run(|pe| {
            let (go, done) = (pe.zeros::<u64>(1), pe.zeros::<u64>(1));
            if pe.me == 0 {
                pe.stream.wait_until(&go, Cmp::Eq, 1);
                pe.stream.signal(&done, SignalOp::Add(1), 1);
            } else {
                std::thread::sleep(std::time::Duration::from_millis(100));
                pe.gpu.signal(&go, SignalOp::Set(1), 0);
                pe.gpu.wait_until(&done, Cmp::Eq, 1);
            }
            std::process::exit(0);
        })
    });
}

#[test]
fn on_one_processor_large_copies_are_pinned_in_place_but_never_behind_a_wait() {
    Machine::pair().run(|pe| {
        let cpus = vec![nix::sched::sched_getcpu().unwrap()];
        assert!(numa::bind_thread(&numa::Node { id: 0, cpus, has_memory: true, distances: vec![] }).unwrap());
        let (len, signal) = (9 << 20, pe.zeros::<u64>(1));
        let (array, data) = (pe.zeros::<u8>(len), pattern(pe.me, len));
        let copier = Copier::new(pe.raw.gpu().unwrap().context(), None).unwrap();
        assert_eq!(copier.method(data.as_ptr() as usize, len).unwrap(), Method::PinnedInPlace);
        drop(copier);
        array.copy_from_slice(&data);
        assert_same(&array.to_vec(), &data, "a copy that was pinned in place");
        pe.shmem.barrier_all();

        // Unpinning would wait for this stream, and so for a signal that comes only after the put.
        pe.stream.wait_until(&signal, Cmp::Ne, 0);
        pe.gpu.put(&array, &data, pe.next);
        pe.gpu.signal(&signal, SignalOp::Set(1), pe.next);
        pe.settle();
        assert_same(&array.to_vec(), &pattern(pe.previous, len), "a copy behind a wait");
    });
}

#[test]
fn a_failing_exit_does_not_wait_for_a_stream_that_never_ends() {
    let output = Machine::pair().job().output(|| {
        Pe::run(|pe| {
            pe.stream.wait_until(&pe.zeros::<u64>(1), Cmp::Eq, 1);
            std::process::exit(7);
        })
    });
    assert_eq!(output.status, 7, "{}", output.stderr);
}

#[test]
fn the_applications_context_and_default_stream_are_used_and_outlive_the_library() {
    Machine::pair().job().run(|| {
        let context = Context::primary(Driver::get().unwrap().device(0).unwrap()).unwrap();
        context.make_current().unwrap();
        let own = OwnedStream::new(context).unwrap();
        let shmem = oxshmem::init().unwrap();
        for raw in [own.as_raw(), std::ptr::null_mut()] {
            // SAFETY: both are streams of the context.
            assert_sums_work(&shmem, &unsafe { shmem.gpu().unwrap().stream_from_raw(raw) });
        }
        shmem.finalize();
        own.synchronize().unwrap();
    });
}

#[test]
fn a_bad_index_on_one_pe_is_an_error_on_all_and_they_can_try_again() {
    Machine::pair().job().run(|| {
        let shmem = oxshmem::init().unwrap();
        let message = shmem.gpu_numbered([0, 99][shmem.my_pe()]).err().unwrap().to_string();
        assert!(message.contains("there is no GPU 99") && message.contains("VISIBLE_DEVICES"), "{message}");
        assert_eq!(message.starts_with("PE 1 cannot use its GPU"), shmem.my_pe() == 0, "{message}");
        assert_sums_work(&shmem, &shmem.gpu_numbered(0).unwrap().stream().unwrap());
        assert!(shmem.gpu_numbered(1).err().unwrap().to_string().contains("already uses GPU 0"));
    });
}

#[test]
fn with_no_gpu_the_call_says_what_is_missing_and_host_calls_go_on() {
    let hidden = ["CUDA_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES"];
    hidden.iter().fold(oxshmem::testing::Job::new(2), |job, name| job.env(name, "-1")).run(|| {
        let shmem = oxshmem::init().unwrap();
        let message = shmem.gpu().err().unwrap().to_string();
        let names = |library, function| message.contains(library) || message.contains(function);
        assert!(names("libcuda.so.1", "cuInit") && names("libamdhip64.so", "hipInit"), "{message}");
        assert_eq!(shmem.world().reduce_value(Sum, 1), 2);
    });
}

#[test]
fn peers_are_matched_by_uuid_whatever_each_calls_its_gpu() {
    let job = Machine::pair().job();
    let uuid = std::process::Command::new("nvidia-smi").args(["--query-gpu=uuid", "--format=csv,noheader"]).output();
    let uuid = uuid.ok().filter(|_| is_real()).map(|output| String::from_utf8(output.stdout).unwrap());
    job.run(|| {
        let shmem = oxshmem::init().unwrap();
        // Both PEs get the machine's first GPU, by different names.
        let second = uuid.as_ref().map_or("5,0", |list| list.lines().next().unwrap());
        set("CUDA_VISIBLE_DEVICES", ["0", second][shmem.my_pe()]);
        Pe::run(|pe| {
            assert_eq!(pe.raw.gpu().unwrap().sharing().pes_on_gpu, 2);
            assert_sums_work(pe.shmem, &pe.stream);
        });
    });
}

mod simulated {
    use super::*;

    #[test]
    fn pes_take_the_gpus_in_turn_and_wait_in_kernels_only_if_none_shares_one() {
        for (driver, n_pes, overlap) in [("cuda", 2, true), ("cuda", 3, false), ("hip", 3, true)] {
            Machine::simulated(driver, n_pes).job().env("CUDA_VISIBLE_DEVICES", "4,2").run(|| {
                Pe::run(|pe| {
                    assert_eq!((pe.gpu.device().index(), pe.gpu.kernels_overlap()), (pe.me % 2, overlap));
                    // A new thread has another device current, or none.
                    std::thread::scope(|threads| _ = threads.spawn(|| assert_sums_work(pe.shmem, &pe.stream)));
                });
            });
        }
    }

    #[test]
    fn without_a_compiler_the_heap_works_and_a_collective_says_what_to_install() {
        let only_driver = tempfile::tempdir().unwrap();
        let driver = std::env::current_exe().unwrap().with_file_name("liboxshmem_simulated_gpu.so");
        std::os::unix::fs::symlink(driver, only_driver.path().join("libcuda.so.1")).unwrap();
        let job = Machine::simulated("cuda-mps", 2).job().env("CUDA_HOME", only_driver.path());
        job.env("LD_LIBRARY_PATH", only_driver.path()).run(|| {
            if oxshmem::raw::gpu::Compiler::load(oxshmem::gpu::Vendor::Nvidia).is_ok() {
                return oxshmem::testing::skip("a missing compiler", "a machine with no NVRTC on the system's path");
            }
            Pe::run(|pe| {
                let array = pe.array(&[pe.me]);
                let mut got = [9];
                pe.gpu.get(&mut got, &array, pe.next);
                assert_eq!(got, [pe.next]);
                let (word, sum) = (array.as_ptr().cast(), oxshmem::raw::Reducer::of::<usize, Sum>());
                // SAFETY: the call is refused.
                let refusal = unsafe { pe.raw.world().reduce(&sum, word, word, 1) }.unwrap_err().to_string();
                assert!(refusal.contains("libnvrtc") && refusal.contains("CUDA_HOME"), "{refusal}");
            });
        });
    }

    #[test]
    fn the_gpu_of_the_current_context_wins_over_the_local_rank() {
        for driver in ["cuda", "hip"] {
            Machine::simulated(driver, 1).job().env("CUDA_VISIBLE_DEVICES", "0,1").run(|| {
                Context::primary(Driver::get().unwrap().device(1).unwrap()).unwrap().make_current().unwrap();
                Pe::run(|pe| assert_eq!(pe.gpu.device().index(), 1));
            });
        }
    }
}

#[test]
fn a_mistake_names_the_pe_the_routine_and_the_cause() {
    Machine::pair().run(|pe| {
        let (raw, array, host) = (pe.raw.gpu().unwrap(), pe.zeros::<u64>(4), pe.shmem.alloc::<u64>(1).unwrap());
        let stream = pe.raw_stream();
        let (word, ctx, world, set) = (array.as_ptr(), pe.raw.context(), pe.raw.world(), SignalOp::Set(1));
        let sum = oxshmem::raw::Reducer::of::<u64, Sum>();
        // SAFETY: each call is refused.
        let refusals = unsafe {
            [
                (raw.signal(stream, ctx, word, set, 2), "PE 2 is out of range"),
                (raw.signal(stream, ctx, host[0].as_ptr(), set, 0), "is not in the GPU symmetric heap"),
                (raw.signal(stream, ctx, word.byte_add(4), set, 0), "is not aligned to 8 bytes"),
                (raw.put(stream, ctx, word.cast(), word.cast(), 1 << 40, 0), "past the end of the GPU heap"),
                (world.reduce(&sum, word.cast(), word.add(1).cast(), 2), "overlaps source"),
                (world.reduce(&sum, word.cast(), host[0].as_ptr().cast(), 1), "is not in the GPU symmetric heap"),
                (world.reduce(&sum, host[0].as_ptr().cast(), word.cast(), 1), "source is in the GPU heap, but dest is"),
                (world.collect(word.cast(), 8, word.add(2).cast(), 8).map(drop), "the PEs sent 16 bytes"),
            ]
        };
        for (result, expected) in refusals {
            let message = result.unwrap_err().to_string();
            assert!(message.contains(expected), "{message}");
        }
    });

    let output = Machine::pair().job().output(|| {
        Pe::run(|pe| match pe.me {
            0 => drop(pe.gpu.alloc::<u8>(1).unwrap()),
            _ => drop(pe.shmem.alloc::<u8>(1).unwrap()),
        })
    });
    assert!(output.status != 0 && output.stderr.contains("a GPU allocation"), "{}", output.stderr);

    let output = Machine::pair().job().output(|| {
        Pe::run(|pe| {
            let words = [pe.zeros::<u64>(1).as_ptr(), pe.shmem.alloc::<u64>(1).unwrap()[0].as_ptr()];
            let (word, sum) = (words[pe.me].cast(), oxshmem::raw::Reducer::of::<u64, Sum>());
            // SAFETY: the call is refused.
            unsafe { pe.raw.world().reduce(&sum, word, word, 1) }.unwrap();
        })
    });
    assert!(output.status != 0 && output.stderr.contains("8 bytes in the GPU heap"), "{}", output.stderr);
}

#[test]
fn check_mode_bounds_stream_calls_and_gpu_collectives() {
    Machine::pair().job().env("OXSHMEM_CHECK", "1").run(|| {
        Pe::run(|pe| {
            let (raw, word) = (pe.raw.gpu().unwrap(), pe.zeros::<u64>(1).as_ptr().cast());
            // SAFETY: each call is refused.
            let refusals = unsafe {
                let stream = pe.raw_stream();
                let sum = oxshmem::raw::Reducer::of::<u64, Sum>();
                [
                    raw.put(stream, pe.raw.context(), word, word, 9, 0),
                    raw.wait_until(stream, pe.raw.context(), pe.zeros::<u32>(1).as_ptr().cast(), Cmp::Eq, 0),
                    pe.raw.world().reduce(&sum, word, word, 2),
                ]
            };
            for message in refusals.map(|refusal| refusal.unwrap_err().to_string()) {
                assert!(message.contains("runs past its allocation"), "{message}");
            }
            assert_sums_work(pe.shmem, &pe.stream);
        })
    });
}

#[test]
fn a_failed_check_in_a_kernel_is_what_the_host_reports() {
    let output = Machine::pair().job().output(|| {
        Pe::run(|pe| {
            let module =
                pe.gpu.compile("checked.cu", &format!("#define OXSHMEM_DEVICE_CHECK{}", crate::kernels::SOURCE));
            let (module, ctx) = (module.unwrap(), pe.gpu.device_context(pe.shmem.world()).unwrap());
            let (send, inbox, to) = (module.kernel("send").unwrap(), pe.zeros::<i64>(1), [0, 9][pe.me]);
            // SAFETY: the arguments match, and the module is never dropped.
            unsafe { pe.stream.launch(send, oxshmem::gpu::Shape::linear(1, 1), &[&ctx, &inbox.as_ptr(), &to]) }
                .unwrap();
            std::process::exit(0);
        })
    });
    let expected = "oxshmem: PE 1: shmem_long_p: PE 9 is out of range";
    assert!(output.status == 1 && output.stderr.contains(expected), "{}: {}", output.status, output.stderr);
}
