//! Where boards live: each in the board file of the team's first member on the node, which is its leader there.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, OnceLock};

use super::board::{Board, ROUNDS, Slot, Waiter};
use super::{GpuCollectives, Seat, Tallies};
use crate::error::{Error, Result};
use crate::mem::Allocator;
use crate::route::{Members, Routes};
use crate::segment::Segments;

/// A team's members on this node, on their board.
pub(crate) type Node = Board<Seat>;

impl Waiter for Seat {
    #[inline]
    fn wait_until(&self, awaited: impl Fn() -> ([u64; 2], Vec<usize>), mut ready: impl FnMut() -> bool) -> Result<()> {
        let describe = || {
            let (call, absent) = awaited();
            self.describe(Some(call), absent)
        };
        self.routes.wait_for(describe, || Ok(ready().then_some(())))
    }
}

/// Says where the board of a team with no parent is. A leader's notices form a list that only grows, newest first; the
/// one at offset 0 is its head.
#[repr(C)]
struct Notice {
    next: AtomicUsize,
    team: u64,
    board: usize,
}

/// This PE's board file, and its view of its neighbours'.
pub(crate) struct Boards {
    routes: Arc<Routes>,
    allocator: Mutex<Allocator>,
    /// Where collectives on GPU memory go instead, once there is any.
    pub gpu: OnceLock<Arc<dyn GpuCollectives>>,
    pub tallies: Tallies,
}

impl Boards {
    /// The bytes of addresses that are enough for any sane number of teams.
    pub fn wanted_capacity(local_pes: usize) -> usize {
        (1 << 16) * ROUNDS * local_pes * size_of::<Slot>()
    }

    /// Creates the head of the notices, which must exist before a neighbour can look for it.
    pub fn prepare(segments: &Segments) -> Result<()> {
        segments.boards.grow_to(size_of::<Notice>()).map_err(Error::system("create shared memory"))
    }

    pub fn new(routes: Arc<Routes>, capacity: usize) -> Self {
        let mut allocator = Allocator::new(capacity);
        allocator.allocate(size_of::<Notice>(), 1);
        Self { routes, gpu: OnceLock::new(), tallies: Tallies::default(), allocator: Mutex::new(allocator) }
    }

    /// The world numbers of those `members` who are on this node, in the team's order.
    pub fn local(&self, members: &Members) -> Box<[usize]> {
        let neighbours = self.routes.ipc.neighbours().iter();
        let mut local: Vec<_> = neighbours.filter_map(|it| Some((members.index_of(it.pe)?, it.pe))).collect();
        local.sort_unstable();
        local.into_iter().map(|(_, pe)| pe).collect()
    }

    /// Makes a board for `size` members in this PE's file, and returns its offset.
    pub fn allocate(&self, size: usize) -> Result<usize> {
        let offset = self.allocate_bytes(ROUNDS * size * size_of::<Slot>())?;
        // SAFETY: just allocated, and any bytes are a `Slot`.
        unsafe { std::slice::from_raw_parts(self.at::<Slot>(self.routes.me, offset), ROUNDS * size) }
            .iter()
            .for_each(Slot::clear);
        Ok(offset)
    }

    /// Frees a board of this PE's that no member uses any more.
    pub fn free(&self, offset: usize) {
        let mut allocator = self.allocator.lock().unwrap();
        let block = allocator.block(offset).expect("a live board");
        allocator.truncate(block, 0);
    }

    /// Takes this PE's place on the board of `local`.
    ///
    /// # Safety
    /// `offset` is what their leader's [`allocate`](Self::allocate) returned for them.
    pub unsafe fn join(&self, seat: Seat, local: Box<[usize]>, offset: usize) -> Node {
        let me = local.iter().position(|&pe| pe == self.routes.me).expect("a member");
        // SAFETY: the caller's; and the board keeps the routes, and so the mapping, alive.
        unsafe { Board::new(self.at(local[0], offset), local, me, seat) }
    }

    /// The offset of the board of `seat`'s team, whose members here are `local`. They need no other team to agree on it.
    pub fn rendezvous(&self, seat: &Seat, local: &[usize]) -> Result<usize> {
        let team = seat.team;
        // SAFETY: the offsets passed are 0, which `prepare` made, or those of published notices, which never change.
        let notice = |offset| unsafe { &*self.at::<Notice>(local[0], offset) };
        if local[0] == self.routes.me {
            let (board, offset) = (self.allocate(local.len())?, self.allocate_bytes(size_of::<Notice>())?);
            let _one_writer = self.allocator.lock().unwrap();
            let next = notice(0).next.load(Ordering::Relaxed).into();
            // SAFETY: just allocated, and not yet published.
            unsafe { self.at::<Notice>(local[0], offset).write(Notice { next, team, board }) };
            // Release: pairs with the Acquire below, and publishes the notice and the cleared board.
            notice(0).next.store(offset, Ordering::Release);
            return Ok(board);
        }
        let mut searched = 0;
        self.routes.wait_for(
            || seat.describe(None, vec![local[0]]),
            || {
                let newest = notice(0).next.load(Ordering::Acquire);
                let seen = std::mem::replace(&mut searched, newest);
                let offsets =
                    std::iter::successors(Some(newest), |&offset| Some(notice(offset).next.load(Ordering::Relaxed)));
                let mut notices = offsets.take_while(|&offset| offset != seen).map(notice);
                Ok(notices.find(|notice| notice.team == team).map(|notice| notice.board))
            },
        )
    }

    fn allocate_bytes(&self, len: usize) -> Result<usize> {
        let block = self.allocator.lock().unwrap().allocate(len, align_of::<Slot>()).ok_or(Error::TooManyTeams)?;
        self.routes.segments.boards.grow_to(block.end).map_err(Error::system("make room for a team"))?;
        Ok(block.start)
    }

    fn at<T>(&self, pe: usize, offset: usize) -> *mut T {
        (self.routes.ipc.neighbour(pe).expect("a neighbour").boards + offset) as *mut T
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::team::{Call, Kind};

    struct Never;

    impl Waiter for Never {
        fn wait_until(&self, _: impl Fn() -> ([u64; 2], Vec<usize>), _: impl FnMut() -> bool) -> Result<()> {
            unreachable!("every post is made before it is read")
        }
    }

    #[test]
    fn all_members_read_the_same_post_of_a_source_that_changes_meanwhile() {
        let (slots, call) = (Vec::from_iter((0..2 * ROUNDS).map(|_| Slot::default())), Call::new(Kind::Reduce, 8));
        // SAFETY: `slots` outlives the boards, and a slot and a payload each begin with an aligned word.
        unsafe {
            let [mut first, mut second] = [0, 1].map(|me| Board::new(slots.as_ptr(), [0, 1].into(), me, Never));
            // The source is the flag of the post itself, which changes at the very moment when others may go on.
            first.post(call, 0, (&raw const slots[2]).cast(), 8).unwrap();
            second.arrive(call).unwrap();
            let [mine, theirs] = [&first, &second].map(|board| board.read(0).unwrap().payload().cast::<u64>().read());
            assert_eq!(mine, theirs);
        }
    }
}
