//! Turns each operation into libfabric's, or into frames in a bundle.

use std::time::Duration;

use oxshmem_bootstrap::Bootstrap;
use oxshmem_sys::fabric::{Local, Operation, Update};

use super::bundles::Request;
use super::envelope::{Contents, ROOM};
use super::slots::{Purpose, Slot};
use super::{Chunk, Ofi, State, share};
use crate::error::Result;
use crate::mem::{Atomic, AtomicOp, Strides};
use crate::net::courier::{Countdown, Courier, Mailbox, Token, lock};
use crate::net::frame::{self, Awaited, Blocks, Frame, LONGEST_HEAD};
use crate::net::progress::Engine;
use crate::net::{Completion, Remote, Transport};
use crate::segment::{Place, SegmentId};

/// A blocking put up to this long returns at once, having been copied. A longer one waits for its delivery.
const MAX_COPIED: usize = 16 << 10;

/// The most data in a bundle that has no more than a put and a signal.
const MAX_BUNDLED: usize = ROOM - 2 * LONGEST_HEAD;
/// How many signals of a burst leave at once.
const LONE_SIGNALS: u64 = 8;

#[derive(Clone, Copy, PartialEq)]
enum Direction {
    Put,
    Get,
}

impl State {
    fn access(&mut self, fetch: Option<(usize, usize)>) -> Purpose {
        self.posted += 1;
        Purpose::Access { number: self.posted, fetch }
    }
}

impl Ofi {
    /// Starts a transfer, in as many operations as chunks and the provider's limit call for. With `blocking`, `local`
    /// is free again once that is over.
    #[inline]
    unsafe fn transfer(
        &self,
        direction: Direction,
        mut remote: Remote,
        mut local: Local,
        blocking: Option<&Countdown>,
    ) {
        if direction == Direction::Get {
            // It could pass a bundle. Nothing forbids that, but programs do not expect it.
            self.drive_until(|| self.state().bundles.are_done_with(remote.pe));
        }
        let copied = direction == Direction::Put && local.len <= MAX_COPIED;
        while local.len > 0 {
            let mut len = 0;
            let prepare = |state: &mut State, slot: &mut Slot| {
                let (region, reach) = state.locate(remote.pe, remote.place);
                len = local.len.min(reach);
                slot.purpose = state.access(None);
                match direction {
                    Direction::Get => (Operation::Read(region), Local { len, ..local }),
                    _ if copied && len <= state.endpoint.max_copied() => {
                        (Operation::WriteCopy(region), Local { len, ..local })
                    }
                    // SAFETY: the caller's.
                    _ if copied => (Operation::Write(region), unsafe { slot.fill(&[], Local { len, ..local }) }),
                    _ => (Operation::Write(region), Local { len, ..local }),
                }
            };
            // SAFETY: the caller waits for its countdown.
            let done = blocking.filter(|_| !copied).map(|countdown| unsafe { countdown.token() });
            self.post(remote.pe, prepare, done);
            (remote, local) =
                (remote.offset(len as isize), Local { start: local.start.wrapping_add(len), len: local.len - len });
        }
    }

    /// Runs `start` with a countdown if `completion` calls for one, and waits for that.
    #[inline]
    fn finish(&self, completion: Completion, start: impl FnOnce(Option<&Countdown>)) -> Result<()> {
        let countdown = Countdown::default();
        start((completion == Completion::Blocking).then_some(&countdown));
        if !countdown.is_over() {
            self.bursts.note_wait();
            self.drive_until(|| countdown.is_over());
        }
        Ok(())
    }

    /// Whether a strided transfer is better packed than done block by block.
    fn packs(&self, strides: &Strides) -> bool {
        let touching = [strides.dest, strides.source] == [strides.block as isize; 2];
        !touching && strides.block <= self.bundling.longest && strides.count > self.bundling.after
    }

    /// `steps` are the strides of the remote and the local side.
    unsafe fn strided(
        &self,
        direction: Direction,
        remote: Remote,
        local: *const u8,
        strides: &Strides,
        steps: [isize; 2],
    ) -> Result<()> {
        let touching = steps == [strides.block as isize; 2];
        let (len, count) = if touching { (strides.block * strides.count, 1) } else { (strides.block, strides.count) };
        self.finish(Completion::Blocking, |countdown| {
            for index in 0..count as isize {
                let local = Local { start: local.wrapping_offset(index * steps[1]), len };
                // SAFETY: one of the caller's blocks.
                unsafe { self.transfer(direction, remote.offset(index * steps[0]), local, countdown) };
            }
        })
    }
}

