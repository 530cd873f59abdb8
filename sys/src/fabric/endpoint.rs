//! An endpoint with its domain, address vector, completion queue and registered memory.

use std::ffi::c_int;
use std::io;
use std::ops::Range;
use std::os::fd::RawFd;
use std::ptr::null_mut;

use super::abi::*;
use super::post::{Context, Update};
use super::{Library, Offer};

/// What a peer needs in order to reach registered memory.
#[derive(Clone, Copy, Debug)]
pub struct Region {
    /// The address by which peers name its first byte.
    pub address: u64,
    /// Whoever has the key has access.
    pub key: u64,
}

/// An operation that has completed.
#[derive(Clone, Copy)]
pub struct Completion {
    /// What it was posted with.
    pub context: *mut Context,
    /// For a receive, the bytes that came.
    pub len: usize,
}

/// An operation that has failed.
pub struct Failure {
    /// What it was posted with, or null if the failure is the provider's own.
    pub context: *mut Context,
    /// Why.
    pub cause: io::Error,
}

/// A reliable endpoint that needs no connections. Dropping it abandons its operations.
pub struct Endpoint {
    pub(super) library: &'static Library,
    pub(super) ep: *mut fid_ep,
    fabric: *mut fid_fabric,
    domain: *mut fid_domain,
    av: *mut fid_av,
    cq: *mut fid_cq,
    /// All of those and the regions, in the order in which they were opened.
    opened: Vec<*mut fid>,
    descriptor: Option<RawFd>,
    mr_mode: c_int,
    key_mask: u64,
    pub(super) inject_size: usize,
    max_transfer: usize,
}

// SAFETY: under FI_THREAD_DOMAIN any thread may use the objects, one at a time, which `&mut self` ensures.
unsafe impl Send for Endpoint {}

