//! Shares out the CPUs that this process may use among the PEs.

use std::fs;

use nix::sched::{CpuSet, sched_getaffinity};
use nix::unistd::Pid;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Cpu {
    package: usize,
    /// The lowest CPU of its core.
    core: usize,
    id: usize,
}

/// Each PE's CPUs, or none if there are too few. All are given out, so that a PE's own threads have room.
pub(crate) fn plan(pes: usize) -> Vec<CpuSet> {
    let Ok(allowed) = sched_getaffinity(Pid::from_raw(0)) else { return Vec::new() };
    let ids: Vec<_> = (0..CpuSet::count()).filter(|&id| allowed.is_set(id) == Ok(true)).collect();
    if pes == 1 || pes > ids.len() {
        return Vec::new();
    }
    let to_set = |ids: Vec<usize>| {
        let mut set = CpuSet::new();
        ids.into_iter().for_each(|id| set.set(id).expect("it came from such a set"));
        set
    };
    share(ids.into_iter().map(describe).collect(), pes).into_iter().map(to_set).collect()
}

fn describe(id: usize) -> Cpu {
    let first_number = |name| {
        let text = fs::read_to_string(format!("/sys/devices/system/cpu/cpu{id}/topology/{name}")).ok()?;
        text.split([',', '-', '\n']).next()?.parse().ok()
    };
    let package = first_number("physical_package_id").unwrap_or(0);
    Cpu { package, core: first_number("thread_siblings_list").unwrap_or(id), id }
}

/// Gives neighbouring PEs neighbouring CPUs, in whole cores if there is one for each.
fn share(mut cpus: Vec<Cpu>, pes: usize) -> Vec<Vec<usize>> {
    cpus.sort();
    let mut units: Vec<_> = cpus.chunk_by(|a, b| a.core == b.core).collect();
    if units.len() < pes {
        units = cpus.chunks(1).collect();
    }
    let start = |pe| pe * units.len() / pes;
    (0..pes).map(|pe| units[start(pe)..start(pe + 1)].concat().iter().map(|cpu| cpu.id).collect()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Two packages with interleaved numbers, two cores in each, two threads in each core.
    fn machine() -> Vec<Cpu> {
        (0..8).map(|id| Cpu { package: id % 2, core: id % 4, id }).collect()
    }

    #[test]
    fn pes_get_whole_packages_and_cores_where_they_suffice() {
        assert_eq!(share(machine(), 2), [[0, 4, 2, 6], [1, 5, 3, 7]]);
        assert_eq!(share(machine(), 3), [&[0, 4][..], &[2, 6], &[1, 5, 3, 7]]);
    }

    #[test]
    fn cores_are_split_only_when_pes_outnumber_them() {
        assert_eq!(share(machine(), 8), [[0], [4], [2], [6], [1], [5], [3], [7]]);
    }
}
