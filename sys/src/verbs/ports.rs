//! The machine's RDMA devices and their ports, as plain data.

use std::io;
use std::mem::zeroed;
use std::net::Ipv6Addr;

use super::abi::*;
use super::{Owned, check, text};

/// One RDMA device.
#[derive(Debug)]
pub struct Device {
    /// Such as `mlx5_0`.
    pub name: String,
    /// Whether libmlx5 drives it.
    pub mlx5: bool,
    /// Its ports, or why it cannot be asked.
    pub ports: io::Result<Vec<Port>>,
}

/// One port of a device.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Port {
    /// Counted from 1.
    pub number: u8,
    /// Whether its link is up and configured.
    pub active: bool,
    /// Whether it is RoCE, not InfiniBand.
    pub ethernet: bool,
    /// Whether packets need a global header, as RoCE's do and those of some virtual functions.
    pub global: bool,
    /// Its InfiniBand address.
    pub lid: u16,
    /// The `ibv_mtu` in use.
    pub mtu: u32,
    /// Whether the device has atomics. mlx5 claims them only if their 64-bit words are in the host's byte order.
    pub atomics: bool,
    /// How many reads and atomics a queue pair can have in flight, in each direction.
    pub reads: u8,
    /// Its global addresses.
    pub gids: Vec<Gid>,
}

/// An entry in a port's table of global addresses.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Gid {
    /// Its place there.
    pub index: u8,
    /// For RoCE, an IP address.
    pub address: Ipv6Addr,
    /// Whether it is for RoCE v2, which crosses routers.
    pub routable: bool,
}

/// Loads libibverbs, and describes every device.
pub fn devices() -> io::Result<Vec<Device>> {
    let verbs = Verbs::get()?;
    let devices = each_device(verbs, |name, device| Device {
        name,
        // SAFETY: the device is one of the list's.
        mlx5: Mlx5::get().is_ok_and(|mlx5| unsafe { (mlx5.mlx5dv_is_supported)(device) }),
        ports: open(verbs, device).and_then(|context| ports(verbs, &context)),
    });
    Ok(devices)
}

/// Calls `visit` with each device's name and record. A kernel without RDMA has none.
pub(super) fn each_device<T>(verbs: &Verbs, mut visit: impl FnMut(String, *mut ibv_device) -> T) -> Vec<T> {
    let mut count = 0;
    // SAFETY: the list has `count` entries, which live until it is freed. A device that was opened outlives it.
    unsafe {
        let list = (verbs.ibv_get_device_list)(&mut count);
        if list.is_null() {
            return Vec::new();
        }
        let devices = std::slice::from_raw_parts(list, count as usize).iter();
        let results = devices.map(|&device| visit(text((*device).name.as_ptr()), device)).collect();
        (verbs.ibv_free_device_list)(list);
        results
    }
}

/// Opens a device that [`each_device`] is showing.
pub(super) fn open(verbs: &Verbs, device: *mut ibv_device) -> io::Result<Owned<ibv_context>> {
    // SAFETY: the device is one of the list's.
    Owned::new("ibv_open_device", unsafe { (verbs.ibv_open_device)(device) }, verbs.ibv_close_device)
}

fn ports(verbs: &Verbs, context: &Owned<ibv_context>) -> io::Result<Vec<Port>> {
    // SAFETY: the context is open, and each out-parameter is a structure of plain numbers.
    unsafe {
        let mut device: ibv_device_attr = zeroed();
        check("ibv_query_device", (verbs.ibv_query_device)(context.0, &mut device))?;
        let port = |number: u8| {
            let mut port: ibv_port_attr = zeroed();
            check("ibv_query_port", (verbs.ibv_query_port)(context.0, number, &mut port))?;
            // An empty entry is an error.
            let gid = |index: u8| {
                let mut entry: ibv_gid_entry = zeroed();
                let size = size_of_val(&entry);
                let found = (verbs._ibv_query_gid_ex)(context.0, number.into(), index.into(), &mut entry, 0, size) == 0;
                let address = bytemuck::cast::<_, [u8; 16]>(entry.gid).into();
                found.then_some(Gid { index, address, routable: entry.gid_type == IBV_GID_TYPE_ROCE_V2 })
            };
            let ethernet = port.link_layer == IBV_LINK_LAYER_ETHERNET;
            Ok(Port {
                number,
                active: port.state == IBV_PORT_ACTIVE,
                ethernet,
                global: ethernet || port.flags & IBV_QPF_GRH_REQUIRED != 0,
                lid: port.lid,
                mtu: port.active_mtu,
                atomics: device.atomic_cap != IBV_ATOMIC_NONE,
                reads: device.max_qp_rd_atom.min(device.max_qp_init_rd_atom).try_into().unwrap_or(128),
                gids: (0..=u8::MAX).take(port.gid_tbl_len as usize).filter_map(gid).collect(),
            })
        };
        (1..=device.phys_port_cnt).map(port).collect()
    }
}
