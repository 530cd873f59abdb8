//! How near an RDMA device is to a GPU, by their places in sysfs's tree of PCI devices.

use std::fs;
use std::path::Path;

/// Greater is nearer: the PCI bridges that lie above both, and then whether they are on one NUMA node. A device that
/// sysfs does not place, as in some virtual machines, is as far as any.
pub(super) fn nearness(sysfs: &Path, gpu_address: &str, device: &str) -> (usize, bool) {
    let gpu = sysfs.join("bus/pci/devices").join(gpu_address).canonicalize();
    let nic = sysfs.join("class/infiniband").join(device).join("device").canonicalize();
    let (Ok(gpu), Ok(nic)) = (gpu, nic) else { return (0, false) };
    let shared = gpu.iter().zip(&nic).take_while(|(ours, theirs)| ours == theirs);
    // A root complex is named as in `pci0000:16`, and a bridge as in `0000:16:02.0`.
    let bridges = shared.filter(|(part, _)| part.as_encoded_bytes().contains(&b':')).count();
    let node = |device: &Path| fs::read_to_string(device.join("numa_node")).ok()?.trim().parse::<usize>().ok();
    (bridges, node(&gpu).is_some_and(|node_of_gpu| node(&nic) == Some(node_of_gpu)))
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    const GPU: &str = "0000:1b:00.0";

    /// A tree with the GPU behind a switch, and a NIC at each of `places`. Their nearness, in that order.
    fn nearness_of(gpu_node: i32, places: &[(&str, i32)]) -> Vec<(usize, bool)> {
        let sysfs = tempfile::tempdir().unwrap();
        let add = |place: &str, node: i32, link: String| {
            let (device, link) = (sysfs.path().join("devices").join(place), sysfs.path().join(link));
            fs::create_dir_all(&device).unwrap();
            fs::write(device.join("numa_node"), format!("{node}\n")).unwrap();
            fs::create_dir_all(link.parent().unwrap()).unwrap();
            symlink(device, link).unwrap();
        };
        add(
            &format!("pci0000:16/0000:16:02.0/0000:17:00.0/0000:18:00.0/{GPU}"),
            gpu_node,
            format!("bus/pci/devices/{GPU}"),
        );
        let nic = |(index, &(place, node))| {
            add(place, node, format!("class/infiniband/mlx5_{index}/device"));
            nearness(sysfs.path(), GPU, &format!("mlx5_{index}"))
        };
        places.iter().enumerate().map(nic).collect()
    }

    #[test]
    fn a_switch_beats_a_root_complex_which_beats_a_socket_which_beats_the_other_socket() {
        let places = [
            ("pci0000:16/0000:16:02.0/0000:17:00.0/0000:18:01.0/0000:1c:00.0", 0),
            ("pci0000:16/0000:16:04.0/0000:20:00.0", 0),
            ("pci0000:37/0000:37:02.0/0000:38:00.0", 0),
            ("pci0000:97/0000:97:02.0/0000:98:00.0", 1),
        ];
        assert_eq!(nearness_of(0, &places), [(3, true), (1, true), (0, true), (0, false)]);
    }

    #[test]
    fn what_sysfs_does_not_place_is_no_nearer_than_anything() {
        assert_eq!(nearness_of(-1, &[("pci0000:37/0000:38:00.0", -1), ("virtual/net/eth0", -1)]), [(0, false); 2]);
        assert_eq!(nearness(tempfile::tempdir().unwrap().path(), GPU, "mlx5_0"), (0, false));
    }
}
