//! An open device with its protection domain, and the memory registered there.

use std::ffi::{c_int, c_uint};
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::sync::Arc;

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};

use super::abi::*;
use super::ports::{each_device, open};
use super::{Gid, Owned, Port, text};

/// What peers may do. There is no relaxed ordering, since a signal must not pass its data.
pub(super) const REMOTE_ACCESS: c_uint = IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC;

/// A protection domain, for use on one port with one of its addresses.
pub struct Domain {
    pub(super) verbs: &'static Verbs,
    // Before `context`, so that it is freed first.
    pub(super) pd: Owned<ibv_pd>,
    pub(super) context: Owned<ibv_context>,
    pub(super) port: Port,
    pub(super) gid: Gid,
}

impl Domain {
    /// Opens the device called `device`.
    pub fn open(device: &str, port: Port, gid: Gid) -> io::Result<Arc<Self>> {
        let verbs = Verbs::get()?;
        let opened = each_device(verbs, |name, record| (name == device).then(|| open(verbs, record)));
        let context = opened.into_iter().flatten().next().ok_or_else(|| io::Error::other("the device has gone"))??;
        // SAFETY: the context is open.
        let pd = Owned::new("ibv_alloc_pd", unsafe { (verbs.ibv_alloc_pd)(context.0) }, verbs.ibv_dealloc_pd)?;
        Ok(Arc::new(Self { verbs, pd, context, port, gid }))
    }

    /// Registers host memory, which peers may use if it is `shared`. Requests call its first byte `name`, which must
    /// have the same place in a page as `address`.
    ///
    /// # Safety
    /// The NIC may read and write it for as long as the result lives.
    pub unsafe fn register(
        self: &Arc<Self>,
        address: *mut u8,
        len: usize,
        name: u64,
        shared: bool,
    ) -> io::Result<Region> {
        let access = IBV_ACCESS_LOCAL_WRITE | if shared { REMOTE_ACCESS } else { 0 };
        // SAFETY: the caller's.
        let region = unsafe { (self.verbs.ibv_reg_mr_iova2)(self.pd.0, address.cast(), len, name, access) };
        self.region("ibv_reg_mr_iova2", region)
    }

    /// Registers the first `len` bytes of a dmabuf for peers to use. Requests call its first byte `name`.
    pub fn register_dmabuf(self: &Arc<Self>, dmabuf: BorrowedFd, len: usize, name: u64) -> io::Result<Region> {
        let access = (IBV_ACCESS_LOCAL_WRITE | REMOTE_ACCESS) as c_int;
        // SAFETY: the descriptor is open, and the kernel holds on to its memory.
        let region = unsafe { (self.verbs.ibv_reg_dmabuf_mr)(self.pd.0, 0, len, name, dmabuf.as_raw_fd(), access) };
        self.region("ibv_reg_dmabuf_mr", region)
    }

    fn region(self: &Arc<Self>, function: &str, region: *mut ibv_mr) -> io::Result<Region> {
        let owned = Owned::new(function, region, self.verbs.ibv_dereg_mr)?;
        // SAFETY: it is not null.
        let &ibv_mr { lkey, rkey, .. } = unsafe { &*region };
        Ok(Region { lkey, rkey, _owned: owned, _domain: self.clone() })
    }

    /// Takes the device's pending events, up to the first that has broken it or one of its queues. One thread may ask.
    pub fn fault(&self) -> Option<String> {
        // SAFETY: the context is open, and owns the descriptor. Each event is acknowledged once.
        unsafe {
            let mut events = [PollFd::new(BorrowedFd::borrow_raw((*self.context.0).async_fd), PollFlags::POLLIN)];
            let mut event: ibv_async_event = std::mem::zeroed();
            while poll(&mut events, PollTimeout::ZERO) == Ok(1)
                && (self.verbs.ibv_get_async_event)(self.context.0, &mut event) == 0
            {
                (self.verbs.ibv_ack_async_event)(&mut event);
                if let IBV_EVENT_CQ_ERR
                | IBV_EVENT_QP_FATAL
                | IBV_EVENT_QP_REQ_ERR
                | IBV_EVENT_QP_ACCESS_ERR
                | IBV_EVENT_DEVICE_FATAL = event.event_type
                {
                    return Some(text((self.verbs.ibv_event_type_str)(event.event_type)));
                }
            }
        }
        None
    }
}

/// Registered memory.
pub struct Region {
    /// Its key in this process's requests.
    pub lkey: u32,
    /// Its key in peers' requests.
    pub rkey: u32,
    _owned: Owned<ibv_mr>,
    _domain: Arc<Domain>,
}
