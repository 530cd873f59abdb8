//! The part of libfabric's binary interface that is used, under its own names.
//!
//! All but a few of its functions are inline calls through tables of pointers, so the tables are what is declared. A
//! structure that only libfabric allocates may be cut short. The test compiles every claim against the real headers.

#![allow(non_camel_case_types)]

use std::ffi::{c_char, c_int, c_void};

use crate::declare::{constants, structures};

pub type Pointer = *mut c_void;

/// Entries of a table that are not used.
type Skip<const N: usize> = [usize; N];
type Posted = isize;
type Valid = unsafe extern "C" fn(*mut fid_ep, c_int, c_int, *mut usize) -> c_int;
type Transfer<Message> = unsafe extern "C" fn(*mut fid_ep, *const Message, u64) -> Posted;
type Open<Attributes, Opened> =
    unsafe extern "C" fn(*mut fid_domain, *mut Attributes, *mut *mut Opened, Pointer) -> c_int;

#[rustfmt::skip]
structures! {
    part fi_info {
        next: *mut fi_info, caps: u64, mode: u64, addr_format: u32, src_addrlen: usize, dest_addrlen: usize,
        src_addr: Pointer, dest_addr: Pointer, handle: Pointer, tx_attr: *mut fi_tx_attr, rx_attr: Pointer,
        ep_attr: *mut fi_ep_attr, domain_attr: *mut fi_domain_attr, fabric_attr: *mut fi_fabric_attr,
    }
    part fi_tx_attr { caps: u64, mode: u64, op_flags: u64, msg_order: u64, comp_order: u64, inject_size: usize }
    part fi_ep_attr { r#type: c_int, protocol: u32, protocol_version: u32, max_msg_size: usize }
    part fi_domain_attr {
        domain: Pointer, name: *mut c_char, threading: c_int, control_progress: c_int, data_progress: c_int,
        resource_mgmt: c_int, av_type: c_int, mr_mode: c_int, mr_key_size: usize,
    }
    part fi_fabric_attr { fabric: Pointer, name: *mut c_char, prov_name: *mut c_char }

    whole fid { fclass: usize, context: Pointer, ops: *const fi_ops }
    part fi_ops {
        size: usize,
        close: unsafe extern "C" fn(*mut fid) -> c_int,
        bind: unsafe extern "C" fn(*mut fid, *mut fid, u64) -> c_int,
        control: unsafe extern "C" fn(*mut fid, c_int, Pointer) -> c_int,
    }

    part fid_fabric { fid: fid, ops: *const fi_ops_fabric }
    part fi_ops_fabric {
        size: usize,
        domain: unsafe extern "C" fn(*mut fid_fabric, *mut fi_info, *mut *mut fid_domain, Pointer) -> c_int,
        _others: Skip<3>,
        trywait: unsafe extern "C" fn(*mut fid_fabric, *mut *mut fid, c_int) -> c_int,
    }

    part fid_domain { fid: fid, ops: *const fi_ops_domain, mr: *const fi_ops_mr }
    part fi_ops_domain {
        size: usize, av_open: Open<fi_av_attr, fid_av>, cq_open: Open<fi_cq_attr, fid_cq>, endpoint: Open<fi_info, fid_ep>,
    }
    part fi_ops_mr {
        size: usize,
        reg: unsafe extern "C" fn(*mut fid, Pointer, usize, u64, u64, u64, u64, *mut *mut fid_mr, Pointer) -> c_int,
    }
    part fid_mr { fid: fid, mem_desc: Pointer, key: u64 }

    whole fi_av_attr {
        r#type: c_int, rx_ctx_bits: c_int, count: usize, ep_per_node: usize, name: Pointer, map_addr: Pointer, flags: u64,
    }
    part fid_av { fid: fid, ops: *const fi_ops_av }
    part fi_ops_av {
        size: usize, insert: unsafe extern "C" fn(*mut fid_av, *const u8, usize, *mut u64, u64, Pointer) -> c_int,
    }

    whole fi_cq_attr {
        size: usize, flags: u64, format: c_int, wait_obj: c_int, signaling_vector: c_int, wait_cond: c_int,
        wait_set: Pointer,
    }
    whole fi_cq_msg_entry { op_context: Pointer, flags: u64, len: usize }
    whole fi_cq_err_entry {
        op_context: Pointer, flags: u64, len: usize, buf: Pointer, data: u64, tag: u64, olen: usize, err: c_int,
        prov_errno: c_int, err_data: Pointer, err_data_size: usize, _added_later: Skip<4>,
    }
    part fid_cq { fid: fid, ops: *const fi_ops_cq }
    part fi_ops_cq {
        size: usize,
        read: unsafe extern "C" fn(*mut fid_cq, *mut fi_cq_msg_entry, usize) -> isize,
        _readfrom: Skip<1>,
        readerr: unsafe extern "C" fn(*mut fid_cq, *mut fi_cq_err_entry, u64) -> isize,
    }
    whole fi_context2 { internal: [usize; 8] }

    part fid_ep {
        fid: fid, ops: Pointer, cm: *const fi_ops_cm, msg: *const fi_ops_msg, rma: *const fi_ops_rma,
        tagged: *const fi_ops_tagged, atomic: *const fi_ops_atomic,
    }
    part fi_ops_cm {
        size: usize, _setname: Skip<1>, getname: unsafe extern "C" fn(*mut fid, *mut u8, *mut usize) -> c_int,
    }

    whole fi_msg {
        msg_iov: *const libc::iovec, desc: *mut Pointer, iov_count: usize, addr: u64, context: Pointer, data: u64,
    }
    part fi_ops_msg { size: usize, _recv: Skip<2>, recvmsg: Transfer<fi_msg>, _send: Skip<2>, sendmsg: Transfer<fi_msg> }

    whole fi_msg_tagged {
        msg_iov: *const libc::iovec, desc: *mut Pointer, iov_count: usize, addr: u64, tag: u64, ignore: u64,
        context: Pointer, data: u64,
    }
    part fi_ops_tagged {
        size: usize, _recv: Skip<2>, recvmsg: Transfer<fi_msg_tagged>, _send: Skip<2>, sendmsg: Transfer<fi_msg_tagged>,
    }

    whole fi_rma_iov { addr: u64, len: usize, key: u64 }
    whole fi_msg_rma {
        msg_iov: *const libc::iovec, desc: *mut Pointer, iov_count: usize, addr: u64, rma_iov: *const fi_rma_iov,
        rma_iov_count: usize, context: Pointer, data: u64,
    }
    part fi_ops_rma {
        size: usize, _read: Skip<2>, readmsg: Transfer<fi_msg_rma>, _write: Skip<2>, writemsg: Transfer<fi_msg_rma>,
    }

    whole fi_ioc { addr: Pointer, count: usize }
    whole fi_rma_ioc { addr: u64, count: usize, key: u64 }
    whole fi_msg_atomic {
        msg_iov: *const fi_ioc, desc: *mut Pointer, iov_count: usize, addr: u64, rma_iov: *const fi_rma_ioc,
        rma_iov_count: usize, datatype: c_int, op: c_int, context: Pointer, data: u64,
    }
    part fi_ops_atomic {
        size: usize,
        _write: Skip<2>,
        writemsg: Transfer<fi_msg_atomic>,
        _inject_and_readwrite: Skip<3>,
        readwritemsg:
            unsafe extern "C" fn(*mut fid_ep, *const fi_msg_atomic, *mut fi_ioc, *mut Pointer, usize, u64) -> Posted,
        _compwrite: Skip<2>,
        compwritemsg: unsafe extern "C" fn(
            *mut fid_ep, *const fi_msg_atomic, *const fi_ioc, *mut Pointer, usize, *mut fi_ioc, *mut Pointer, usize, u64,
        ) -> Posted,
        writevalid: Valid, readwritevalid: Valid, compwritevalid: Valid,
    }
}

#[rustfmt::skip]
constants! {
    u64: FI_MSG = 1 << 1, FI_RMA = 1 << 2, FI_TAGGED = 1 << 3, FI_ATOMIC = 1 << 4, FI_READ = 1 << 8, FI_WRITE = 1 << 9,
        FI_RECV = 1 << 10, FI_SEND = 1 << 11, FI_REMOTE_READ = 1 << 12, FI_REMOTE_WRITE = 1 << 13;
    u64: FI_COMPLETION = 1 << 24, FI_INJECT = 1 << 25, FI_DELIVERY_COMPLETE = 1 << 28;
    u64: FI_CONTEXT2 = 1 << 52, FI_CONTEXT = 1 << 59, FI_ADDR_UNSPEC = !0;
    u32: FI_SOCKADDR_IN = 2, FI_SOCKADDR_IN6 = 3;
    c_int: FI_MR_VIRT_ADDR = 1 << 4, FI_MR_ALLOCATED = 1 << 5, FI_MR_PROV_KEY = 1 << 6, FI_MR_ENDPOINT = 1 << 9;
    c_int: FI_EP_RDM = 3, FI_THREAD_DOMAIN = 3, FI_RM_ENABLED = 2, FI_AV_TABLE = 2;
    c_int: FI_CQ_FORMAT_MSG = 2, FI_WAIT_NONE = 0, FI_WAIT_FD = 3, FI_GETWAIT = 5, FI_ENABLE = 6;
    c_int: FI_UINT32 = 5, FI_UINT64 = 7;
    c_int: FI_SUM = 2, FI_BOR = 6, FI_BAND = 7, FI_BXOR = 9, FI_ATOMIC_READ = 10, FI_ATOMIC_WRITE = 11, FI_CSWAP = 12;
    c_int: FI_EAGAIN = libc::EAGAIN, FI_ENODATA = libc::ENODATA, FI_EAVAIL = 259;
}

#[cfg(test)]
mod tests {
    const INCLUDES: &str = "#include <stddef.h>\n#include <rdma/fi_atomic.h>\n#include <rdma/fi_cm.h>\n\
                            #include <rdma/fi_rma.h>\n#include <rdma/fi_tagged.h>\n";

    #[test]
    fn the_declarations_agree_with_the_headers() {
        let claims = [super::claims_about_structures(), super::claims_about_constants()].concat();
        crate::headers::check_claims(INCLUDES, "c++ and libfabric-dev", &claims);
    }
}
