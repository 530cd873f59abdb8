//! Queue pairs of an mlx5 NIC whose send rings are filled by somebody other than libmlx5.

use std::io;
use std::mem::zeroed;
use std::sync::Arc;

use super::abi::*;
use super::{Domain, Owned, QueuePair, check};

/// Where a queue pair's parts are in this process, for as long as it lives.
///
/// The slots and the completions each start a page, and share none with anything else. The record and the doorbell
/// share their pages with those of other queue pairs.
#[derive(Clone, Copy, Debug)]
pub struct Ring {
    /// `depth` slots of 64 bytes.
    pub slots: usize,
    /// A power of two.
    pub depth: u32,
    /// The doorbell record.
    pub record: usize,
    /// The NIC's register.
    pub doorbell: usize,
    /// `n_completions` completions of 64 bytes, which the NIC overwrites in turn without waiting for them to be read.
    pub completions: usize,
    /// How many.
    pub n_completions: u32,
}

impl QueuePair {
    /// A queue pair with room for at least `requests` requests that carry up to `inline_bytes` of data each.
    pub fn with_ring(domain: &Arc<Domain>, requests: u32, inline_bytes: u32) -> io::Result<(Self, Ring)> {
        let (verbs, mlx5, context) = (domain.verbs, Mlx5::get()?, domain.context.0);
        // SAFETY: the domain is alive, and every structure is plain numbers and pointers, with 0 for what is not asked.
        unsafe {
            // The size is given because MLX5_CQE_SIZE could change it.
            let mut cq = ibv_cq_init_attr_ex { cqe: 1, comp_mask: IBV_CQ_INIT_ATTR_MASK_FLAGS, ..zeroed() };
            cq.flags = IBV_CREATE_CQ_ATTR_IGNORE_OVERRUN;
            let mut format =
                mlx5dv_cq_init_attr { comp_mask: MLX5DV_CQ_INIT_ATTR_MASK_CQE_SIZE, cqe_size: 64, ..zeroed() };
            let cq = (mlx5.mlx5dv_create_cq)(context, &mut cq, &mut format);
            let cq = Owned::new("mlx5dv_create_cq", cq, verbs.ibv_destroy_cq)?;

            let mut qp = ibv_qp_init_attr_ex {
                send_cq: cq.0,
                recv_cq: cq.0,
                cap: ibv_qp_cap { max_send_wr: requests, max_send_sge: 1, max_inline_data: inline_bytes, ..zeroed() },
                qp_type: IBV_QPT_RC,
                comp_mask: IBV_QP_INIT_ATTR_PD,
                pd: domain.pd.0,
                ..zeroed()
            };
            // Otherwise small replies could come inside completions, for libmlx5 to copy out.
            let mut replies = mlx5dv_qp_init_attr {
                comp_mask: MLX5DV_QP_INIT_ATTR_MASK_QP_CREATE_FLAGS,
                create_flags: MLX5DV_QP_CREATE_DISABLE_SCATTER_TO_CQE,
                ..zeroed()
            };
            let qp = (mlx5.mlx5dv_create_qp)(context, &mut qp, &mut replies);
            let qp = Owned::new("mlx5dv_create_qp", qp, verbs.ibv_destroy_qp)?;

            let (mut send, mut done): (mlx5dv_qp, mlx5dv_cq) = zeroed();
            let mut objects = mlx5dv_obj {
                qp: object_qp { r#in: qp.0, out: &mut send },
                cq: object_cq { r#in: cq.0, out: &mut done },
                ..zeroed()
            };
            check("mlx5dv_init_obj", (mlx5.mlx5dv_init_obj)(&mut objects, MLX5DV_OBJ_QP | MLX5DV_OBJ_CQ))?;
            let ring = Ring {
                slots: send.sq.buf as usize,
                depth: send.sq.wqe_cnt,
                record: send.dbrec as usize,
                doorbell: send.bf.reg as usize,
                completions: done.buf as usize,
                n_completions: done.cqe_cnt,
            };
            Ok((Self { qp, cq, domain: domain.clone() }, ring))
        }
    }
}
