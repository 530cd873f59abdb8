//! What is remembered about each operation that the provider has not completed.

use std::cell::UnsafeCell;

use oxshmem_sys::fabric::{Context, Local};

use crate::net::courier::Token;

/// What to do on completion.
#[derive(Default)]
pub(super) enum Purpose {
    /// The slot is not in use.
    #[default]
    Free,
    /// A one-sided operation, which a quiet waits for. For a fetch, where to copy the old value, and its length.
    Access {
        number: u64,
        fetch: Option<(usize, usize)>,
    },
    /// A message or a probe on its way out.
    Send,
    ReceiveMessage,
    ReceiveParcel,
}

#[derive(Default)]
#[repr(C)]
pub(super) struct Slot {
    /// First, so that a completion's context is the slot's address.
    pub context: UnsafeCell<Context>,
    /// An atomic's operand, expected value and old value.
    pub words: UnsafeCell<[[u8; 8]; 3]>,
    /// An untagged message, or a copy of a put's source.
    pub bytes: Vec<u8>,
    pub purpose: Purpose,
    pub pe: usize,
    pub done: Option<Token>,
    /// The number of watches before it was posted.
    pub since: u64,
}

impl Slot {
    /// Copies `heads` and then `body` into the slot.
    ///
    /// # Safety
    /// `body` is readable.
    pub unsafe fn fill(&mut self, heads: &[&[u8]], body: Local) -> Local {
        self.bytes.clear();
        heads.iter().for_each(|head| self.bytes.extend_from_slice(head));
        // SAFETY: the caller's.
        unsafe { crate::net::frame::append(&mut self.bytes, body.start, body.len) };
        Local { start: self.bytes.as_ptr(), len: self.bytes.len() }
    }
}

/// Slots, which never move, and are made as needed.
#[derive(Default)]
pub(super) struct Slots {
    all: Vec<*mut Slot>,
    free: Vec<*mut Slot>,
}

// SAFETY: it owns the slots.
unsafe impl Send for Slots {}

impl Slots {
    /// A slot that is the caller's until it is given back.
    pub fn take(&mut self) -> *mut Slot {
        self.free.pop().unwrap_or_else(|| {
            self.all.push(Box::into_raw(Box::default()));
            self.all[self.all.len() - 1]
        })
    }

    pub fn give_back(&mut self, slot: *mut Slot) {
        self.free.push(slot);
    }

    pub fn iter(&self) -> impl Iterator<Item = &Slot> {
        // SAFETY: all are alive; the provider writes only to their cells and buffers, and others only under `&mut self`.
        self.all.iter().map(|&slot| unsafe { &*slot })
    }
}

impl Drop for Slots {
    fn drop(&mut self) {
        // SAFETY: each came from a box, and the endpoint has been closed.
        self.all.iter().for_each(|&slot| drop(unsafe { Box::from_raw(slot) }));
    }
}
