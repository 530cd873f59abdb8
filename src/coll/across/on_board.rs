//! The node-level steps of a two-level collective, on the team's board.

use std::cell::RefCell;

use super::buf::Buf;
use super::combine::Operation;
use super::levels;
use crate::coll::Reducer;
use crate::error::Result;
use crate::segment::Operand;
use crate::team::{Call, Node};

/// The steps of one call on the team's board. Buffers that do not fit in a post are the caller's symmetric ones.
pub(super) struct OnBoard<'a> {
    pub node: RefCell<&'a mut Node>,
    pub call: Call,
    pub reducer: Option<&'a Reducer>,
}

impl levels::Node for OnBoard<'_> {
    async fn sync(&self) -> Result<()> {
        self.node.borrow_mut().sync(self.call)
    }

    async fn broadcast(&self, dest: Buf<'_>, source: Buf<'_>, root: usize) -> Result<()> {
        let mut node = self.node.borrow_mut();
        let dest = if node.me() == root { std::ptr::null_mut() } else { dest.ptr() };
        // SAFETY: see the type.
        unsafe { node.broadcast(self.call, dest, source.ptr(), source.len(), root) }
    }

    async fn reduce(&self, dest: Buf<'_>, source: Buf<'_>, _: Operation<'_>) -> Result<()> {
        let reducer = self.reducer.expect("only a reduction reduces");
        // SAFETY: see the type.
        unsafe { self.node.borrow_mut().reduce(self.call, reducer, dest.ptr(), source.ptr(), dest.len()) }
    }

    async fn publish(&self, dest: *mut u8, source: *const u8, number: usize) -> Result<()> {
        let mut node = self.node.borrow_mut();
        let buffers = [dest as usize, source as usize].map(|address| node.waiter.routes.segments.export(address));
        // SAFETY: the bytes of `buffers`.
        unsafe { node.post(self.call, number, buffers.as_ptr().cast(), size_of_val(&buffers)) }?;
        node.wait_for_all()
    }

    fn number_of(&self, mate: usize) -> Result<usize> {
        Ok(self.node.borrow().read(mate)?.note())
    }

    fn source_of(&self, mate: usize, len: usize) -> Result<Buf<'_>> {
        self.published(mate, |[_, source]| Operand::source(source, len))
    }

    fn dest_of(&self, mate: usize, len: usize) -> Result<Buf<'_>> {
        self.published(mate, |[dest, _]| Operand::dest(dest, len))
    }
}

impl OnBoard<'_> {
    fn published(&self, mate: usize, choose: impl FnOnce([*mut u8; 2]) -> Operand) -> Result<Buf<'_>> {
        let node = self.node.borrow();
        // SAFETY: a payload is aligned and large enough, and any bytes are numbers.
        let buffers = unsafe { node.read(mate)?.payload().cast::<[i64; 2]>().read() };
        let operand = choose(buffers.map(|buffer| node.waiter.routes.segments.import(buffer) as *mut u8));
        // SAFETY: that many bytes have been found mapped, and they stay so.
        Ok(unsafe { Buf::new(node.mapped(mate, operand)?, operand.len) })
    }
}
