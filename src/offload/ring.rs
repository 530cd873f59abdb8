//! The consumer's end of one send ring. All that the host touches of it is in pinned memory.
//!
//! A kernel fills slots, waits in a fence, and then stores their number in the doorbell record. Only requests that name the
//! heap or a host buffer need that fence. So the host blanks each slot that it has read, and takes the others as soon as
//! none of their words is blank.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering, fence};

use oxshmem_device::{COMPLETION_WORD, Outcome, Queue, SLOT_BYTES, completion_word};
use oxshmem_sys::gpu::{self, Context, Pinned};

use super::request::{self, BLANK, Bounds, LONGEST, Request, key};

/// The most that one request fetches into a landing cell.
const CELL: usize = 256;

/// Requests are taken ahead of the record only if a warp has posted about this few slots together.
const FEW: u64 = 4;

// Where things are in a ring's memory. Each writer has cache lines of its own.
const RECORD: usize = 0;
const COMPLETION: usize = 128;
const SLOTS: usize = 256;

pub(super) struct Ring {
    /// The rings share it, since the driver takes long over each range that it pins.
    memory: Arc<Pinned>,
    start: usize,
    depth: usize,
    /// How many slots hold complete requests.
    completed: AtomicU64,
}

impl Ring {
    /// A ring of each depth, which is a power of two.
    pub fn of_depths(context: Context, node: Option<usize>, depths: &[usize]) -> gpu::Result<Box<[Self]>> {
        let len = |depth: usize| SLOTS + depth * SLOT_BYTES + (depth + 1) * CELL;
        let memory = Arc::new(Pinned::new(context, depths.iter().copied().map(len).sum(), node)?);
        let rings = depths.iter().scan(0, |end, &depth| {
            let start = std::mem::replace(end, *end + len(depth));
            Some(Self { memory: memory.clone(), start, depth, completed: 0.into() })
        });
        let prepare = |ring: &Self| {
            ring.report(0, Outcome::Nothing);
            (0..ring.depth as u64).for_each(|index| ring.blank(index));
        };
        Ok(rings.inspect(prepare).collect())
    }

    /// The kernels' record of it. `marks` is zeroed GPU memory, of a `Mark` for each slot.
    pub fn queue(&self, marks: usize) -> Queue {
        let at = |offset: usize| self.on_device(offset) as u64;
        Queue {
            ring: at(SLOTS),
            record: at(RECORD),
            completions: at(COMPLETION),
            landing: at(self.landing()),
            marks: marks as u64,
            depth: self.depth as u32,
            n_completions: 1,
            landing_key: key::LANDING,
            landing_bytes: CELL as u32,
            ..Default::default()
        }
    }

    /// A test of whether all the requests that kernels have made so far are complete.
    pub fn caught_up(&self) -> impl Fn() -> bool {
        // Acquire: pairs with the Release in `Reader::complete`.
        let completed = || self.completed.load(Ordering::Acquire);
        let made = self.made(completed());
        move || completed() >= made
    }

    /// How many slots kernels have filled, given a count that is at most a ring behind.
    #[inline]
    fn made(&self, known: u64) -> u64 {
        // Acquire: pairs with the fence before a kernel's store, and covers the slots and the data that they name.
        let index = u32::from_be(self.word(RECORD + 4).load(Ordering::Acquire));
        known + u64::from((index as u16).wrapping_sub(known as u16))
    }

    fn report(&self, index: u64, outcome: Outcome) {
        // Release: pairs with the acquire that ends a kernel's wait, and publishes the landing cells.
        self.word(COMPLETION + COMPLETION_WORD).store(completion_word(index as u16, outcome), Ordering::Release);
    }

    #[inline]
    fn on_host(&self, offset: usize) -> *mut u8 {
        self.memory.as_ptr().wrapping_add(self.start + offset)
    }

    fn on_device(&self, offset: usize) -> usize {
        self.memory.on_device() + self.start + offset
    }

    fn landing(&self) -> usize {
        SLOTS + self.depth * SLOT_BYTES
    }

    #[inline]
    fn word(&self, offset: usize) -> &AtomicU32 {
        // SAFETY: an aligned word before the slots, which both sides access atomically.
        unsafe { AtomicU32::from_ptr(self.on_host(offset).cast()) }
    }

    #[inline]
    fn slot(&self, index: u64) -> &[AtomicU64; SLOT_BYTES / 8] {
        // SAFETY: the slot is within the ring, and aligned, and kernels store whole words.
        unsafe { &*self.on_host(SLOTS + (index as usize & (self.depth - 1)) * SLOT_BYTES).cast() }
    }

