//! Chooses the device, port and address through which a PE's kernels send, or says what is missing.

use std::net::Ipv6Addr;
use std::path::Path;

use oxshmem_sys::verbs::{self, Device, Gid, Port};

use super::nearest::nearness;
use crate::error::{Error, Result};
use crate::settings::NicName;

/// A port that will do.
#[derive(Clone, Debug)]
pub(crate) struct Choice {
    pub device: String,
    pub port: Port,
    pub gid: Gid,
}

impl Choice {
    /// The nearest to the GPU at `gpu_address` of the ports that are `named`, or of all if none is. The PEs of a node
    /// take equally near ones in turn, by their `place` there.
    pub fn for_gpu(named: &[NicName], gpu_address: &str, place: usize) -> Result<Self> {
        let devices = verbs::devices().map_err(|error| Error::NoNic(error.to_string()))?;
        let near = |device: &str| nearness(Path::new("/sys"), gpu_address, device);
        Self::among(&devices, named, near, place).map_err(Error::NoNic)
    }

    pub(super) fn among<N: Ord>(
        devices: &[Device],
        named: &[NicName],
        nearness: impl Fn(&str) -> N,
        place: usize,
    ) -> Result<Self, String> {
        if devices.is_empty() {
            return Err("libibverbs finds no RDMA device. It needs the mlx5_ib kernel module, libmlx5 (in Debian, \
                        ibverbs-providers) and, in a container, /dev/infiniband"
                .into());
        }
        let whole = |device: &Device| NicName { device: device.name.clone(), port: None, gid: None };
        let names = if named.is_empty() { devices.iter().map(whole).collect() } else { named.to_vec() };
        let offers: Vec<_> = names.iter().flat_map(|name| offers(devices, name)).collect();
        let mut usable: Vec<_> = offers.iter().flatten().map(|choice| (nearness(&choice.device), choice)).collect();
        // Nearest first, and otherwise in an order that is the same in every process.
        usable.sort_by(|(a, first), (b, second)| b.cmp(a).then_with(|| first.device.cmp(&second.device)));
        match usable.chunk_by(|a, b| a.0 == b.0).next() {
            Some(nearest) => Ok(nearest[place % nearest.len()].1.clone()),
            None => Err(offers.into_iter().filter_map(Result::err).collect::<Vec<_>>().join("; ")),
        }
    }
}

impl std::fmt::Display for Choice {
    /// As the setting would name it.
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(f, "{}:{}:{}", self.device, self.port.number, self.gid.index)
    }
}

/// Each port that `name` covers, or why it will not do.
fn offers(devices: &[Device], name: &NicName) -> Vec<Result<Choice, String>> {
    let refuse = |cause: String| vec![Err(format!("{} {cause}", name.device))];
    let ports = match devices.iter().find(|device| device.name == name.device) {
        Some(Device { mlx5: true, ports: Ok(ports), .. }) => ports,
        Some(Device { mlx5: true, ports: Err(error), .. }) => return refuse(format!("cannot be used: {error}")),
        Some(_) => return refuse("is not an mlx5 device (ConnectX-4 or later)".into()),
        None => {
            let all: Vec<_> = devices.iter().map(|device| device.name.as_str()).collect();
            return refuse(format!("is not among this node's devices, which are {}", all.join(", ")));
        }
    };
    let offer = |port: &Port| match address(port, name.gid) {
        Ok(gid) => Ok(Choice { device: name.device.clone(), port: port.clone(), gid }),
        Err(cause) => Err(format!("{} port {} {cause}", name.device, port.number)),
    };
    match ports
        .iter()
        .filter(|port| name.port.is_none_or(|number| number == port.number))
        .map(offer)
        .collect::<Vec<_>>()
    {
        offers if offers.is_empty() => refuse(format!("has no port {}", name.port.unwrap_or(1))),
        offers => offers,
    }
}

