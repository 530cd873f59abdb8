//! The host side of the GPU interface, on the simulated driver in `driver/`; or with `OXSHMEM_TEST_GPU` set to a list of
//! job sizes, as `run.sh` does, on this machine's GPUs.

mod collectives;
mod heap;
mod kernels;
mod lifecycle;
mod machine;
mod network;
mod nic;
mod stuck;
#[cfg(feature = "trace")]
mod trace;
mod transfers;

use machine::{Machine, Pe};

/// Makes a test of each behaviour, and a function of them all in a row. A real GPU takes seconds to start, so `run.sh`
/// runs only that.
macro_rules! behaviours {
    ($($module:ident::$name:ident,)*) => {
        mod each {
            $(#[test]
            fn $name() {
                crate::Machine::all().iter().for_each(|machine| machine.run(crate::$module::$name));
            })*
        }

        fn every_behaviour(pe: &Pe) {
            $(let start = std::time::Instant::now();
            $module::$name(pe);
            pe.shmem.barrier_all();
            if pe.me == 0 {
                eprintln!("{} PEs: {} ({:.0?})", pe.n, stringify!($name), start.elapsed());
            })*
        }
    };
}

#[test]
fn every_behaviour_holds_after_the_others() {
    Machine::widest().iter().for_each(|machine| machine.run(every_behaviour));
}

behaviours! {
    transfers::host_calls_move_every_size_from_every_kind_of_memory,
    transfers::strided_host_calls_touch_only_their_blocks,
    transfers::atomics_return_the_old_value_and_spare_their_neighbours,
    transfers::host_atomics_are_atomic_with_those_of_kernels,
    transfers::stream_transfers_move_any_size_at_any_offset,
    transfers::every_payload_is_there_when_the_signals_add_up,
    transfers::a_wait_holds_its_stream_and_not_the_host,
    transfers::threads_may_share_a_stream,
    collectives::reductions_and_scans_give_what_the_host_gives,
    collectives::gathers_put_blocks_in_team_order,
    collectives::host_collectives_accept_gpu_memory,
    collectives::a_graph_is_right_on_every_replay,
    collectives::work_areas_are_reused_after_teams_are_destroyed,
    kernels::a_programs_kernel_reaches_its_peers,
    kernels::more_blocks_than_can_be_resident_are_refused,
    heap::the_heap_grows_without_moving,
    heap::offsets_past_4_gib_are_not_truncated,
    heap::exhaustion_is_an_error_on_every_pe_and_the_job_goes_on,
}
