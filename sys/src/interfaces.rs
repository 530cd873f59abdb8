//! This host's network addresses: which to offer to peers, and which of a peer's to try first.

use std::cmp::Reverse;
use std::net::IpAddr;
use std::{fs, io};

use nix::ifaddrs::getifaddrs;
use nix::net::if_::InterfaceFlags;
use nix::sys::socket::SockaddrStorage;

/// Interfaces that usually lead only to this host's own containers and guests.
const INWARD: [&str; 7] = ["docker", "br-", "virbr", "cni", "flannel", "lxcbr", "podman"];

/// One address of an interface that is up.
#[derive(Clone, Debug, PartialEq)]
pub struct Interface {
    /// Such as `eth0`.
    pub name: String,
    /// Never an IPv6 link-local one, which means nothing to another host.
    pub address: IpAddr,
    /// The length of its subnet's prefix, in bits.
    pub prefix: u8,
}

/// The addresses to offer, best first; never empty.
///
/// `choice` is the value of `OXSHMEM_IFACE`: names (`ib0`, `ib*`), addresses or subnets (`10.0.0.0/8`), with commas
/// between them, in order of preference. After a leading `^` they are those to avoid. Otherwise faster links come
/// first, and loopback is offered only when there is nothing else.
pub fn candidates(choice: Option<&str>) -> io::Result<Vec<Interface>> {
    let up = getifaddrs()?.filter(|entry| entry.flags.contains(InterfaceFlags::IFF_UP)).filter_map(|entry| {
        let address = ip(entry.address?).filter(|ip| !matches!(ip, IpAddr::V6(v6) if v6.is_unicast_link_local()))?;
        let prefix = bits(ip(entry.netmask?)?).count_ones() as u8;
        let no_carrier = !entry.flags.contains(InterfaceFlags::IFF_RUNNING);
        Some((no_carrier, Interface { name: entry.interface_name, address, prefix }))
    });
    let mut all: Vec<_> = up.collect();
    all.sort_by_cached_key(|(no_carrier, Interface { name, address, .. })| {
        let speed = fs::read_to_string(format!("/sys/class/net/{name}/speed")).ok();
        let speed = speed.and_then(|text| text.trim().parse::<u32>().ok());
        (*no_carrier, INWARD.iter().any(|inward| name.starts_with(inward)), address.is_ipv6(), Reverse(speed))
    });
    choose(&Vec::from_iter(all.into_iter().map(|(_, interface)| interface)), choice.unwrap_or_default().trim())
}

fn choose(all: &[Interface], choice: &str) -> io::Result<Vec<Interface>> {
    let patterns: Vec<_> = choice.trim_start_matches('^').split(',').map(str::trim).collect();
    let position = |interface: &Interface| patterns.iter().position(|pattern| interface.matches(pattern));
    let avoiding = choice.is_empty() || choice.starts_with('^');
    let mut chosen: Vec<_> =
        all.iter().filter(|interface| position(interface).is_none() == avoiding).cloned().collect();
    chosen.sort_by_key(position);
    if avoiding && chosen.iter().any(|interface| !interface.address.is_loopback()) {
        chosen.retain(|interface| !interface.address.is_loopback());
    }
    if !chosen.is_empty() {
        return Ok(chosen);
    }
    let known: Vec<_> = all.iter().map(|one| format!("{} ({}/{})", one.name, one.address, one.prefix)).collect();
    let cause = if known.is_empty() {
        "no network interface is up".into()
    } else {
        format!("OXSHMEM_IFACE={choice} leaves no interface to use. Those that are up: {}.", known.join(", "))
    };
    Err(io::Error::new(io::ErrorKind::NotFound, cause))
}

/// The addresses of a peer in another network namespace, in the order to try them.
///
/// Those on a subnet of mine come first. One that is also mine, as `docker0`'s is, would lead back here, and is left out.
pub fn order_for_peer(mine: &[Interface], theirs: &[IpAddr]) -> Vec<IpAddr> {
    let foreign = |address: &IpAddr| !address.is_loopback() && mine.iter().all(|one| one.address != *address);
    let mut order: Vec<_> = theirs.iter().copied().filter(foreign).collect();
    order.sort_by_key(|&address| !mine.iter().any(|one| same_subnet(one.address, address, one.prefix)));
    order
}

impl Interface {
    fn matches(&self, pattern: &str) -> bool {
        let (network, prefix) = pattern.split_once('/').unwrap_or((pattern, "128"));
        match (network.parse(), prefix.parse(), pattern.strip_suffix('*')) {
            (Ok(network), Ok(prefix), _) => same_subnet(self.address, network, prefix),
            (_, _, Some(start)) => self.name.starts_with(start),
            _ => self.name == pattern,
        }
    }
}

fn same_subnet(a: IpAddr, b: IpAddr, prefix: u8) -> bool {
    a.is_ipv4() == b.is_ipv4() && (bits(a) ^ bits(b)).leading_zeros() >= prefix.into()
}

/// Aligned to the left, so that prefixes count alike in both families.
fn bits(address: IpAddr) -> u128 {
    match address {
        IpAddr::V4(v4) => u128::from(v4.to_bits()) << 96,
        IpAddr::V6(v6) => v6.to_bits(),
    }
}

fn ip(address: SockaddrStorage) -> Option<IpAddr> {
    address.as_sockaddr_in().map(|v4| v4.ip().into()).or(address.as_sockaddr_in6().map(|v6| v6.ip().into()))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn host() -> Vec<Interface> {
        [("lo", "127.0.0.1", 8), ("ib0", "10.1.0.5", 16), ("eth0", "192.168.1.5", 24), ("eth1", "fd00::5", 64)]
            .map(|(name, address, prefix)| Interface { name: name.into(), address: address.parse().unwrap(), prefix })
            .into()
    }

    #[test]
    fn names_addresses_subnets_and_exclusions_choose_interfaces() {
        for (choice, names) in [
            ("", "ib0 eth0 eth1"),
            ("lo", "lo"),
            ("eth*, ib0", "eth0 eth1 ib0"),
            ("192.168.1.5", "eth0"),
            ("10.0.0.0/8,fd00::/16", "ib0 eth1"),
            ("^ib0,eth1", "eth0"),
            ("^ib0,eth*", "lo"),
        ] {
            let chosen: Vec<_> = choose(&host(), choice).unwrap().into_iter().map(|one| one.name).collect();
            assert_eq!(chosen.join(" "), names, "{choice}");
        }
    }

    #[test]
    fn a_choice_that_matches_nothing_lists_what_there_is() {
        let message = choose(&host(), "eth").unwrap_err().to_string();
        assert!(message.contains("OXSHMEM_IFACE=eth ") && message.contains("eth0 (192.168.1.5/24)"), "{message}");
    }

    #[test]
    fn a_peer_is_tried_on_a_shared_subnet_first_and_never_at_my_own_address() {
        let theirs = ["172.16.0.9", "10.1.0.5", "127.0.0.1", "192.168.1.9"].map(|text| text.parse().unwrap());
        assert_eq!(order_for_peer(&host(), &theirs), [theirs[3], theirs[0]]);
    }
}