impl Endpoint {
    /// Opens one for `peers` addresses and `depth` operations at a time.
    pub fn open(offer: &Offer, peers: usize, depth: usize) -> io::Result<Self> {
        let (library, info) = (offer.info.0, offer.info.1);
        // SAFETY: the steps of fi_setup(7), each on objects that the steps before it opened.
        unsafe {
            let key_bits = 8 * (*(*info).domain_attr).mr_key_size.clamp(1, 8);
            let mut this = Self {
                library,
                ep: null_mut(),
                fabric: null_mut(),
                domain: null_mut(),
                av: null_mut(),
                cq: null_mut(),
                opened: Vec::new(),
                descriptor: None,
                mr_mode: (*(*info).domain_attr).mr_mode,
                // Some providers keep the top bit for themselves.
                key_mask: u64::MAX >> (65 - key_bits),
                inject_size: (*(*info).tx_attr).inject_size,
                max_transfer: (*(*info).ep_attr).max_msg_size.min(1 << 30),
            };
            let fabric = this.own("fi_fabric", |out| (library.fabric)((*info).fabric_attr, out, null_mut()))?;
            let domain = this.own("fi_domain", |out| ((*(*fabric).ops).domain)(fabric, info, out, null_mut()))?;
            let ops = &*(*domain).ops;
            let mut table = fi_av_attr { r#type: FI_AV_TABLE, count: peers, ..std::mem::zeroed() };
            let av = this.own("fi_av_open", |out| (ops.av_open)(domain, &mut table, out, null_mut()))?;
            let mut open_queue = |wait_obj| {
                let mut queue = fi_cq_attr { size: depth, format: FI_CQ_FORMAT_MSG, wait_obj, ..std::mem::zeroed() };
                this.own("fi_cq_open", |out| (ops.cq_open)(domain, &mut queue, out, null_mut()))
            };
            // Not every provider has a descriptor to wait on.
            let cq = open_queue(FI_WAIT_FD).or_else(|_| open_queue(FI_WAIT_NONE))?;
            let mut descriptor: RawFd = -1;
            this.descriptor = (control(cq, FI_GETWAIT, (&raw mut descriptor).cast()) == 0).then_some(descriptor);
            let ep = this.own("fi_endpoint", |out| (ops.endpoint)(domain, info, out, null_mut()))?;
            library.check("fi_ep_bind", bind(ep, av, 0))?;
            library.check("fi_ep_bind", bind(ep, cq, FI_SEND | FI_RECV))?;
            library.check("fi_enable", control(ep, FI_ENABLE, null_mut()))?;
            (this.fabric, this.domain, this.av, this.cq, this.ep) = (fabric, domain, av, cq, ep);
            Update::check_support(&this)?;
            Ok(this)
        }
    }

    /// The most bytes in one operation.
    pub fn max_transfer(&self) -> usize {
        self.max_transfer
    }

    /// Whether registration holds on to pages, and not merely to addresses.
    pub fn pins_memory(&self) -> bool {
        self.mr_mode & FI_MR_ALLOCATED != 0
    }

    /// The address that peers [`insert`](Self::insert).
    pub fn name(&mut self) -> io::Result<Vec<u8>> {
        let (mut name, mut len) = (vec![0; 256], 256);
        // SAFETY: it writes at most `len` bytes.
        let result = unsafe { ((*(*self.ep).cm).getname)(self.ep.cast(), name.as_mut_ptr(), &mut len) };
        name.truncate(len);
        self.library.check("fi_getname", result).map(|()| name)
    }

    /// Adds a peer, and returns the number by which operations name it.
    ///
    /// # Safety
    /// `name` is that of an endpoint of the same provider and address family.
    pub unsafe fn insert(&mut self, name: &[u8]) -> io::Result<u64> {
        let mut peer = 0;
        // SAFETY: the caller's.
        let inserted = unsafe { ((*(*self.av).ops).insert)(self.av, name.as_ptr(), 1, &mut peer, 0, null_mut()) };
        self.library.check("fi_av_insert", if inserted == 0 { -libc::EINVAL } else { inserted }).map(|()| peer)
    }

    /// Lets those who learn the key read and write `memory`. The key is random, unless the provider picks it.
    ///
    /// # Safety
    /// The memory stays mapped as long as the endpoint; if that [pins memory](Self::pins_memory), to the same pages.
    pub unsafe fn register(&mut self, memory: Range<usize>) -> io::Result<Region> {
        const ACCESS: u64 = FI_READ | FI_WRITE | FI_REMOTE_READ | FI_REMOTE_WRITE;
        let (domain, key) = (self.domain, u64::from_ne_bytes(crate::process::random()?) & self.key_mask);
        // SAFETY: the caller's.
        unsafe {
            let (reg, start) = ((*(*domain).mr).reg, memory.start as Pointer);
            let mr = self
                .own("fi_mr_reg", |out| reg(domain.cast(), start, memory.len(), ACCESS, 0, key, 0, out, null_mut()))?;
            if self.mr_mode & FI_MR_ENDPOINT != 0 {
                self.library.check("fi_mr_bind", bind(mr, self.ep, 0))?;
                self.library.check("fi_mr_enable", control(mr, FI_ENABLE, null_mut()))?;
            }
            Ok(Region { address: if self.mr_mode & FI_MR_VIRT_ADDR != 0 { start as u64 } else { 0 }, key: (*mr).key })
        }
    }

    /// Makes progress, and returns some of the operations that have completed.
    #[inline]
    pub fn poll(&mut self) -> Result<impl Iterator<Item = Completion> + use<>, Failure> {
        let mut entries = [const { fi_cq_msg_entry { op_context: null_mut(), flags: 0, len: 0 } }; 16];
        // SAFETY: it writes at most that many entries, in the format that the queue was opened with.
        let count = unsafe { ((*(*self.cq).ops).read)(self.cq, entries.as_mut_ptr(), entries.len()) } as c_int;
        if count < 0 && count != -FI_EAGAIN {
            return Err(self.failure(count));
        }
        let completion = |entry: fi_cq_msg_entry| Completion { context: entry.op_context.cast(), len: entry.len };
        Ok(entries.into_iter().take(count.max(0) as usize).map(completion))
    }

    /// A descriptor that becomes readable when there is progress to make. It lives as long as the endpoint.
    pub fn descriptor(&self) -> Option<RawFd> {
        self.descriptor
    }

    /// Whether it is safe to block on that descriptor now.
    pub fn may_block(&mut self) -> bool {
        // SAFETY: a list of one queue.
        unsafe { ((*(*self.fabric).ops).trywait)(self.fabric, &mut self.cq.cast(), 1) == 0 }
    }

    #[cold]
    fn failure(&mut self, mut code: c_int) -> Failure {
        // SAFETY: zeros are a valid entry, which asks for no error data.
        let mut entry: fi_cq_err_entry = unsafe { std::mem::zeroed() };
        // SAFETY: it fills in the entry.
        if code == -FI_EAVAIL && unsafe { ((*(*self.cq).ops).readerr)(self.cq, &mut entry, 0) } == 1 {
            code = -entry.err.abs().max(1);
        }
        Failure { context: entry.op_context.cast(), cause: self.library.check("fi_cq_read", code).unwrap_err() }
    }

    /// Opens an object, which is closed with the endpoint. Every object begins with a `fid`.
    fn own<T>(&mut self, function: &str, open: impl FnOnce(*mut *mut T) -> c_int) -> io::Result<*mut T> {
        let mut object = null_mut();
        self.library.check(function, open(&mut object))?;
        self.opened.push(object.cast());
        Ok(object)
    }
}

impl Drop for Endpoint {
    fn drop(&mut self) {
        // A region that is bound to the endpoint can be closed only after it.
        self.opened.sort_by_key(|&object| object == self.ep.cast());
        for &object in self.opened.iter().rev() {
            // SAFETY: whatever depended on it has been closed.
            unsafe { ((*(*object).ops).close)(object) };
        }
    }
}

unsafe fn bind<A, B>(object: *mut A, to: *mut B, flags: u64) -> c_int {
    // SAFETY: the caller's objects are open.
    unsafe { ((*(*object.cast::<fid>()).ops).bind)(object.cast(), to.cast(), flags) }
}

unsafe fn control<T>(object: *mut T, command: c_int, argument: Pointer) -> c_int {
    // SAFETY: the caller's object is open, and the argument suits the command.
    unsafe { ((*(*object.cast::<fid>()).ops).control)(object.cast(), command, argument) }
}
