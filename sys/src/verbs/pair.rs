//! A reliable queue pair that sends and never receives, and bringing it to readiness.

use std::io;
use std::mem::zeroed;
use std::sync::Arc;

use bytemuck::{Pod, Zeroable};

use super::abi::*;
use super::domain::REMOTE_ACCESS;
use super::{Domain, Owned, check};

/// A queue pair, with a completion queue of its own.
pub struct QueuePair {
    // In the order in which they must be freed.
    pub(super) qp: Owned<ibv_qp>,
    pub(super) cq: Owned<ibv_cq>,
    pub(super) domain: Arc<Domain>,
}

/// What the other end must know of a queue pair.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Endpoint {
    gid: ibv_gid,
    number: u32,
    mtu: u32,
    lid: u32,
    reads: u8,
    ethernet: u8,
    global: u8,
    unused: u8,
}

impl QueuePair {
    /// Its number on the device.
    pub fn number(&self) -> u32 {
        // SAFETY: it is alive.
        unsafe { (*self.qp.0).qp_num }
    }

    /// For the other end's [`connect`](Self::connect).
    pub fn endpoint(&self) -> Endpoint {
        let Domain { port, gid, .. } = &*self.domain;
        Endpoint {
            gid: bytemuck::cast(gid.address.octets()),
            number: self.number(),
            mtu: port.mtu,
            lid: port.lid.into(),
            reads: port.reads,
            ethernet: port.ethernet.into(),
            global: port.global.into(),
            unused: 0,
        }
    }

    /// Makes it ready to send to `peer`, which may be itself. Nothing should be sent until `peer` is ready too.
    pub fn connect(&self, peer: &Endpoint) -> io::Result<()> {
        let Domain { verbs, port, gid, .. } = &*self.domain;
        if peer.ethernet != u8::from(port.ethernet) {
            return Err(io::Error::other("one NIC is on InfiniBand and the other on Ethernet"));
        }
        // SAFETY: all of it is plain numbers. Packets are numbered from 0, in the first partition.
        let mut wanted: ibv_qp_attr = unsafe { zeroed() };
        (wanted.port_num, wanted.qp_access_flags) = (port.number, REMOTE_ACCESS);
        (wanted.dest_qp_num, wanted.path_mtu) = (peer.number, port.mtu.min(peer.mtu));
        (wanted.max_rd_atomic, wanted.max_dest_rd_atomic) = (port.reads.min(peer.reads), port.reads);
        // 8 tries of 4.096 us << 20 each: a peer is given up after about half a minute, as on the other transports.
        (wanted.timeout, wanted.retry_cnt) = (20, 7);
        let path = &mut wanted.ah_attr;
        (path.port_num, path.dlid, path.is_global) =
            (port.number, peer.lid as u16, u8::from(port.global) | peer.global);
        (path.grh.dgid, path.grh.sgid_index, path.grh.hop_limit) = (peer.gid, gid.index, u8::MAX);

        let receiving = IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC;
        let sending = IBV_QP_SQ_PSN | IBV_QP_MAX_QP_RD_ATOMIC | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT;
        for (state, step, fields) in [
            (IBV_QPS_INIT, "ibv_modify_qp to INIT", IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS),
            (IBV_QPS_RTR, "ibv_modify_qp to RTR, which finds the route,", receiving | IBV_QP_MIN_RNR_TIMER),
            (IBV_QPS_RTS, "ibv_modify_qp to RTS", sending | IBV_QP_RNR_RETRY),
        ] {
            wanted.qp_state = state;
            // SAFETY: the queue pair is alive, and the fields named are filled in.
            check(step, unsafe { (verbs.ibv_modify_qp)(self.qp.0, &mut wanted, fields | IBV_QP_STATE) })?;
        }
        Ok(())
    }
}
