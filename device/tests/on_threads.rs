//! Builds the test kernels as plain C++ and runs them with CPU threads as lanes.

use std::fmt::Display;
use std::mem::offset_of;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};
use std::sync::LazyLock;

use oxshmem_device::{Chunk, Context, ErrorRecord, Network, Peer, Queue, Team};
use oxshmem_sys::skip;

/// Builds `tests/NAME.cpp` with checks, and with a trap on undefined behaviour such as a misaligned access.
fn build(name: &str) -> Option<PathBuf> {
    let program = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("device-{name}"));
    let status = Command::new("c++")
        .current_dir(env!("CARGO_MANIFEST_DIR"))
        .args(["-std=c++17", "-O1", "-Wall", "-Wextra", "-Werror", "-pthread", "-DOXSHMEM_DEVICE_CHECK", "-I."])
        .args(["-fsanitize=alignment,shift-exponent,integer-divide-by-zero", "-fsanitize-undefined-trap-on-error"])
        .args([&format!("tests/{name}.cpp"), "-o"])
        .arg(&program)
        .status()
        .ok()?;
    assert!(status.success(), "{name}.cpp does not compile");
    Some(program)
}

static PROGRAM: LazyLock<Option<PathBuf>> = LazyLock::new(|| build("on_threads"));

/// Whether rdma-core's header is installed. If not, says that the test is skipped.
fn has_mlx5dv() -> bool {
    let found = Command::new("c++").args(["-E", "-xc++", "-include", "infiniband/mlx5dv.h", "/dev/null"]).output();
    let found = found.is_ok_and(|output| output.status.success());
    if !found {
        skip("mlx5dv.h (Debian: libibverbs-dev)");
    }
    found
}

/// Runs the program, or says that the test is skipped.
fn run(arguments: &str) -> Option<(Output, String)> {
    let Some(program) = &*PROGRAM else {
        skip("a C++ compiler (Debian: g++)");
        return None;
    };
    let output = Command::new("timeout").arg("300").arg(program).args(arguments.split(' ')).output().unwrap();
    let text = String::from_utf8_lossy(&output.stdout).into_owned();
    Some((output, text))
}

fn suite(pes: impl Display, [x, y, z]: [u32; 3], warp: u32, effort: u32) {
    let Some((output, text)) = run(&format!("{pes} {x} {y} {z} {warp} {effort}")) else { return };
    assert!(output.status.success() && text.contains("tests ran"), "{}\n{text}", output.status);
}

#[test]
fn every_alignment_and_many_sizes_work_on_two_pes() {
    suite(2, [3, 1, 1], 32, 256);
}

#[test]
fn a_2d_block_with_a_partial_warp_of_32_works_on_three_pes() {
    suite(3, [7, 5, 1], 32, 1);
}

#[test]
fn a_3d_block_with_a_partial_wave_of_64_works() {
    suite(2, [11, 3, 2], 64, 1);
}

#[test]
fn a_full_wave_of_64_works_on_a_single_pe() {
    suite(1, [64, 1, 1], 64, 1);
}

#[test]
fn a_block_with_fewer_threads_than_pes_works() {
    suite(8, [2, 1, 1], 32, 16);
}

#[test]
fn requests_have_the_known_bytes_and_those_of_rdma_core() {
    let Some(program) = has_mlx5dv().then(|| build("encoder")).flatten() else { return };
    let output = Command::new("timeout").arg("60").arg(program).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stdout));
}

#[test]
fn unequal_nodes_work_through_model_nics() {
    if has_mlx5dv() {
        suite("2+1+3", [3, 1, 1], 32, 4);
    }
}

#[test]
fn warps_that_post_in_companies_work_on_pes_that_map_nobody() {
    if has_mlx5dv() {
        suite("1+1", [5, 1, 1], 4, 32);
    }
}

