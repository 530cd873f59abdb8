//! A team's messages, carried by the network.
//!
//! Every letter names its team, which of the team's calls it belongs to, and that call's arguments. So PEs that are in
//! different collectives find out from the first letter between them. One that has waited for long sends a letter for no
//! other purpose.

#[cfg(any(test, fuzzing))]
pub(crate) mod fuzz;

use std::cell::RefCell;
use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytemuck::{Pod, Zeroable};
use oxshmem_bootstrap::stuck::Wait;

use super::buf::Buf;
use super::group::{Messages, Part};
use crate::error::{Error, Result, fatal};
use crate::net::{Countdown, Courier, Letter, MAX_PARCEL, spare};
use crate::team::{Call, Seat};

/// A collective that lets some members run ahead is followed by a barrier if its number is a multiple of this. That
/// bounds the letters that wait for a slow member.
pub(super) const RUN_AHEAD: u64 = 64;
/// How long a PE waits for a peer before it tells the peer which call it is in.
const ASK_AFTER: Duration = Duration::from_millis(100);
/// Data up to this long travels in letters. Their copies take less time than waiting for the reader to be ready.
const MAX_ENCLOSED: usize = 128 << 10;
/// So do this many messages.
const MAX_PIECES: usize = 3;

/// How every letter begins.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Heading {
    team: u64,
    /// How many calls the team has begun, counting this one.
    number: u64,
    call: [u64; 2],
    subject: u64,
    tag: u64,
}
/// The sender is ready for parcels; the first one's ticket follows.
const READY: u64 = 0;
/// The sender is waiting, and that is all.
const WAITING: u64 = 1;
/// The first piece of the data follows. The next pieces have the next subjects.
const DATA: u64 = 2;

pub(super) struct Channel {
    seat: Seat,
    courier: Arc<dyn Courier>,
    /// How much data one letter holds.
    piece: usize,
    number: u64,
    /// The latest calls, the current one first.
    calls: VecDeque<[u64; 2]>,
    /// The team's letters that have not been used yet, and when the mailbox was last looked at.
    letters: RefCell<(Vec<Letter>, usize)>,
}

/// A part that waits for a letter: a short receive for its data, or a long send for its tickets.
struct Open<'a> {
    pe: usize,
    subject: u64,
    tag: u64,
    buf: Buf<'a>,
}

impl Channel {
    pub fn new(seat: Seat, courier: Arc<dyn Courier>) -> Self {
        let piece = courier.best_letter() - size_of::<Heading>();
        Self { seat, courier, piece, number: 0, calls: VecDeque::new(), letters: Default::default() }
    }

    /// Starts the team's next call, and returns its number.
    pub fn begin(&mut self, call: Call) -> u64 {
        self.calls.truncate(2 * RUN_AHEAD as usize - 1);
        self.calls.push_front(call.to_bits());
        self.number += 1;
        self.number
    }

    fn pe(&self, part: &Part) -> usize {
        self.seat.members.get(part.peer).expect("a member")
    }

    fn encloses(&self, buf: Buf) -> bool {
        buf.len() <= MAX_ENCLOSED.min(MAX_PIECES * self.piece)
    }