/// The port's address with that `index`, or else its best.
fn address(port: &Port, index: Option<u8>) -> Result<Gid, String> {
    // Many RoCE fabrics route only version 2 over IPv4, and none routes a link-local address.
    let link_local = |ip: Ipv6Addr| ip.to_ipv4_mapped().map_or(ip.is_unicast_link_local(), |ip| ip.is_link_local());
    let flaws = |gid: &&Gid| {
        port.ethernet.then(|| (!gid.routable, link_local(gid.address), gid.address.to_ipv4_mapped().is_none()))
    };
    let best = port.gids.iter().filter(|gid| index.is_none_or(|index| index == gid.index)).min_by_key(flaws);
    match (best, index) {
        _ if !port.active => Err("is not active".into()),
        _ if !port.atomics => Err("has no atomics in the host's byte order".into()),
        (Some(gid), _) => Ok(*gid),
        (None, Some(index)) => Err(format!("has no GID {index}")),
        (None, None) => Err("has no address in this network namespace".into()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn port(number: u8, gids: &[(&str, bool)]) -> Port {
        let gid = |(index, &(ip, routable)): (u8, &(&str, bool))| Gid { index, address: ip.parse().unwrap(), routable };
        let (ethernet, gids) = (gids.iter().any(|gid| gid.1), (0..).zip(gids).map(gid).collect());
        Port { number, active: true, atomics: true, ethernet, gids, ..Port::default() }
    }

    fn infiniband(number: u8) -> Port {
        port(number, &[("fe80::1", false), ("fec0::1", false)])
    }

    fn mlx5(name: &str, ports: Vec<Port>) -> Device {
        Device { name: name.into(), mlx5: true, ports: Ok(ports) }
    }

    /// A device is as near as the first digit of its name says.
    fn choose(devices: &[Device], setting: &str, place: usize) -> String {
        let named = crate::settings::nics(setting).unwrap().unwrap();
        let nearness = |name: &str| name.chars().find(char::is_ascii_digit);
        Choice::among(devices, &named, nearness, place).map_or_else(|cause| cause, |choice| choice.to_string())
    }

    #[test]
    fn the_nearest_usable_ports_are_taken_in_turn() {
        let down = Port { active: false, ..infiniband(1) };
        let devices = [
            mlx5("n1", vec![infiniband(1), infiniband(2)]),
            mlx5("n2b", vec![infiniband(1)]),
            mlx5("n3", vec![down]),
            mlx5("n2a", vec![infiniband(1)]),
        ];
        assert_eq!([0, 1, 2].map(|place| choose(&devices, "on", place)), ["n2a:1:0", "n2b:1:0", "n2a:1:0"]);
        assert_eq!([0, 1].map(|place| choose(&devices, "n1,n3,absent", place)), ["n1:1:0", "n1:2:0"]);
        assert_eq!(choose(&devices, "n1:2:1", 0), "n1:2:1");
    }

    #[test]
    fn roce_prefers_version_2_and_then_an_address_that_is_routed() {
        let table = [
            ("fe80::1", false),
            ("::ffff:192.0.2.1", false),
            ("fe80::1", true),
            ("2001:db8::1", true),
            ("::ffff:169.254.0.1", true),
            ("::ffff:192.0.2.1", true),
        ];
        for (entries, best) in [(6, "n:1:5"), (5, "n:1:3"), (3, "n:1:2")] {
            assert_eq!(choose(&[mlx5("n", vec![port(1, &table[..entries])])], "1", 0), best);
        }
    }

    #[test]
    fn every_device_and_port_that_will_not_do_is_given_its_reason() {
        let ports =
            vec![Port { active: false, ..infiniband(1) }, Port { atomics: false, ..infiniband(2) }, port(3, &[])];
        let devices = [
            Device { mlx5: false, ..mlx5("efa_0", vec![infiniband(1)]) },
            Device { ports: Err(std::io::Error::other("permission denied")), ..mlx5("mlx5_0", vec![]) },
            mlx5("mlx5_1", ports),
        ];
        assert_eq!(
            choose(&devices, "1", 0),
            "efa_0 is not an mlx5 device (ConnectX-4 or later); mlx5_0 cannot be used: permission denied; \
             mlx5_1 port 1 is not active; mlx5_1 port 2 has no atomics in the host's byte order; \
             mlx5_1 port 3 has no address in this network namespace"
        );
        assert_eq!(
            choose(&devices, "ib0, mlx5_1:4, mlx5_1:3:7", 0),
            "ib0 is not among this node's devices, which are efa_0, mlx5_0, mlx5_1; mlx5_1 has no port 4; \
             mlx5_1 port 3 has no GID 7"
        );
        assert!(choose(&[], "mlx5_0", 0).starts_with("libibverbs finds no RDMA device"));
    }
}