impl Transport for Ofi {
    unsafe fn put(&self, dest: Remote, source: *const u8, len: usize, completion: Completion) -> Result<()> {
        // SAFETY: the caller's.
        unsafe {
            let fill = |frames: &mut Vec<u8>| {
                Frame::Put { place: dest.place, len }.encode(frames);
                frame::append(frames, source, len);
            };
            if len <= self.bundling.longest && self.bundle(Request::write(dest.pe, len).optional(), fill) {
                return Ok(());
            }
            self.finish(completion, |done| self.transfer(Direction::Put, dest, Local { start: source, len }, done))
        }
    }

    unsafe fn get(&self, dest: *mut u8, source: Remote, len: usize, completion: Completion) -> Result<()> {
        // SAFETY: the caller's, and `finish` waits for the countdown.
        self.finish(completion, |done| unsafe {
            let request = Request::read(source.pe, Awaited::Bytes { dest: dest as usize, len }, done).optional();
            let fill = |frames: &mut Vec<u8>| Frame::Get { place: source.place, len }.encode(frames);
            if len > self.bundling.longest || !self.bundle(request, fill) {
                self.transfer(Direction::Get, source, Local { start: dest, len }, done);
            }
        })
    }

    unsafe fn put_strided(&self, dest: Remote, source: *const u8, strides: &Strides) -> Result<()> {
        // SAFETY: the caller's blocks.
        unsafe {
            if !self.packs(strides) {
                return self.strided(Direction::Put, dest, source, strides, [strides.dest, strides.source]);
            }
            for (first, blocks) in Blocks::shares(strides, strides.dest, MAX_BUNDLED) {
                self.bundle(Request::write(dest.pe, blocks.len()), |frames| {
                    Frame::PutStrided { place: dest.offset(first * strides.dest).place, blocks }.encode(frames);
                    Blocks { stride: strides.source, ..blocks }.pack(frames, source.offset(first * strides.source));
                });
            }
        }
        Ok(())
    }

    unsafe fn get_strided(&self, dest: *mut u8, source: Remote, strides: &Strides) -> Result<()> {
        // SAFETY: the caller's blocks, and `finish` waits for the countdown.
        unsafe {
            if !self.packs(strides) {
                return self.strided(Direction::Get, source, dest, strides, [strides.source, strides.dest]);
            }
            self.finish(Completion::Blocking, |done| {
                for (first, blocks) in Blocks::shares(strides, strides.source, MAX_BUNDLED) {
                    let frame = Frame::GetStrided { place: source.offset(first * strides.source).place, blocks };
                    let dest = dest.wrapping_offset(first * strides.dest) as usize;
                    let awaited = Awaited::Blocks { dest, blocks: Blocks { stride: strides.dest, ..blocks } };
                    self.bundle(Request::read(source.pe, awaited, done), |frames| frame.encode(frames));
                }
            })
        }
    }

    unsafe fn put_signal(
        &self,
        dest: Remote,
        source: *const u8,
        len: usize,
        (place, atomic): (Place, Atomic),
        completion: Completion,
    ) -> Result<()> {
        // SAFETY: the caller's.
        unsafe {
            if !self.bundling.atomics || len > MAX_BUNDLED {
                return self.put_then_signal(dest, source, len, (place, atomic), completion);
            }
            let request = Request::write(dest.pe, len + LONGEST_HEAD);
            self.bundle(Request { urgent: self.bursts.admit(LONE_SIGNALS), ..request }, |frames| {
                Frame::Put { place: dest.place, len }.encode(frames);
                frame::append(frames, source, len);
                Frame::Atomic { place, atomic, fetch: false }.encode(frames);
            });
        }
        Ok(())
    }

