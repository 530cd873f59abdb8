//! Collectives of a team that spans nodes.
//!
//! The algorithms (`spread`, `combine`, `alltoall`, `levels`) know only the traits `Messages` and `Node`. This file binds
//! those to the network and to the node's board; `simulator` binds them to a model that delays and reorders.

mod alltoall;
mod buf;
mod channel;
mod combine;
mod group;
mod layout;
mod levels;
mod on_board;
#[cfg(test)]
mod simulator;
mod spread;
#[cfg(test)]
mod tests;

use std::any::Any;
use std::cell::RefCell;
use std::task::{Context, Poll, Waker};

use buf::{Buf, Elements};
#[cfg(any(test, fuzzing))]
pub(crate) use channel::fuzz;
use channel::{Channel, RUN_AHEAD};
use combine::Operation;
use group::Tuning;
use layout::Layout;
use levels::Levels;
use on_board::OnBoard;

use crate::coll::{Reducer, Scan};
use crate::error::Result;
use crate::mem::Strides;
use crate::segment::Operand;
use crate::team::{Call, Kind, Node, Seat};

/// What a team that spans nodes needs beyond its board. Its functions mirror those of [`Node`], with the same
/// requirements, and take the team's board on this node as well.
pub(crate) struct Across {
    layout: Layout,
    me: usize,
    tuning: Tuning,
    channel: Channel,
}

impl Across {
    /// `None` if all of the team's members are on this node, as the `local` ones are.
    pub fn for_team(seat: &Seat, local: usize) -> Option<Box<dyn Any + Send>> {
        let Seat { routes, members, .. } = seat;
        let network = routes.network.as_ref().filter(|_| local < members.size())?;
        let nodes = (0..members.size()).filter_map(|rank| members.get(rank)).map(|pe| network.nodes[pe] as usize);
        Some(Box::new(Self {
            layout: Layout::new(nodes),
            me: members.index_of(routes.me).expect("a member"),
            tuning: Tuning::new(network.crowded),
            channel: Channel::new(seat.clone(), network.transport.clone()),
        }))
    }

    /// What [`for_team`](Self::for_team) made.
    #[inline(never)]
    pub fn of(state: &mut (dyn Any + Send)) -> &mut Self {
        state.downcast_mut().expect("a team keeps nothing else")
    }

    #[inline(never)]
    pub(in crate::coll) fn sync(&mut self, node: &mut Node, call: Call) -> Result<()> {
        self.run(node, call, None, async |levels, _| levels.barrier().await)
    }

    #[inline(never)]
    pub(in crate::coll) unsafe fn broadcast(
        &mut self,
        node: &mut Node,
        call: Call,
        dest: *mut u8,
        source: *const u8,
        len: usize,
        root: usize,
    ) -> Result<()> {
        let to_root = self.me == root && !dest.is_null();
        // SAFETY: the caller's. Only the root's source is read, and its destination is written only if it has one.
        let (dest, source) = unsafe { (Buf::new(dest, len), Buf::new(source, len)) };
        self.run(node, call, None, async |levels, far_ahead| {
            levels.broadcast(dest, source, root).await?;
            if to_root {
                dest.copy_from(source);
            }
            if far_ahead { levels.barrier().await } else { Ok(()) }
        })
    }

    #[inline(never)]
    pub(in crate::coll) unsafe fn reduce(
        &mut self,
        node: &mut Node,
        call: Call,
        reducer: &Reducer,
        dest: *mut u8,
        source: *const u8,
        len: usize,
    ) -> Result<()> {
        // SAFETY: the caller's.
        let (dest, source) = unsafe { (Buf::new(dest, len), Buf::new(source, len)) };
        let op = Operation { element: reducer.size(), apply: &fold(reducer) };
        self.run(node, call, Some(reducer), async |levels, _| levels.reduce(dest, source, op).await)
    }

    #[allow(clippy::too_many_arguments, reason = "those of `Node::scan`, and the node")]
    #[inline(never)]
    pub(in crate::coll) unsafe fn scan(
        &mut self,
        node: &mut Node,
        call: Call,
        reducer: &Reducer,
        scan: Scan,
        dest: *mut u8,
        source: *const u8,
        len: usize,
    ) -> Result<()> {
        // SAFETY: the caller's.
        let (dest, source) = unsafe { (Buf::new(dest, len), Buf::new(source, len)) };
        let op = Operation { element: reducer.size(), apply: &fold(reducer) };
        self.run(node, call, None, async |levels, far_ahead| {
            levels.scan(dest, source, op, scan == Scan::Inclusive).await?;
            if far_ahead { levels.barrier().await } else { Ok(()) }
        })
    }

    #[inline(never)]
    pub(in crate::coll) unsafe fn collect(
        &mut self,
        node: &mut Node,
        call: Call,
        dest: *mut u8,
        room: impl FnOnce(Operand) -> Result<()>,
        source: *const u8,
        len: usize,
    ) -> Result<usize> {
        // SAFETY: the caller's source, and as much of the destination as `room` has vouched for.
        let (dest, source) = unsafe {
            (|total| room(Operand::dest(dest, total)).map(|()| Buf::new(dest, total)), Buf::new(source, len))
        };
        self.run(node, call, None, async |levels, _| {
            if call.kind == Kind::Collect {
                return levels.collect(dest, source).await;
            }
            let dest = dest(len.saturating_mul(levels.everyone.size))?;
            levels.fcollect(dest, source).await.map(|()| dest.len())
        })
    }

    #[inline(never)]
    pub(in crate::coll) unsafe fn alltoall(
        &mut self,
        node: &mut Node,
        call: Call,
        dest: *mut u8,
        source: *const u8,
        _source_len: usize,
        piece: &Strides,
    ) -> Result<()> {
        let whole = Strides { count: piece.count * self.layout.ranks.len(), ..*piece };
        let elements = |start: *const u8, stride: isize| -> Result<_> {
            // SAFETY: the caller's.
            let buf = unsafe { Buf::new(start, whole.span(stride)?.len()) };
            Ok(Elements { buf, size: piece.block, step: stride as usize })
        };
        let (dest, source) = (elements(dest, piece.dest)?, elements(source, piece.source)?);
        let count = if piece.is_empty() { 0 } else { piece.count };
        self.run(node, call, None, async |levels, _| levels.alltoall(dest, source, count).await)
    }

    /// `algorithm` is also told whether, if it lets members run ahead, it must end with a barrier this time.
    fn run<T>(
        &mut self,
        node: &mut Node,
        call: Call,
        reducer: Option<&Reducer>,
        algorithm: impl AsyncFnOnce(Levels<Channel, OnBoard>, bool) -> Result<T>,
    ) -> Result<T> {
        let far_ahead = self.channel.begin(call).is_multiple_of(RUN_AHEAD);
        let node = OnBoard { node: RefCell::new(node), call, reducer };
        let levels = Levels::new(&self.layout, self.me, &self.channel, &node, self.tuning);
        match std::pin::pin!(algorithm(levels, far_ahead)).poll(&mut Context::from_waker(Waker::noop())) {
            Poll::Ready(result) => result,
            Poll::Pending => unreachable!("the channel and the board block"),
        }
    }
}

fn fold(reducer: &Reducer) -> impl Fn(Buf, Buf) {
    |into, other| {
        assert_eq!(into.len(), other.len());
        if into.len() != 0 {
            // SAFETY: both have that length, and an `Operation` is never given arrays that overlap.
            unsafe { reducer.fold(into.ptr(), into.ptr(), other.ptr(), into.len()) }
        }
    }
}