    /// Copies the request at `index`, so that a faulty kernel cannot change it once it is checked. Returns its end.
    #[inline]
    fn copy_request(&self, index: u64, dest: &mut [u8; LONGEST]) -> u64 {
        let copy_slot = |index: u64, dest: &mut [u8]| {
            for (word, dest) in self.slot(index).iter().zip(dest.as_chunks_mut().0) {
                // Relaxed: the record orders it, or else the word's own value says that it has come.
                *dest = word.load(Ordering::Relaxed).to_ne_bytes();
            }
        };
        copy_slot(index, dest);
        let slots = request::slots(dest) as u64;
        if slots > 1 {
            copy_slot(index + 1, &mut dest[SLOT_BYTES..]);
        }
        index + slots
    }

    #[inline]
    fn blank(&self, index: u64) {
        // Relaxed: the completion's release hands the slot back.
        self.slot(index).iter().for_each(|word| word.store(BLANK, Ordering::Relaxed));
    }

    /// The end of the next requests that a warp has posted together, if they need no doorbell; or else their `start`.
    #[inline]
    fn written(&self, start: u64) -> u64 {
        let (mut index, mut bytes) = (start, [0; LONGEST]);
        while index < start + FEW && self.slot(index)[0].load(Ordering::Relaxed) != BLANK {
            index = self.copy_request(index, &mut bytes);
            if !request::needs_no_doorbell(&bytes) {
                break;
            } else if request::is_signalled(&bytes) {
                // Acquire: pairs with any fence that the kernel had before the requests.
                fence(Ordering::Acquire);
                return index;
            }
        }
        start
    }
}

/// What the consumer's thread knows of a ring.
pub(super) struct Reader<'a> {
    ring: &'a Ring,
    /// How many slots have been read.
    taken: u64,
    /// How many the record showed last. Completions never pass it.
    recorded: u64,
    /// Runs of requests that are not complete, oldest first.
    runs: VecDeque<Run>,
}

struct Run {
    /// The slots of its last request.
    last: Range<u64>,
    /// It is complete once all of its ring's batches with lower numbers than this are.
    batches: u64,
}

impl<'a> Reader<'a> {
    pub fn new(ring: &'a Ring) -> Self {
        Self { ring, taken: 0, recorded: 0, runs: VecDeque::new() }
    }

    /// Hands the new requests to `take`, up to about `most` slots, and says whether there were any. `take` returns how
    /// many batches have been begun so far. An error says what was in the ring instead.
    #[inline]
    pub fn read(
        &mut self,
        most: u64,
        limits: impl FnOnce() -> (usize, Range<usize>),
        mut take: impl FnMut(Request) -> u64,
    ) -> Result<bool, String> {
        let ring = self.ring;
        self.recorded = ring.made(self.recorded);
        let made = if self.recorded == self.taken { ring.written(self.taken) } else { self.recorded };
        if made <= self.taken {
            return Ok(false);
        }
        // Relaxed: only this thread stores it.
        if made - ring.completed.load(Ordering::Relaxed) > ring.depth as u64 {
            return Err("more requests than the ring holds".into());
        }
        // The heap is measured after the requests are acquired, so it has all that they may name.
        let ((n_pes, heap), landing) = (limits(), ring.on_device(ring.landing()));
        let landing_on_host = ring.on_host(ring.landing()) as usize;
        let bounds = Bounds { n_pes, heap, landing: landing..landing + ring.depth * CELL, landing_on_host };

        let (end, mut bytes) = (made.min(self.taken + most), [0; LONGEST]);
        let mut run = Run { last: 0..self.taken, batches: 0 };
        while run.last.end < end {
            let index = run.last.end;
            run.last = index..ring.copy_request(index, &mut bytes);
            if run.last.end > made {
                return Err("half of a request".into());
            }
            run.last.clone().for_each(|index| ring.blank(index));
            run.batches = take(request::decode(&bytes, index as u16, &bounds)?);
        }
        self.taken = run.last.end;
        if self.runs.back().is_some_and(|previous| previous.batches == run.batches) {
            self.runs.pop_back();
        }
        self.runs.push_back(run);
        Ok(true)
    }

    /// Tells the kernels what follows from this ring's part of the first `batches` being complete.
    #[inline]
    pub fn complete(&mut self, batches: u64) {
        let count = self.runs.partition_point(|run| run.batches <= batches && run.last.end <= self.recorded);
        if let Some(run) = self.runs.drain(..count).next_back() {
            // Release: pairs with the Acquire in `Ring::caught_up`.
            self.ring.completed.store(run.last.end, Ordering::Release);
            self.ring.report(run.last.start, Outcome::Done);
        }
    }
}
