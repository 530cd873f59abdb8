//! How much memory, address space and processor this process can have.

use std::fs;
use std::io;
use std::path::Path;

use nix::sched::{CpuSet, sched_getaffinity};
use nix::sys::resource::{Resource, getrlimit};
use nix::unistd::Pid;

use crate::mapping::Mapping;

/// The machine's memory and swap, in bytes.
pub fn total_memory() -> io::Result<usize> {
    let info = nix::sys::sysinfo::sysinfo()?;
    Ok((info.ram_total() + info.swap_total()) as usize)
}

/// How many more bytes can be touched before the kernel, or a control group's limit, has to kill a process.
pub fn available_memory() -> io::Result<usize> {
    let meminfo = fs::read_to_string("/proc/meminfo")?;
    let kib = |key| field(&meminfo, key).ok_or_else(|| io::Error::other(format!("/proc/meminfo has no {key}")));
    let machine = (kib("MemAvailable:")? + kib("SwapFree:")?) * 1024;
    let membership = fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
    Ok(cgroup_headroom(Path::new("/sys/fs/cgroup"), &membership).map_or(machine, |headroom| headroom.min(machine)))
}

/// The least room under the limits of the memory control group in `membership` and its ancestors, if any has a limit.
fn cgroup_headroom(mount: &Path, membership: &str) -> Option<usize> {
    let headroom_of = |line: &str| {
        let (controllers, group) = line.split_once(':')?.1.split_once(':')?;
        let (mount, limit, usage, cache) = match controllers {
            "" => (mount.to_owned(), "memory.max", "memory.current", ["active_file", "inactive_file"]),
            "memory" => {
                let cache = ["total_active_file", "total_inactive_file"];
                (mount.join("memory"), "memory.limit_in_bytes", "memory.usage_in_bytes", cache)
            }
            _ => return None,
        };
        let headroom_at = |group: &Path| {
            let read = |name| fs::read_to_string(mount.join(group).join(name)).ok();
            let number = |name| read(name)?.trim().parse::<usize>().ok();
            let (limit, usage, stat) = (number(limit)?, number(usage)?, read("memory.stat")?);
            let reclaimable: usize = cache.iter().filter_map(|key| field(&stat, key)).sum();
            Some(limit.saturating_sub(usage.saturating_sub(reclaimable)))
        };
        Path::new(group.trim_start_matches('/')).ancestors().filter_map(headroom_at).min()
    };
    membership.lines().filter_map(headroom_of).min()
}

/// The number after `key` in lines of the form "key number".
fn field(text: &str, key: &str) -> Option<usize> {
    text.lines().find_map(|line| {
        let mut words = line.split_whitespace();
        if words.next()? == key { words.next()?.parse().ok() } else { None }
    })
}

/// The largest of `wanted`, its half, its quarter and so on that is free as one range of addresses. Trying covers
/// `ulimit -v`, narrow page tables and tools such as Valgrind alike.
pub fn free_address_space(wanted: usize) -> usize {
    std::iter::successors(Some(wanted), |len| Some(len / 2))
        .find(|&len| len == 0 || Mapping::reserve(len).is_ok())
        .unwrap_or_default()
}

/// The most bytes that a file, and so a piece of shared memory, may have.
pub fn largest_file() -> usize {
    getrlimit(Resource::RLIMIT_FSIZE).map_or(usize::MAX, |(limit, _)| limit as usize)
}

/// A sentence to append to `cause`, if a limit of this process explains it. It has no full stop of its own.
pub fn remedy(cause: &io::Error) -> &'static str {
    match cause.raw_os_error() {
        Some(libc::EMFILE | libc::ETOOMANYREFS) => ". Raise the limit on open files (ulimit -n)",
        // What starting a thread or a process fails with.
        Some(libc::EAGAIN) => ". Raise the limit on processes (ulimit -u) or on addresses (ulimit -v)",
        _ => "",
    }
}

/// The processors on which the calling thread may run.
pub fn allowed_cpus() -> io::Result<Vec<usize>> {
    let set = sched_getaffinity(Pid::from_raw(0))?;
    Ok((0..CpuSet::count()).filter(|&cpu| set.is_set(cpu) == Ok(true)).collect())
}

/// Tells this running kernel from all others: containers on one machine share it, whatever their host names.
pub fn boot_id() -> io::Result<String> {
    fs::read_to_string("/proc/sys/kernel/random/boot_id")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn tree(files: &[(&str, &str)]) -> tempfile::TempDir {
        let root = tempfile::tempdir().unwrap();
        for (name, text) in files {
            let path = root.path().join(name);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text).unwrap();
        }
        root
    }

    #[test]
    fn an_ancestors_limit_counts_and_file_cache_is_free() {
        let root = tree(&[
            ("job/memory.max", "1000\n"),
            ("job/memory.current", "700\n"),
            ("job/memory.stat", "anon 400\nactive_file 100\ninactive_file 200\n"),
            ("job/step/memory.max", "max\n"),
            ("job/step/memory.current", "10\n"),
            ("job/step/memory.stat", ""),
        ]);
        assert_eq!(cgroup_headroom(root.path(), "0::/job/step\n"), Some(600));
        assert_eq!(cgroup_headroom(root.path(), "0::/other\n"), None);
    }

    #[test]
    fn version_1_limits_count() {
        let root = tree(&[
            ("memory/job/memory.limit_in_bytes", "1000\n"),
            ("memory/job/memory.usage_in_bytes", "900\n"),
            ("memory/job/memory.stat", "total_inactive_file 50\n"),
        ]);
        assert_eq!(cgroup_headroom(root.path(), "5:cpu:/x\n4:memory:/job\n"), Some(150));
    }
}