#[test]
fn a_failed_request_ends_the_kernel_that_waits_for_it() {
    let refused =
        "shmem_long_g: a request to PE 1 failed: the address is not in the target's GPU heap (mlx5 syndrome 0x13)";
    let Some((output, text)) = has_mlx5dv().then(|| run("misuse 12 1+1")).flatten() else { return };
    assert_eq!((output.status.code(), &*text), (Some(3), refused));
}

#[test]
fn checks_name_the_routine_and_the_cause() {
    let expected = [
        ("shmem_long_p", "PE 2 is out of range: the team has PEs 0 to 1"),
        ("shmemx_putmem_block", "PE -1 is out of range"),
        ("shmem_long_put: dest 0x", "(8 bytes) is not in the GPU symmetric heap. Allocate it with shmemx_gpu_malloc."),
        ("shmem_long_get: source 0x", "is not in the GPU symmetric heap"),
        ("shmem_long_iput", "8 strides of 2305843009213693952 elements take dest out of the GPU symmetric heap"),
        ("shmem_long_atomic_add", "4 is not aligned to 8 bytes"),
        ("shmemx_signal_op", "sig_op 9 is neither"),
        ("shmem_long_wait_until", "cmp 99 is none of"),
        ("shmemx_long_broadcast_block", "PE 2 is out of range"),
        ("shmemx_long_sum_reduce_block: source 0x", "is not in the GPU symmetric heap"),
        ("shmem_long_wait_until", "gave up after 50 ms"),
        ("shmemx_barrier_all_block", "of waiting for the team's PE 1"),
    ];
    for (number, (routine, cause)) in expected.into_iter().enumerate() {
        let Some((output, text)) = run(&format!("misuse {number}")) else { return };
        assert!(
            output.status.code() == Some(3) && text.starts_with(routine) && text.contains(cause),
            "{number}: {text}"
        );
    }
}

#[test]
fn rust_and_the_header_agree_on_every_record() {
    macro_rules! offsets {
        ($record:ty: $($field:ident)*) => { &[$((stringify!($field), offset_of!($record, $field))),*][..] };
    }
    let context = offsets!(Context: heap heap_stride heap_size error world_work timeout_ns world_pe world_size my_pe
        n_pes start stride peers network);
    let rest = [
        ("work", offset_of!(Team, work)),
        ("collect_bytes", oxshmem_device::WORK_COLLECT_BYTES),
        ("host", oxshmem_device::WORK_HOST_OFFSET),
        ("host_bytes", oxshmem_device::WORK_HOST_BYTES),
        ("work_bytes", oxshmem_device::WORK_BYTES),
        ("team_bytes", size_of::<Team>()),
        ("error_bytes", size_of::<ErrorRecord>()),
        ("max_team_pes", oxshmem_device::MAX_TEAM_PES),
        ("max_threads", oxshmem_device::launch_shape(usize::MAX, 1).1 as usize),
    ];
    let rings = [
        offsets!(Network: queues chunks world heap heap_stride error timeout_ns n_queues global_key inline_bytes
            big_endian_replies),
        offsets!(Queue: ring record doorbell completions landing marks depth number n_completions landing_key
            landing_bytes),
        offsets!(Peer: distance node_first node_last),
        offsets!(Chunk: end rkeys lkey),
        &[
            ("syndrome", oxshmem_device::COMPLETION_SYNDROME),
            ("word", oxshmem_device::COMPLETION_WORD),
            ("queue_bytes", size_of::<Queue>()),
            ("chunk_bytes", size_of::<Chunk>()),
            ("unmapped", Peer::UNMAPPED as usize),
            ("max_inline", oxshmem_device::MAX_INLINE_BYTES),
        ],
    ];
    let Some((_, text)) = run("layout") else { return };
    let all = [context, &rest, &rings.concat()].concat();
    assert_eq!(text, all.iter().map(|(name, value)| format!("{name} {value}\n")).collect::<String>());
}
