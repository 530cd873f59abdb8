//! The part of libibverbs' and libmlx5's binary interfaces that is used, under their own names.
//!
//! A structure that only they allocate may be cut short. The test compiles every claim against the real headers.

#![allow(non_camel_case_types)]

use std::error::Error as _;
use std::ffi::{c_char, c_int, c_uint, c_void};
use std::io;
use std::sync::OnceLock;

use crate::declare::{constants, structures};

pub type Pointer = *mut c_void;
type ibv_event_type = c_uint;
type ibv_wc_status = c_uint;
type _compat_ibv_port_attr = ibv_port_attr;
type ibv_cq_ex = ibv_cq;

#[rustfmt::skip]
structures! {
    part ibv_device { _ops: [usize; 2], node_type: c_int, transport_type: c_int, name: [c_char; 64] }
    part ibv_context { device: *mut ibv_device, ops: ibv_context_ops, cmd_fd: c_int, async_fd: c_int }
    whole ibv_context_ops {
        _before: [usize; 11],
        poll_cq: unsafe extern "C" fn(*mut ibv_cq, c_int, *mut ibv_wc) -> c_int,
        _between: [usize; 13],
        post_send: unsafe extern "C" fn(*mut ibv_qp, *mut ibv_send_wr, *mut *mut ibv_send_wr) -> c_int,
        _after: [usize; 6],
    }
    whole ibv_device_attr {
        _identity: [u64; 12], _limits: [c_int; 12], max_qp_rd_atom: c_int, _ee: [c_int; 2], max_qp_init_rd_atom: c_int,
        max_ee_init_rd_atom: c_int, atomic_cap: c_uint, _more_limits: [c_int; 14], max_pkeys: u16,
        local_ca_ack_delay: u8, phys_port_cnt: u8,
    }
    whole ibv_port_attr {
        state: c_uint, max_mtu: c_uint, active_mtu: c_uint, gid_tbl_len: c_int, _counts: [u16; 9], lid: u16,
        _link: [u8; 10], link_layer: u8, flags: u8, _added_later: [u64; 4],
    }
    whole ibv_gid_entry { gid: ibv_gid, gid_index: u32, port_num: u32, gid_type: u32, ndev_ifindex: u32 }
    whole ibv_async_event { element: Pointer, event_type: ibv_event_type }

    part ibv_pd { context: *mut ibv_context }
    part ibv_mr { context: Pointer, pd: Pointer, addr: Pointer, length: usize, handle: u32, lkey: u32, rkey: u32 }
    part ibv_cq { context: *mut ibv_context }
    part ibv_qp { context: *mut ibv_context, _parts: [usize; 5], handle: u32, qp_num: u32 }
    part ibv_comp_channel { context: *mut ibv_context }

    whole ibv_cq_init_attr_ex {
        cqe: u32, cq_context: Pointer, channel: Pointer, comp_vector: u32, wc_flags: u64, comp_mask: u32, flags: u32,
        parent_domain: Pointer,
    }
    whole ibv_qp_cap { max_send_wr: u32, max_recv_wr: u32, max_send_sge: u32, max_recv_sge: u32, max_inline_data: u32 }
    whole ibv_qp_init_attr {
        qp_context: Pointer, send_cq: *mut ibv_cq, recv_cq: *mut ibv_cq, srq: Pointer, cap: ibv_qp_cap, qp_type: c_uint,
        sq_sig_all: c_int,
    }
    whole ibv_qp_init_attr_ex {
        qp_context: Pointer, send_cq: *mut ibv_cq, recv_cq: *mut ibv_cq, srq: Pointer, cap: ibv_qp_cap, qp_type: c_uint,
        sq_sig_all: c_int, comp_mask: u32, pd: *mut ibv_pd, _optional: [u64; 16],
    }
    whole ibv_global_route { dgid: ibv_gid, flow_label: u32, sgid_index: u8, hop_limit: u8, traffic_class: u8 }
    whole ibv_ah_attr {
        grh: ibv_global_route, dlid: u16, sl: u8, src_path_bits: u8, static_rate: u8, is_global: u8, port_num: u8,
    }
    whole ibv_qp_attr {
        qp_state: c_uint, cur_qp_state: c_uint, path_mtu: c_uint, path_mig_state: c_uint, qkey: u32, rq_psn: u32,
        sq_psn: u32, dest_qp_num: u32, qp_access_flags: c_uint, cap: ibv_qp_cap, ah_attr: ibv_ah_attr,
        alt_ah_attr: ibv_ah_attr, pkey_index: u16, alt_pkey_index: u16, en_sqd_async_notify: u8, sq_draining: u8,
        max_rd_atomic: u8, max_dest_rd_atomic: u8, min_rnr_timer: u8, port_num: u8, timeout: u8, retry_cnt: u8,
        rnr_retry: u8, alt_port_num: u8, alt_timeout: u8, rate_limit: u32,
    }

    whole ibv_sge { addr: u64, length: u32, lkey: u32 }
    whole ibv_send_wr {
        wr_id: u64, next: Pointer, sg_list: *mut ibv_sge, num_sge: c_int, opcode: c_uint, send_flags: c_uint,
        imm_data: u32, wr: send_target, _other_kinds: [u64; 7],
    }
    whole send_write { remote_addr: u64, rkey: u32 }
    whole send_atomic { remote_addr: u64, compare_add: u64, swap: u64, rkey: u32 }
    whole ibv_wc { wr_id: u64, status: ibv_wc_status, _details: [u32; 9] }

    whole mlx5dv_cq_init_attr { comp_mask: u64, cqe_comp_res_format: u8, flags: u32, cqe_size: u16 }
    whole mlx5dv_qp_init_attr { comp_mask: u64, create_flags: u32, _optional: [u64; 8] }
    whole mlx5dv_obj { qp: object_qp, cq: object_cq, _other_kinds: [usize; 32] }
    whole object_qp { r#in: *mut ibv_qp, out: *mut mlx5dv_qp }
    whole object_cq { r#in: *mut ibv_cq, out: *mut mlx5dv_cq }
    whole mlx5dv_qp { dbrec: Pointer, sq: qp_ring, _rq: qp_ring, bf: qp_doorbell, comp_mask: u64, _optional: [u64; 8] }
    whole qp_ring { buf: Pointer, wqe_cnt: u32, stride: u32 }
    whole qp_doorbell { reg: Pointer, size: u32 }
    whole mlx5dv_cq {
        buf: Pointer, dbrec: Pointer, cqe_cnt: u32, cqe_size: u32, cq_uar: Pointer, cqn: u32, comp_mask: u64,
    }
}

/// Sixteen bytes in network order.
pub type ibv_gid = [u64; 2];

#[repr(C)]
pub union send_target {
    pub rdma: std::mem::ManuallyDrop<send_write>,
    pub atomic: std::mem::ManuallyDrop<send_atomic>,
}

#[rustfmt::skip]
constants! {
    c_uint: IBV_PORT_ACTIVE = 4, IBV_ATOMIC_NONE = 0, IBV_GID_TYPE_ROCE_V2 = 2;
    u8: IBV_LINK_LAYER_ETHERNET = 2, IBV_QPF_GRH_REQUIRED = 1;
    c_uint: IBV_ACCESS_LOCAL_WRITE = 1, IBV_ACCESS_REMOTE_WRITE = 2, IBV_ACCESS_REMOTE_READ = 4,
        IBV_ACCESS_REMOTE_ATOMIC = 8;
    c_uint: IBV_QPT_RC = 2, IBV_QPS_INIT = 1, IBV_QPS_RTR = 2, IBV_QPS_RTS = 3, IBV_QP_INIT_ATTR_PD = 1;
    c_int: IBV_QP_STATE = 1, IBV_QP_ACCESS_FLAGS = 1 << 3, IBV_QP_PKEY_INDEX = 1 << 4, IBV_QP_PORT = 1 << 5,
        IBV_QP_AV = 1 << 7, IBV_QP_PATH_MTU = 1 << 8, IBV_QP_TIMEOUT = 1 << 9, IBV_QP_RETRY_CNT = 1 << 10,
        IBV_QP_RNR_RETRY = 1 << 11, IBV_QP_RQ_PSN = 1 << 12, IBV_QP_MAX_QP_RD_ATOMIC = 1 << 13,
        IBV_QP_MIN_RNR_TIMER = 1 << 15, IBV_QP_SQ_PSN = 1 << 16, IBV_QP_MAX_DEST_RD_ATOMIC = 1 << 17,
        IBV_QP_DEST_QPN = 1 << 20;
    u32: IBV_CQ_INIT_ATTR_MASK_FLAGS = 1, IBV_CREATE_CQ_ATTR_IGNORE_OVERRUN = 2;
    c_uint: IBV_WR_RDMA_WRITE = 0, IBV_WR_ATOMIC_FETCH_AND_ADD = 6, IBV_SEND_SIGNALED = 2, IBV_WC_SUCCESS = 0;
    c_uint: IBV_EVENT_CQ_ERR = 0, IBV_EVENT_QP_FATAL = 1, IBV_EVENT_QP_REQ_ERR = 2, IBV_EVENT_QP_ACCESS_ERR = 3,
        IBV_EVENT_DEVICE_FATAL = 8;
    u64: MLX5DV_CQ_INIT_ATTR_MASK_CQE_SIZE = 4, MLX5DV_QP_INIT_ATTR_MASK_QP_CREATE_FLAGS = 1, MLX5DV_OBJ_QP = 1,
        MLX5DV_OBJ_CQ = 2;
    u32: MLX5DV_QP_CREATE_DISABLE_SCATTER_TO_CQE = 8;
}

/// Declares the functions of a library, which is loaded by the first `get` and stays so until the process ends.
macro_rules! library {
    ($table:ident $file:literal $package:literal { $($name:ident($($type:ty),*) $(-> $result:ty)?;)* }) => {
        pub struct $table {
            $(pub $name: unsafe extern "C" fn($($type),*) $(-> $result)?,)*
            _loaded: libloading::Library,
        }

        impl $table {
            #[cfg(test)]
            const SIGNATURES: &[(&str, &str, &[&str])] =
                &[$((stringify!($name), stringify!($($result)?), &[$(stringify!($type)),*])),*];

            pub fn get() -> io::Result<&'static Self> {
                static LIBRARY: OnceLock<Result<$table, libloading::Error>> = OnceLock::new();
                // SAFETY: its initializers ask nothing of the caller, and the test checks each type.
                let load = || unsafe {
                    let loaded = libloading::Library::new($file)?;
                    Ok(Self { $($name: *loaded.get(stringify!($name))?,)* _loaded: loaded })
                };
                LIBRARY.get_or_init(load).as_ref().map_err(|error| {
                    let cause = error.source().unwrap_or(error);
                    io::Error::other(format!("{cause} (install rdma-core 34 or later: in Debian, {})", $package))
                })
            }
        }
    };
}

library!(Verbs "libibverbs.so.1" "libibverbs1" {
    ibv_get_device_list(*mut c_int) -> *mut *mut ibv_device;
    ibv_free_device_list(*mut *mut ibv_device);
    ibv_open_device(*mut ibv_device) -> *mut ibv_context;
    ibv_close_device(*mut ibv_context) -> c_int;
    ibv_query_device(*mut ibv_context, *mut ibv_device_attr) -> c_int;
    ibv_query_port(*mut ibv_context, u8, *mut _compat_ibv_port_attr) -> c_int;
    _ibv_query_gid_ex(*mut ibv_context, u32, u32, *mut ibv_gid_entry, u32, usize) -> c_int;
    ibv_get_async_event(*mut ibv_context, *mut ibv_async_event) -> c_int;
    ibv_ack_async_event(*mut ibv_async_event);
    ibv_event_type_str(ibv_event_type) -> *const c_char;
    ibv_wc_status_str(ibv_wc_status) -> *const c_char;
    ibv_alloc_pd(*mut ibv_context) -> *mut ibv_pd;
    ibv_dealloc_pd(*mut ibv_pd) -> c_int;
    ibv_reg_mr_iova2(*mut ibv_pd, Pointer, usize, u64, c_uint) -> *mut ibv_mr;
    ibv_reg_dmabuf_mr(*mut ibv_pd, u64, usize, u64, c_int, c_int) -> *mut ibv_mr;
    ibv_dereg_mr(*mut ibv_mr) -> c_int;
    ibv_create_cq(*mut ibv_context, c_int, Pointer, *mut ibv_comp_channel, c_int) -> *mut ibv_cq;
    ibv_destroy_cq(*mut ibv_cq) -> c_int;
    ibv_create_qp(*mut ibv_pd, *mut ibv_qp_init_attr) -> *mut ibv_qp;
    ibv_modify_qp(*mut ibv_qp, *mut ibv_qp_attr, c_int) -> c_int;
    ibv_destroy_qp(*mut ibv_qp) -> c_int;
});

library!(Mlx5 "libmlx5.so.1" "ibverbs-providers" {
    mlx5dv_is_supported(*mut ibv_device) -> bool;
    mlx5dv_create_cq(*mut ibv_context, *mut ibv_cq_init_attr_ex, *mut mlx5dv_cq_init_attr) -> *mut ibv_cq_ex;
    mlx5dv_create_qp(*mut ibv_context, *mut ibv_qp_init_attr_ex, *mut mlx5dv_qp_init_attr) -> *mut ibv_qp;
    mlx5dv_init_obj(*mut mlx5dv_obj, u64) -> c_int;
});

#[cfg(test)]
mod tests {
    use super::*;

    /// The headers, Rust's names for C's types, and names for the structures that have none there.
    const INCLUDES: &str = "
        #include <infiniband/mlx5dv.h>
        #include <type_traits>
        using c_char = char; using c_int = int; using c_uint = unsigned; using Pointer = void *; using usize = size_t;
        using u8 = uint8_t; using u32 = uint32_t; using u64 = uint64_t;
        struct send_write : decltype(ibv_send_wr().wr.rdma) {};
        struct send_atomic : decltype(ibv_send_wr().wr.atomic) {};
        struct object_qp : decltype(mlx5dv_obj::qp) {};
        struct object_cq : decltype(mlx5dv_obj::cq) {};
        struct qp_ring : decltype(mlx5dv_qp::sq) {};
        struct qp_doorbell : decltype(mlx5dv_qp::bf) {};
    ";

    fn in_c(rust: &str) -> String {
        match rust.trim().strip_prefix('*').and_then(|pointer| pointer.trim().split_once(' ')) {
            Some(("const", pointee)) => format!("const {} *", in_c(pointee)),
            Some((_, pointee)) => format!("{} *", in_c(pointee)),
            None => if rust.is_empty() { "void" } else { rust }.into(),
        }
    }

    #[test]
    fn the_declarations_agree_with_the_headers() {
        let functions = Verbs::SIGNATURES.iter().chain(Mlx5::SIGNATURES).map(|(name, result, parameters)| {
            let parameters: Vec<_> = parameters.iter().map(|parameter| in_c(parameter)).collect();
            format!("std::is_same_v<decltype({name}), {}({})>", in_c(result), parameters.join(", "))
        });
        let claims = [claims_about_structures(), claims_about_constants(), functions.collect()].concat();
        crate::headers::check_claims(INCLUDES, "c++ and libibverbs-dev", &claims);
    }

    #[test]
    fn the_libraries_export_every_function() {
        // SAFETY: its initializers ask nothing of the caller.
        let Ok(_loaded) = (unsafe { libloading::Library::new("libmlx5.so.1") }) else {
            return crate::skip("ibverbs-providers");
        };
        Verbs::get().unwrap();
        Mlx5::get().unwrap();
    }
}
