//! Finds at finalize the mismatches in which nobody waited, as when two PEs each name themselves a broadcast's root.
//!
//! Each member keeps a digest of the team's calls that it may leave without hearing from the others. It hashes that once
//! with its own place in the team and once with the next member's, so the shares of all PEs cancel if the members agree.

use std::collections::HashMap;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

use serde::{Deserialize, Serialize};

use super::{Call, Kind, Seat, digest};
use crate::error::Error;

/// One member's count of one team's calls. Relaxed throughout: only the thread that is in the team writes it, and the
/// program orders its collectives before its finalize.
#[derive(Default)]
#[repr(align(128))]
pub(crate) struct Tally {
    /// This member's world number, and the next one's.
    pes: [usize; 2],
    calls: AtomicU64,
    history: AtomicU64,
    last: [AtomicU64; 2],
}

/// What a [`Tally`] holds, for other PEs to read.
#[derive(Serialize, Deserialize)]
pub(crate) struct Account {
    team: u64,
    pes: [usize; 2],
    calls: u64,
    history: u64,
    last: [u64; 2],
}

/// This PE's tallies by team, which outlive a team that is merely dropped; and the share of those that are closed.
#[derive(Default)]
pub(crate) struct Tallies(Mutex<(HashMap<u64, Arc<Tally>>, u64)>);

impl Tally {
    #[inline(always)]
    pub fn note(&self, call: Call) {
        let call = call.to_bits();
        self.history.store(Call::chain(self.history.load(Relaxed), call), Relaxed);
        self.calls.store(self.calls.load(Relaxed) + 1, Relaxed);
        self.last.iter().zip(call).for_each(|(last, word)| last.store(word, Relaxed));
    }

    /// `None` if there has been no call, since a PE does not know of an active set that it has never used.
    fn account(&self, team: u64) -> Option<Account> {
        let (calls, history) = (self.calls.load(Relaxed), self.history.load(Relaxed));
        let last = self.last.each_ref().map(|word| word.load(Relaxed));
        (calls > 0).then_some(Account { team, pes: self.pes, calls, history, last })
    }
}

impl Account {
    fn share(&self) -> u64 {
        self.pes.iter().fold(0, |share, pe| share ^ digest((self.team, self.calls, self.history, pe)))
    }

    /// Why the shares do not cancel, from the accounts of all PEs.
    #[cold]
    pub fn explain(all: &[Vec<Self>]) -> Error {
        let finalize = Call::new(Kind::Finalize, 0).to_bits();
        let differs = |mine: &Self| {
            let [me, pe] = mine.pes;
            match all.get(pe)?.iter().find(|theirs| theirs.team == mine.team) {
                Some(theirs) if theirs.calls > mine.calls => None,
                Some(theirs) if theirs.calls == mine.calls => match theirs.last == mine.last {
                    true => (theirs.history != mine.history).then(|| Call::earlier_mismatch(me, pe)),
                    false => Some(Call::mismatch(me, mine.last, pe, theirs.last)),
                },
                _ => Some(Call::mismatch(me, mine.last, pe, finalize)),
            }
        };
        let destroyed = || Error::Mismatch("the PEs of a destroyed team disagreed about a broadcast or scan.".into());
        all.iter().flatten().find_map(differs).unwrap_or_else(destroyed)
    }
}

impl Tallies {
    pub fn open(&self, Seat { routes, team, members }: &Seat) -> Arc<Tally> {
        let next = members.index_of(routes.me).and_then(|me| members.get((me + 1) % members.size())).expect("a member");
        let tally = Arc::new(Tally { pes: [routes.me, next], ..Tally::default() });
        self.0.lock().unwrap().0.insert(*team, tally.clone());
        tally
    }

    /// Forgets a team, all but its share.
    pub fn close(&self, team: u64) {
        let (open, closed) = &mut *self.0.lock().unwrap();
        *closed ^= open.remove(&team).and_then(|tally| tally.account(team)).map_or(0, |account| account.share());
    }

    /// This PE's share of all teams, and the accounts of those that are open.
    pub fn sum_up(&self) -> (u64, Vec<Account>) {
        let (open, closed) = &*self.0.lock().unwrap();
        let accounts = Vec::from_iter(open.iter().filter_map(|(&team, tally)| tally.account(team)));
        (accounts.iter().fold(*closed, |share, account| share ^ account.share()), accounts)
    }
}
