//! NUMA without libnuma: the topology from sysfs, and placing memory and threads by system call.

use std::io;
use std::path::{Path, PathBuf};

use nix::errno::Errno;
use nix::sched::{CpuSet, sched_getaffinity, sched_setaffinity};
use nix::unistd::Pid;

/// One NUMA node.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Node {
    /// Its number. Numbers may have gaps.
    pub id: usize,
    /// Its CPUs; none for a node that is only memory.
    pub cpus: Vec<usize>,
    /// Whether it has memory of its own.
    pub has_memory: bool,
    /// Its distance to each node, in the order of [`Topology::nodes`].
    pub distances: Vec<usize>,
}

/// The machine's nodes.
pub struct Topology {
    sysfs: PathBuf,
    nodes: Vec<Node>,
}

impl Topology {
    /// This machine's. It has no nodes if the kernel lacks NUMA or sysfs is hidden.
    pub fn of_machine() -> Self {
        Self::read(Path::new("/sys"))
    }

    fn read(sysfs: &Path) -> Self {
        let folder = sysfs.join("devices/system/node");
        let numbers = |file: &str| parse_list(&std::fs::read_to_string(folder.join(file)).unwrap_or_default());
        let with_memory = numbers("has_memory");
        let node = |id| Node {
            id,
            cpus: numbers(&format!("node{id}/cpulist")),
            has_memory: with_memory.contains(&id),
            distances: numbers(&format!("node{id}/distance")),
        };
        Self { sysfs: sysfs.into(), nodes: numbers("online").into_iter().map(node).collect() }
    }

    /// The nodes that are online.
    pub fn nodes(&self) -> &[Node] {
        &self.nodes
    }

    /// The node with both CPUs and memory that is closest to a PCI device, if the firmware says where the device is.
    pub fn closest_to(&self, pci_address: &str) -> Option<&Node> {
        let file = self.sysfs.join("bus/pci/devices").join(pci_address).join("numa_node");
        let id: usize = std::fs::read_to_string(file).ok()?.trim().parse().ok()?;
        let attached = self.nodes.iter().find(|node| node.id == id)?;
        let hosts = self.nodes.iter().zip(&attached.distances);
        let hosts = hosts.filter(|(node, _)| node.has_memory && !node.cpus.is_empty());
        hosts.min_by_key(|(_, distance)| **distance).map(|(node, _)| node)
    }
}

/// The numbers in one of the kernel's lists, such as "0-3,8" or "10 21".
fn parse_list(text: &str) -> Vec<usize> {
    let range = |item: &str| {
        let (first, last) = item.split_once('-').unwrap_or((item, item));
        Some(first.parse().ok()?..=last.parse().ok()?)
    };
    text.trim().split([',', ' ']).filter_map(range).flatten().collect()
}

/// Asks that the pages of `memory`, which nothing has touched yet, come from `node` while it has room.
///
/// Where that is forbidden, by a container's system call filter or by a cpuset without that node, pages come from
/// wherever they would have.
pub fn prefer_node(memory: &mut [u8], node: usize) -> io::Result<()> {
    const BITS: usize = libc::c_ulong::BITS as usize;
    let mut mask: Vec<libc::c_ulong> = vec![0; node / BITS + 1];
    mask[node / BITS] = 1 << (node % BITS);
    // The kernel reads one bit fewer than it is told.
    let bits = mask.len() * BITS + 1;
    // SAFETY: the mask has that many bits, and a policy changes no contents.
    let result = unsafe {
        libc::syscall(libc::SYS_mbind, memory.as_mut_ptr(), memory.len(), libc::MPOL_PREFERRED, mask.as_ptr(), bits, 0)
    };
    match Errno::result(result) {
        Ok(_) | Err(Errno::EPERM | Errno::ENOSYS | Errno::EINVAL) => Ok(()),
        Err(errno) => Err(errno.into()),
    }
}

/// The node that holds the page of `byte`, if the kernel will say.
pub fn node_of(byte: &u8) -> Option<usize> {
    const NODE_OF_ADDRESS: libc::c_ulong = 0b11; // MPOL_F_NODE | MPOL_F_ADDR
    let (mut node, no_mask): (libc::c_int, _) = (0, std::ptr::null_mut::<libc::c_ulong>());
    // SAFETY: the kernel stores one `int`.
    let result = unsafe { libc::syscall(libc::SYS_get_mempolicy, &mut node, no_mask, 0usize, byte, NODE_OF_ADDRESS) };
    (result == 0).then_some(node as usize)
}

