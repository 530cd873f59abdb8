//! Queue pairs that libibverbs itself posts to, on any device. They let the set-up be tested without an mlx5 NIC.

use std::io;
use std::mem::{ManuallyDrop, zeroed};
use std::ptr::null_mut;
use std::sync::Arc;

use super::abi::*;
use super::{Domain, Owned, QueuePair, check, text};

/// Eight bytes of registered memory: their name, and their region's key.
pub type Place = (u64, u32);

/// What to do to a peer's word.
#[derive(Clone, Copy)]
pub enum Request {
    /// Copy the local word there.
    Write,
    /// Add to it, and put what it held in the local word.
    FetchAdd(u64),
}

impl QueuePair {
    /// A queue pair for [`perform`](Self::perform).
    pub fn plain(domain: &Arc<Domain>) -> io::Result<Self> {
        let verbs = domain.verbs;
        // SAFETY: the domain is alive, and the attributes are 0 for what is not asked.
        unsafe {
            let cq = (verbs.ibv_create_cq)(domain.context.0, 1, null_mut(), null_mut(), 0);
            let cq = Owned::new("ibv_create_cq", cq, verbs.ibv_destroy_cq)?;
            let cap = ibv_qp_cap { max_send_wr: 1, max_send_sge: 1, ..zeroed() };
            let mut wanted = ibv_qp_init_attr { send_cq: cq.0, recv_cq: cq.0, cap, qp_type: IBV_QPT_RC, ..zeroed() };
            let qp =
                Owned::new("ibv_create_qp", (verbs.ibv_create_qp)(domain.pd.0, &mut wanted), verbs.ibv_destroy_qp)?;
            Ok(Self { qp, cq, domain: domain.clone() })
        }
    }

    /// Posts one request to a [`plain`](Self::plain) queue pair, and waits for its completion.
    pub fn perform(&mut self, request: Request, (addr, lkey): Place, (remote_addr, rkey): Place) -> io::Result<()> {
        let (opcode, wr) = match request {
            Request::Write => {
                (IBV_WR_RDMA_WRITE, send_target { rdma: ManuallyDrop::new(send_write { remote_addr, rkey }) })
            }
            Request::FetchAdd(compare_add) => {
                let atomic = ManuallyDrop::new(send_atomic { remote_addr, compare_add, swap: 0, rkey });
                (IBV_WR_ATOMIC_FETCH_AND_ADD, send_target { atomic })
            }
        };
        let mut word = ibv_sge { addr, length: 8, lkey };
        // SAFETY: the queues are alive, and the device checks both places against their keys.
        unsafe {
            let ops = &(*self.domain.context.0).ops;
            let mut request =
                ibv_send_wr { sg_list: &mut word, num_sge: 1, opcode, send_flags: IBV_SEND_SIGNALED, wr, ..zeroed() };
            check("ibv_post_send", (ops.post_send)(self.qp.0, &mut request, &mut null_mut()))?;
            let mut done: ibv_wc = zeroed();
            loop {
                match (ops.poll_cq)(self.cq.0, 1, &mut done) {
                    0 => std::thread::yield_now(),
                    1 if done.status == IBV_WC_SUCCESS => return Ok(()),
                    1 => return Err(io::Error::other(text((self.domain.verbs.ibv_wc_status_str)(done.status)))),
                    _ => return Err(io::Error::other("ibv_poll_cq failed")),
                }
            }
        }
    }
}
