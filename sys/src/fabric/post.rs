//! Posts operations to an endpoint.

use std::ffi::c_int;
use std::io;
use std::ptr::null_mut;

use super::abi::*;
use super::{Endpoint, Region};

/// Memory that the provider may use while an operation is under way, and by whose address its completion is known.
#[repr(transparent)]
pub struct Context(fi_context2);

impl Default for Context {
    fn default() -> Self {
        Self(fi_context2 { internal: [0; 8] })
    }
}

/// Bytes in this process.
#[derive(Clone, Copy)]
pub struct Local {
    /// The first.
    pub start: *const u8,
    /// How many.
    pub len: usize,
}

/// What an atomic operation does to its word.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(i32)]
#[allow(missing_docs, reason = "libfabric's own names")]
pub enum Update {
    Read = FI_ATOMIC_READ,
    Write = FI_ATOMIC_WRITE,
    CompareSwap = FI_CSWAP,
    Sum = FI_SUM,
    And = FI_BAND,
    Or = FI_BOR,
    Xor = FI_BXOR,
}

/// What to do with some [`Local`] bytes. Writes and atomics complete once they have taken effect at the peer.
#[derive(Clone, Copy)]
pub enum Operation {
    /// Writes them to a peer's memory. The region's address is that of the first byte to write.
    Write(Region),
    /// The same, and they are free again at once. See [`Endpoint::max_copied`].
    WriteCopy(Region),
    /// Fills them from a peer's memory.
    Read(Region),
    /// Uses them, a word of 4 or 8 bytes, as the operand.
    Atomic {
        /// The peer's word.
        word: Region,
        /// The operation.
        update: Update,
        /// The value that a compare-and-swap expects.
        expected: *const u8,
        /// Where the old value goes. It may be null except for a read or a compare-and-swap.
        old: *mut u8,
    },
    /// Sends them as a message, with or without a tag.
    Send(Option<u64>),
    /// Receives a message into them, from any peer.
    Receive(Option<u64>),
}

impl Update {
    pub(super) fn check_support(endpoint: &Endpoint) -> io::Result<()> {
        // SAFETY: an endpoint that was opened with FI_ATOMIC has the table.
        let ops = unsafe { &*(*endpoint.ep).atomic };
        let combining = [Self::Write, Self::Sum, Self::And, Self::Or, Self::Xor];
        let needed = combining.into_iter().flat_map(|update| [(ops.writevalid, update), (ops.readwritevalid, update)]);
        for (valid, update) in needed.chain([(ops.readwritevalid, Self::Read), (ops.compwritevalid, Self::CompareSwap)])
        {
            for datatype in [FI_UINT32, FI_UINT64] {
                // SAFETY: it only writes the count.
                let result = unsafe { valid(endpoint.ep, datatype, update as c_int, &mut 0) };
                endpoint.library.check("fi_atomicvalid", result)?;
            }
        }
        Ok(())
    }
}

impl Endpoint {
    /// The most bytes of an [`Operation::WriteCopy`].
    pub fn max_copied(&self) -> usize {
        self.inject_size
    }

    /// Starts an operation, unless the provider has no room for it yet.
    ///
    /// # Safety
    /// `context` and all memory that the operation names stay valid, and otherwise unused, until its completion.
    #[inline]
    pub unsafe fn post(
        &mut self,
        peer: u64,
        operation: Operation,
        local: Local,
        context: *mut Context,
    ) -> io::Result<bool> {
        const DELIVERED: u64 = FI_COMPLETION | FI_DELIVERY_COMPLETE;
        let (ep, context, mut no_descriptor) = (self.ep, context.cast(), null_mut());
        let bytes = libc::iovec { iov_base: local.start as Pointer, iov_len: local.len };
        let (msg_iov, desc) = (&raw const bytes, &raw mut no_descriptor);
        let remote = |Region { address, key }| fi_rma_iov { addr: address, len: local.len, key };
        let rma = |rma_iov| fi_msg_rma {
            msg_iov,
            desc,
            iov_count: 1,
            addr: peer,
            rma_iov,
            rma_iov_count: 1,
            context,
            data: 0,
        };
        let plain = |addr| fi_msg { msg_iov, desc, iov_count: 1, addr, context, data: 0 };
        let tagged = |addr, tag| fi_msg_tagged { msg_iov, desc, iov_count: 1, addr, tag, ignore: 0, context, data: 0 };
        // SAFETY: the caller's. The descriptions are needed only during the call, since FI_ASYNC_IOV was not offered.
        let result = unsafe {
            match operation {
                Operation::Write(to) => ((*(*ep).rma).writemsg)(ep, &rma(&remote(to)), DELIVERED),
                Operation::WriteCopy(to) => ((*(*ep).rma).writemsg)(ep, &rma(&remote(to)), DELIVERED | FI_INJECT),
                Operation::Read(from) => ((*(*ep).rma).readmsg)(ep, &rma(&remote(from)), FI_COMPLETION),
                Operation::Send(None) => ((*(*ep).msg).sendmsg)(ep, &plain(peer), FI_COMPLETION),
                Operation::Send(Some(tag)) => ((*(*ep).tagged).sendmsg)(ep, &tagged(peer, tag), FI_COMPLETION),
                Operation::Receive(None) => ((*(*ep).msg).recvmsg)(ep, &plain(FI_ADDR_UNSPEC), FI_COMPLETION),
                Operation::Receive(Some(tag)) => {
                    ((*(*ep).tagged).recvmsg)(ep, &tagged(FI_ADDR_UNSPEC, tag), FI_COMPLETION)
                }
                Operation::Atomic { word, update, expected, old } => {
                    let one = |address: *const u8| fi_ioc { addr: address as Pointer, count: 1 };
                    let (operand, word) =
                        (one(local.start), fi_rma_ioc { addr: word.address, count: 1, key: word.key });
                    let message = fi_msg_atomic {
                        msg_iov: &operand,
                        desc,
                        iov_count: 1,
                        addr: peer,
                        rma_iov: &word,
                        rma_iov_count: 1,
                        datatype: if local.len == 4 { FI_UINT32 } else { FI_UINT64 },
                        op: update as c_int,
                        context,
                        data: 0,
                    };
                    let ops = &*(*ep).atomic;
                    match update {
                        Update::CompareSwap => (ops.compwritemsg)(
                            ep,
                            &message,
                            &one(expected),
                            desc,
                            1,
                            &mut one(old),
                            desc,
                            1,
                            FI_COMPLETION,
                        ),
                        _ if old.is_null() => (ops.writemsg)(ep, &message, DELIVERED),
                        _ => (ops.readwritemsg)(ep, &message, &mut one(old), desc, 1, FI_COMPLETION),
                    }
                }
            }
        } as c_int;
        if result == -FI_EAGAIN { Ok(false) } else { self.library.check("posting", result).map(|()| true) }
    }
}