/// Confines the calling thread, and those that it starts later, to the CPUs of `node` that it may already use.
/// If there are none it stays as it is. Returns whether it was bound.
pub fn bind_thread(node: &Node) -> io::Result<bool> {
    let this_thread = Pid::from_raw(0);
    let allowed = sched_getaffinity(this_thread)?;
    let mut both = CpuSet::new();
    node.cpus.iter().filter(|&&cpu| allowed.is_set(cpu) == Ok(true)).try_for_each(|&cpu| both.set(cpu))?;
    let any = both != CpuSet::new();
    if any {
        sched_setaffinity(this_thread, &both)?;
    }
    Ok(any)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Two sockets. Node 1 has CPUs and no memory, node 8 has memory and no CPUs, and nodes 3 to 7 do not exist.
    fn made_up_machine() -> (tempfile::TempDir, Topology) {
        let root = tempfile::tempdir().unwrap();
        let write = |path: String, text: &str| {
            let path = root.path().join(path);
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            std::fs::write(path, format!("{text}\n")).unwrap();
        };
        write("devices/system/node/online".into(), "0-2,8");
        write("devices/system/node/has_memory".into(), "0,2,8");
        let nodes = [
            (0, "0-1,6", "10 12 32 80"),
            (1, "2-3", "12 10 32 80"),
            (2, "4-5,7", "32 32 10 40"),
            (8, "", "80 80 40 10"),
        ];
        for (id, cpus, distances) in nodes {
            write(format!("devices/system/node/node{id}/cpulist"), cpus);
            write(format!("devices/system/node/node{id}/distance"), distances);
        }
        for (bus, node) in [("0a", "0"), ("1b", "1"), ("2c", "2"), ("8d", "8"), ("ff", "-1")] {
            write(format!("bus/pci/devices/0000:{bus}:00.0/numa_node"), node);
        }
        let topology = Topology::read(root.path());
        (root, topology)
    }

    #[test]
    fn nodes_are_read_with_gaps_in_their_numbers_and_cpus() {
        let nodes: Vec<_> = made_up_machine().1.nodes.into_iter().map(|n| (n.id, n.cpus, n.has_memory)).collect();
        assert_eq!(
            nodes,
            [(0, vec![0, 1, 6], true), (1, vec![2, 3], false), (2, vec![4, 5, 7], true), (8, vec![], true)]
        );
    }

    #[test]
    fn a_device_gets_the_closest_node_that_has_cpus_and_memory() {
        let (_root, topology) = made_up_machine();
        let closest = |bus| topology.closest_to(&format!("0000:{bus}:00.0")).map(|node| node.id);
        assert_eq!(["0a", "1b", "2c", "8d", "ff", "99"].map(closest), [Some(0), Some(0), Some(2), Some(2), None, None]);
    }

    #[test]
    fn a_machine_without_sysfs_has_no_nodes() {
        assert_eq!(Topology::read(Path::new("/dev/null")).nodes(), []);
    }

    #[test]
    fn binding_stays_inside_the_mask_that_the_thread_has() {
        let cpus = || {
            let mask = sched_getaffinity(Pid::from_raw(0)).unwrap();
            (0..CpuSet::count()).filter(|&cpu| mask.is_set(cpu).unwrap()).collect::<Vec<_>>()
        };
        let bind = |cpus| bind_thread(&Node { id: 0, cpus, has_memory: true, distances: vec![] }).unwrap();
        let all = cpus();
        assert!(bind(vec![all[0], 1 << 20]));
        assert_eq!(cpus(), all[..1]);
        assert!(bind(all.clone()));
        assert!(!bind(all[1..].to_vec()));
        assert_eq!(cpus(), all[..1]);
    }

    #[test]
    fn memory_comes_from_the_preferred_node_and_an_absent_node_does_no_harm() {
        let mut memory = memmap2::MmapMut::map_anon(1 << 20).unwrap();
        let Some(node) = node_of(&Box::new(1)) else { return crate::skip("a kernel that allows get_mempolicy") };
        prefer_node(&mut memory, 1000).unwrap();
        prefer_node(&mut memory, node).unwrap();
        memory.fill(1);
        assert_eq!(node_of(&memory[0]), Some(node));
        let policy = format!("{:x} prefer:{node} ", memory.as_ptr() as usize);
        assert!(std::fs::read_to_string("/proc/self/numa_maps").unwrap().contains(&policy));
    }
}
