//! Checks the board's memory orders, and the reuse of its slots, under loom.

use std::rc::Rc;

use board::{Board, ROUNDS, Slot, Waiter};

use super::{Call, Kind};
use crate::error::Result;

mod sync {
    pub use loom::cell::UnsafeCell;
    pub use loom::sync::atomic::{AtomicU32, AtomicU64};

    /// The shortest ring, so that a few steps go around it.
    pub const ROUNDS: usize = 2;
}

#[allow(clippy::duplicate_mod, dead_code, reason = "the same code, on loom's types")]
#[path = "board.rs"]
mod board;

struct Yield;

impl Waiter for Yield {
    fn wait_until(&self, _: impl Fn() -> ([u64; 2], Vec<usize>), mut ready: impl FnMut() -> bool) -> Result<()> {
        while !ready() {
            loom::thread::yield_now();
        }
        Ok(())
    }
}

/// Runs `member` as both members of a board, in every interleaving.
fn model(member: fn(&mut Board<Yield>)) {
    let mut model = loom::model::Builder::new();
    model.preemption_bound = Some(2);
    model.check(move || {
        let slots: Rc<[Slot]> = (0..2 * ROUNDS).map(|_| Slot::default()).collect();
        // SAFETY: `slots` outlives both threads.
        let [mut first, mut second] = [0, 1].map(|me| unsafe { Board::new(slots.as_ptr(), [0, 1].into(), me, Yield) });
        let other = loom::thread::spawn(move || member(&mut second));
        member(&mut first);
        other.join().unwrap();
    });
}

fn post(board: &mut Board<Yield>, value: u8) {
    // SAFETY: one byte of `value`.
    unsafe { board.post(Call::new(Kind::Broadcast, 1), 0, &value, 1) }.unwrap();
}

fn read(board: &Board<Yield>, member: usize) -> u8 {
    // SAFETY: the payload has a byte.
    unsafe { *board.read(member).unwrap().payload() }
}

#[test]
fn a_root_that_runs_ahead_never_overwrites_an_unread_post() {
    model(|board| {
        for value in 1..=3 {
            post(board, value * (1 - board.me() as u8));
            assert_eq!(read(board, 0), value);
        }
    });
}

#[test]
fn every_member_sees_every_post_of_an_exchange() {
    model(|board| {
        for value in [10, 20, 30] {
            post(board, value + board.me() as u8);
            board.wait_for_all().unwrap();
            assert_eq!([read(board, 0), read(board, 1)], [value, value + 1]);
        }
    });
}