    unsafe fn atomic(&self, word: Remote, atomic: Atomic, fetch: Option<(*mut u8, Completion)>) -> Result<()> {
        let (len, completion) = (atomic.width as usize, fetch.map_or(Completion::NonBlocking, |(_, when)| when));
        if self.bundling.atomics {
            let frame = Frame::Atomic { place: word.place, atomic, fetch: fetch.is_some() };
            return self.finish(completion, |done| {
                let read = |(dest, _)| Request::read(word.pe, Awaited::Bytes { dest: dest as usize, len }, done);
                // SAFETY: the caller's, and `finish` waits for the countdown.
                unsafe { self.bundle(fetch.map_or(Request::write(word.pe, 0), read), |frames| frame.encode(frames)) };
            });
        }
        let update = match atomic.op {
            AtomicOp::Fetch => Update::Read,
            AtomicOp::Set | AtomicOp::Swap => Update::Write,
            AtomicOp::CompareSwap => Update::CompareSwap,
            AtomicOp::Add => Update::Sum,
            AtomicOp::And => Update::And,
            AtomicOp::Or => Update::Or,
            AtomicOp::Xor => Update::Xor,
        };
        let prepare = |state: &mut State, slot: &mut Slot| {
            slot.purpose = state.access(fetch.map(|(dest, _)| (dest as usize, len)));
            let [operand, expected, old] = slot.words.get_mut().each_mut().map(|word| word.as_mut_ptr());
            // SAFETY: each is as wide as any word.
            unsafe { (atomic.width.write(operand, atomic.operand), atomic.width.write(expected, atomic.compare)) };
            let wants_old = fetch.is_some() || matches!(update, Update::Read | Update::CompareSwap);
            let (word, old) = (state.locate(word.pe, word.place).0, if wants_old { old } else { std::ptr::null_mut() });
            (Operation::Atomic { word, update, expected, old }, Local { start: operand, len })
        };
        self.finish(completion, |countdown| {
            // SAFETY: `finish` waits for the countdown.
            self.post(word.pe, prepare, countdown.map(|countdown| unsafe { countdown.token() }));
        })
    }

    fn fence(&self) -> Result<()> {
        self.quiet()
    }

    fn quiet(&self) -> Result<()> {
        let mut last = None;
        self.bursts.note_wait();
        self.drive_until(|| {
            lock(&self.state).as_mut().is_none_or(|state| {
                let last = *last.get_or_insert_with(|| {
                    self.dispatch_all(state);
                    state.posted
                });
                let earlier = |slot: &Slot| matches!(slot.purpose, Purpose::Access { number, .. } if number <= last);
                // Only if other threads keep posting is there a need to look at each operation.
                let accessed = state.accesses == 0 || state.posted != last && !state.slots.iter().any(earlier);
                accessed && state.bundles.are_answered_up_to(last)
            })
        });
        Ok(())
    }

    fn progress(&self) -> Result<bool> {
        self.bursts.note_wait();
        Ok(self.drive())
    }

    fn nap(&self, longest: Duration) {
        self.block(longest, None);
    }
}

impl Courier for Ofi {
    fn mailbox(&self) -> &Mailbox {
        &self.mailbox
    }

    fn best_letter(&self) -> usize {
        ROOM
    }

    unsafe fn send_letter(&self, pe: usize, heading: &[u8], body: *const u8, len: usize, _: bool) {
        let prepare = |state: &mut State, slot: &mut Slot| {
            state.written_to.insert(pe);
            // SAFETY: the caller's.
            unsafe { self.compose(slot, Contents::Letter, heading, Local { start: body, len }) }
        };
        self.post(pe, prepare, None);
    }

    unsafe fn expect_parcel(&self, pe: usize, ticket: u64, dest: *mut u8, len: usize, done: Token) {
        let prepare = |_: &mut State, slot: &mut Slot| {
            slot.purpose = Purpose::ReceiveParcel;
            (Operation::Receive(Some(self.tag(ticket))), Local { start: dest, len })
        };
        self.post(pe, prepare, Some(done));
    }

    unsafe fn send_parcel(&self, pe: usize, ticket: u64, source: *const u8, len: usize, done: Token) {
        let prepare = |_: &mut State, slot: &mut Slot| {
            slot.purpose = Purpose::Send;
            (Operation::Send(Some(self.tag(ticket))), Local { start: source, len })
        };
        self.post(pe, prepare, Some(done));
    }

    fn register_heap(&self, bootstrap: &mut Bootstrap, len: usize) -> Result<std::io::Result<()>> {
        const HEAP: usize = SegmentId::Heap as usize;
        let base = (self.setup.memory)(SegmentId::Heap).start;
        let start = self.state().chunks[HEAP].last().map_or(0, |chunk| chunk.offsets.end);
        // SAFETY: the heap outlives the endpoint, and keeps its pages while it is registered.
        let register = |memory| unsafe { self.state().endpoint.register(memory) };
        let regions = share(bootstrap, register, base + start..base + len)?;
        Ok(regions.map(|regions| self.state().chunks[HEAP].push(Chunk { offsets: start..len, regions })))
    }

    /// Once the bootstrap's barrier is passed, every PE has had the letters of the last one.
    fn close(&self, bootstrap: &mut Bootstrap) -> Result<()> {
        self.state().closing = true;
        bootstrap.barrier()?;
        self.pacer.stop();
        *lock(&self.state) = None;
        Ok(())
    }
}