    /// The subject and the data of each letter that `buf` takes, of which there is at least one.
    fn pieces<'a>(&self, buf: Buf<'a>) -> impl Iterator<Item = (u64, Buf<'a>)> {
        (DATA..).zip(cut(buf, self.piece))
    }

    fn write(&self, pe: usize, subject: u64, tag: u64, body: Buf, more: bool) {
        let heading = Heading { team: self.seat.team, number: self.number, call: self.calls[0], subject, tag };
        self.courier.mailbox().count(pe, |traffic| traffic.sent += 1);
        // SAFETY: a `Buf` is readable.
        unsafe { self.courier.send_letter(pe, bytemuck::bytes_of(&heading), body.ptr(), body.len(), more) };
    }

    /// Uses the letters that `open` waits for, and checks the others.
    fn read(&self, open: &mut Vec<Open>, parcels: &Countdown, at_first: bool) -> Result<()> {
        let (letters, seen) = &mut *self.letters.borrow_mut();
        let first = if at_first { 0 } else { letters.len() };
        self.courier.mailbox().take(&self.seat.team.to_ne_bytes(), seen, letters);
        Self::sort(self.seat.routes.me, (self.number, &self.calls), (letters, first), open, |pe, ticket, parcel| {
            self.courier.mailbox().count(pe, |traffic| traffic.sent += 1);
            // SAFETY: `exchange` keeps the buffer and the countdown until that is over.
            unsafe { self.courier.send_parcel(pe, ticket, parcel.ptr(), parcel.len(), parcels.token()) };
        })
    }

    /// Does that for the letters from `index` on, in the call of this `number`.
    #[inline(always)]
    fn sort(
        me: usize,
        (number, calls): (u64, &VecDeque<[u64; 2]>),
        (letters, mut index): (&mut Vec<Letter>, usize),
        open: &mut Vec<Open>,
        mut send_parcel: impl FnMut(usize, u64, Buf),
    ) -> Result<()> {
        while let Some(Letter { from, bytes }) = letters.get_mut(index) {
            let garbled = |pe| Error::Mismatch(format!("PE {pe} sent a collective's data with the wrong length."));
            let (heading, body) = bytes.split_at_mut_checked(size_of::<Heading>()).ok_or_else(|| garbled(*from))?;
            let heading: Heading = bytemuck::pod_read_unaligned(heading);
            let Some(age) = number.checked_sub(heading.number) else {
                index += 1;
                continue;
            };
            if let Some(&mine) = calls.get(age as usize).filter(|&&mine| mine != heading.call) {
                return Err(Call::mismatch(me, mine, *from, heading.call));
            }
            let awaits = |part: &Open| (part.pe, part.subject, part.tag) == (*from, heading.subject, heading.tag);
            match open.iter().position(awaits).filter(|_| age == 0).map(|found| open.swap_remove(found)) {
                Some(Open { subject: DATA.., buf, .. }) if buf.len() == body.len() => buf.copy_from(Buf::of(body)),
                Some(Open { subject: READY, buf, pe, .. }) if body.len() == size_of::<u64>() => {
                    let first: u64 = bytemuck::pod_read_unaligned(body);
                    (0..)
                        .zip(cut(buf, MAX_PARCEL))
                        .for_each(|(nth, parcel)| send_parcel(pe, first.wrapping_add(nth), parcel));
                }
                Some(_) => return Err(garbled(*from)),
                None if age == 0 && heading.subject != WAITING => {
                    index += 1;
                    continue;
                }
                None => {}
            }
            spare::give_back(letters.swap_remove(index).bytes);
        }
        Ok(())
    }

    fn wait(&self, mut open: Vec<Open>, parcels: &Countdown) -> Result<()> {
        self.read(&mut open, parcels, true)?;
        let (open, mut rounds, mut since, mut asked) = (RefCell::new(open), 0u32, None, false);
        let describe = || {
            let absent = open.borrow().iter().map(|part| part.pe).collect();
            Wait { unfinished: parcels.left() as u64, ..self.seat.describe(Some(self.calls[0]), absent) }
        };
        self.seat.routes.wait_for(describe, || {
            let mut open = open.borrow_mut();
            self.read(&mut open, parcels, false)?;
            rounds = rounds.wrapping_add(1);
            if !asked && rounds.is_multiple_of(64) && since.get_or_insert_with(Instant::now).elapsed() > ASK_AFTER {
                open.iter().for_each(|part| self.write(part.pe, WAITING, 0, Buf::EMPTY, false));
                asked = true;
            }
            Ok((open.is_empty() && parcels.is_over()).then_some(()))
        })
    }
}

impl Messages for Channel {
    async fn exchange(&self, sends: &[Part<'_>], receives: &[Part<'_>]) -> Result<()> {
        let parcels = Countdown::default();
        let mut open = Vec::with_capacity(sends.len() + receives.len());
        for part @ &Part { tag, buf, .. } in receives {
            let pe = self.pe(part);
            if self.encloses(buf) {
                open.extend(self.pieces(buf).map(|(subject, buf)| Open { pe, subject, tag, buf }));
                continue;
            }
            let first = self.courier.mailbox().tickets(cut(buf, MAX_PARCEL).count());
            for (ticket, parcel) in (first..).zip(cut(buf, MAX_PARCEL)) {
                self.courier.mailbox().count(pe, |traffic| traffic.received += 1);
                // SAFETY: the buffer and the countdown stay until that is over.
                unsafe { self.courier.expect_parcel(pe, ticket, parcel.ptr(), parcel.len(), parcels.token()) };
            }
            self.write(pe, READY, tag, Buf::of(&mut [first]), false);
        }
        for (index, part @ &Part { peer, tag, buf }) in sends.iter().enumerate() {
            if self.encloses(buf) {
                let more = sends.get(index + 1).is_some_and(|next| next.peer == peer);
                self.pieces(buf).for_each(|(subject, buf)| self.write(self.pe(part), subject, tag, buf, more));
            } else {
                open.push(Open { pe: self.pe(part), subject: READY, tag, buf });
            }
        }
        self.wait(open, &parcels).inspect_err(|error| {
            // The network still holds the caller's memory, so there is no returning.
            if !parcels.is_over() {
                fatal("a collective", error);
            }
        })
    }
}

impl Drop for Channel {
    fn drop(&mut self) {
        self.courier.mailbox().take(&self.seat.team.to_ne_bytes(), &mut 0, &mut Vec::new());
    }
}

fn cut(buf: Buf<'_>, most: usize) -> impl Iterator<Item = Buf<'_>> {
    let mut rest = Some(buf);
    std::iter::from_fn(move || {
        let piece = rest.as_mut().map(|rest| rest.take(rest.len().min(most)));
        rest = rest.filter(|rest| rest.len() > 0);
        piece
    })
}
