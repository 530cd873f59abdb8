//! The transport over libfabric: one-sided operations are the provider's own RMA and atomics, or travel in `bundles`.
//!
//! Memory is registered in chunks, as the heap grows, and the keys travel through the bootstrap. No order is asked of
//! the provider, so a fence waits as a quiet does.

mod bundles;
mod envelope;
mod operations;
mod slots;

use std::collections::BTreeSet;
use std::io;
use std::ops::{Deref, DerefMut, Range};
use std::os::fd::BorrowedFd;
use std::sync::atomic::AtomicU64;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use oxshmem_bootstrap::Bootstrap;
use oxshmem_bootstrap::proof::prove;
use oxshmem_sys::fabric::{Completion, Endpoint, Local, Operation, Region};

use super::Setup;
use super::bursts::Bursts;
use super::courier::{MAX_LETTER, Mailbox, Token, lock, lock_if};
use super::fault::Fault;
use super::progress::{self, Engine, Pacer, WATCH_EVERY};
use crate::error::{Error, Result};
use crate::segment::{Place, SegmentId};
use bundles::Bundles;
#[cfg(any(test, fuzzing))]
pub use envelope::envelope;
use envelope::{Contents, ENVELOPE, STAMP};
use slots::{Purpose, Slot, Slots};

/// How many operations may be on their way out at once.
pub(super) const DEPTH: usize = 256;
/// How many messages can arrive before the provider has to hold them.
const RECEIVES: usize = 16;
/// The longest sleep between polls, with a descriptor to wake the sleeper and without.
const LONGEST_BLOCK: [Duration; 2] = [Duration::from_millis(20), Duration::from_micros(100)];

/// What travels in bundles.
#[derive(Clone, Copy)]
pub(super) struct Bundling {
    /// How many small transfers of a burst, to each PE, are left to the provider.
    after: usize,
    /// The longest transfer, or block of a strided one, that is small.
    longest: usize,
    /// Whether all atomics do. They are then the processor's own instructions.
    pub atomics: bool,
}

impl Bundling {
    /// A NIC takes a small operation in well under a microsecond; over sockets, each is a system call at both ends.
    pub fn new(provider: &str, has_nic: bool) -> Self {
        let (after, longest) = if has_nic { (DEPTH, 256) } else { (1, 4 << 10) };
        // That provider's atomics are messages to the target's processor too, but it does not promise which instructions.
        Self { after, longest, atomics: provider.ends_with("ofi_rxm") }
    }
}

pub(crate) struct Ofi {
    setup: Setup,
    bundling: Bundling,
    bursts: Bursts,
    stamp: [u8; STAMP],
    /// `None` once closed.
    state: Mutex<Option<State>>,
    mailbox: Mailbox,
    pacer: Pacer,
}

struct State {
    /// Before the memory that it uses, so that it is dropped first.
    endpoint: Endpoint,
    slots: Slots,
    bundles: Bundles,
    /// What probes read, here and on each PE.
    beacon: Box<AtomicU64>,
    beacons: Box<[Region]>,
    /// The provider's number for each PE.
    peers: Box<[u64]>,
    /// For each segment, in the order of their offsets.
    chunks: [Vec<Chunk>; SegmentId::ALL.len()],
    /// How many one-sided operations and bundles have been posted.
    posted: u64,
    /// How many of the former are not complete.
    accesses: usize,
    sends: usize,
    /// Untagged receives that are posted.
    receives: usize,
    /// The PEs that have been sent a letter since the last watch.
    written_to: BTreeSet<usize>,
    /// How many watches there have been. They stand in for a clock, since they stop while the job is suspended.
    watches: u64,
    closing: bool,
}

/// The locked state of a transport that has not been closed.
struct Open<'a>(MutexGuard<'a, Option<State>>);

impl Deref for Open<'_> {
    type Target = State;

    fn deref(&self) -> &State {
        self.0.as_ref().expect("the network is not used after finalize")
    }
}

impl DerefMut for Open<'_> {
    fn deref_mut(&mut self) -> &mut State {
        self.0.as_mut().expect("the network is not used after finalize")
    }
}

struct Chunk {
    offsets: Range<usize>,
    /// One for each PE.
    regions: Box<[Region]>,
}

impl Ofi {
    /// Starts serving. `names` are all PEs' endpoints, which are of one provider.
    pub(super) fn start(
        setup: Setup,
        mut endpoint: Endpoint,
        bundling: Bundling,
        names: &[Vec<u8>],
        bootstrap: &mut Bootstrap,
    ) -> Result<Arc<Self>> {
        // SAFETY: the names are of that provider.
        let peers = names.iter().map(|name| unsafe { endpoint.insert(name) }).collect::<io::Result<_>>();
        let peers = peers.map_err(Error::system("add the other PEs' libfabric addresses"))?;
        let beacon = Box::new(AtomicU64::new(0));
        let mut register = |memory| {
            // SAFETY: the beacon and the segments outlive the endpoint.
            let regions = share(bootstrap, |memory| unsafe { endpoint.register(memory) }, memory)?;
            regions.map_err(Error::system("register memory with libfabric (see `ulimit -l`)"))
        };
        let beacons = register(beacon.as_ptr() as usize..beacon.as_ptr() as usize + size_of::<u64>())?;
        let statics = (setup.memory)(SegmentId::Statics);
        let mut chunks: [Vec<_>; _] = Default::default();
        chunks[SegmentId::Statics as usize].push(Chunk { offsets: 0..statics.len(), regions: register(statics)? });

        let (slots, posted, accesses, sends, receives, written_to, watches, closing) = Default::default();
        let bundles = Bundles::new(names.len());
        #[rustfmt::skip]
        let state = State {
            endpoint, slots, bundles, beacon, beacons, peers, chunks, posted, accesses, sends, receives, written_to, watches,
            closing,
        };
        let stamp = *prove(&setup.secret, "libfabric letter", &[]).first_chunk().expect("a proof is longer");
        let start = || {
            let ofi = Arc::new(Self {
                setup,
                bundling,
                bursts: Bursts::new(),
                stamp,
                state: Some(state).into(),
                mailbox: Mailbox::default(),
                pacer: Pacer::new()?,
            });
            progress::start(&ofi).map(|()| ofi)
        };
        start().map_err(Error::system("start the progress thread"))
    }

    /// Posts what `prepare` describes, once there is room. It may be called more than once, to fill in a fresh slot.
    #[inline]
    fn post(
        &self,
        pe: usize,
        mut prepare: impl FnMut(&mut State, &mut Slot) -> (Operation, Local),
        mut done: Option<Token>,
    ) {
        let mut since = None;
        self.drive_until(|| {
            let state = &mut *self.state();
            let since = *since.get_or_insert(state.watches);
            let posted =
                (state.accesses + state.sends < DEPTH).then(|| self.try_post(state, pe, &mut prepare)).flatten();
            match posted {
                // SAFETY: the slot cannot complete while the state is locked.
                Some(slot) => unsafe { (*slot).done = done.take() },
                None => self.check_age(state, pe, since),
            }
            posted.is_some()
        });
    }

    #[inline]
    fn try_post(
        &self,
        state: &mut State,
        pe: usize,
        prepare: impl FnOnce(&mut State, &mut Slot) -> (Operation, Local),
    ) -> Option<*mut Slot> {
        let address = state.slots.take();
        // SAFETY: the slot is free.
        let slot = unsafe { &mut *address };
        let (operation, local) = prepare(state, slot);
        (slot.pe, slot.since) = (pe, state.watches);
        // SAFETY: the slot stays until its completion, and whoever prepared the operation keeps the rest that long.
        match unsafe { state.endpoint.post(state.peers[pe], operation, local, slot.context.get()) } {
            Ok(true) => {
                *state.count(&slot.purpose).unwrap_or(&mut 0) += 1;
                return Some(address);
            }
            Ok(false) => {}
            Err(cause) => self.fail(Fault::Fabric { pe, cause }),
        }
        slot.purpose = Purpose::Free;
        state.slots.give_back(address);
        None
    }

    fn complete(&self, state: &mut State, Completion { context, len }: Completion) {
        // SAFETY: every context is the start of a slot, which the provider has now let go of.
        let slot = unsafe { &mut *context.cast::<Slot>() };
        let purpose = std::mem::take(&mut slot.purpose);
        match purpose {
            // SAFETY: the caller of the fetch lent that many bytes.
            Purpose::Access { fetch: Some((dest, len)), .. } => unsafe {
                crate::mem::copy(dest as *mut u8, slot.words.get_mut()[2].as_ptr(), len);
            },
            Purpose::ReceiveMessage => {
                // SAFETY: the provider has written that many bytes of the room that it was given.
                unsafe { slot.bytes.set_len(len) };
                self.take_message(state, &slot.bytes);
            }
            _ => {}
        }
        *state.count(&purpose).unwrap_or(&mut 1) -= 1;
        if let Some(done) = slot.done.take() {
            done.finish();
        }
        state.slots.give_back(slot);
    }

    /// Fills a slot with an untagged message: an envelope, a heading and a body.
    ///
    /// # Safety
    /// `body` is readable.
    unsafe fn compose(&self, slot: &mut Slot, contents: Contents, heading: &[u8], body: Local) -> (Operation, Local) {
        // SAFETY: the caller's.
        let message = unsafe { slot.fill(&[&envelope::seal(&self.stamp, self.setup.me, contents), heading], body) };
        slot.purpose = Purpose::Send;
        (Operation::Send(None), message)
    }

    fn take_message(&self, state: &mut State, message: &[u8]) {
        let Some((pe, contents, body)) = envelope::open(&self.stamp, state.peers.len(), message) else { return };
        let taken = match contents {
            Contents::Letter => return self.mailbox.deliver(pe, body),
            Contents::Bundle(number) => self.take_bundle(state, pe, number, body),
            Contents::Answer(number) => self.take_answer(state, pe, number, body),
        };
        taken.unwrap_or_else(|what| self.fail(Fault::Refused { pe, what }));
    }

    fn check_age(&self, state: &State, pe: usize, since: u64) {
        if WATCH_EVERY * (state.watches - since) as u32 > self.setup.patience {
            self.fail(Fault::Stalled { pe, seconds: self.setup.patience.as_secs() });
        }
    }

    #[inline]
    fn state(&self) -> Open<'_> {
        Open(lock(&self.state))
    }

    /// A parcel's tag, which a stranger cannot guess. Providers may keep the top bits of a tag for themselves.
    fn tag(&self, ticket: u64) -> u64 {
        ticket.wrapping_add(bytemuck::pod_read_unaligned(&self.stamp[..8])) & ((1 << 48) - 1)
    }

    fn fail(&self, fault: Fault) -> ! {
        match (self.setup.on_fault)(fault) {}
    }
}

/// Registers `memory`, unless it is empty, and tells every PE. If that fails on any PE, all get an error.
fn share(
    bootstrap: &mut Bootstrap,
    register: impl FnOnce(Range<usize>) -> io::Result<Region>,
    memory: Range<usize>,
) -> Result<io::Result<Box<[Region]>>> {
    let mine = if memory.is_empty() { Ok(Region { address: 0, key: 0 }) } else { register(memory) };
    let all =
        bootstrap.allgather(&mine.map(|region| (region.address, region.key)).map_err(|cause| cause.to_string()))?;
    let region = |(pe, theirs)| match theirs {
        Ok((address, key)) => Ok(Region { address, key }),
        Err(cause) => Err(io::Error::other(format!("on PE {pe}, {cause}"))),
    };
    Ok(all.into_iter().enumerate().map(region).collect())
}

impl State {
    fn count(&mut self, purpose: &Purpose) -> Option<&mut usize> {
        match purpose {
            Purpose::Access { .. } => Some(&mut self.accesses),
            Purpose::Send => Some(&mut self.sends),
            Purpose::ReceiveMessage => Some(&mut self.receives),
            Purpose::Free | Purpose::ReceiveParcel => None,
        }
    }

    /// How to name `place` on `pe`, and how many bytes from there one operation can reach.
    #[inline]
    fn locate(&self, pe: usize, place: Place) -> (Region, usize) {
        let chunks = &self.chunks[place.segment as usize];
        let chunk = &chunks[chunks.partition_point(|chunk| chunk.offsets.end <= place.offset)];
        let Region { address, key } = chunk.regions[pe];
        let reach = self.endpoint.max_transfer().min(chunk.offsets.end - place.offset);
        (Region { address: address + (place.offset - chunk.offsets.start) as u64, key }, reach)
    }
}

impl Engine for Ofi {
    fn pacer(&self) -> &Pacer {
        &self.pacer
    }

    #[inline]
    fn poll(&self, thorough: bool) -> bool {
        let Some(mut state) = lock_if(thorough, &self.state) else { return false };
        let Some(state) = state.as_mut() else { return false };
        let receive = |_: &mut State, slot: &mut Slot| {
            slot.purpose = Purpose::ReceiveMessage;
            slot.bytes.clear();
            slot.bytes.reserve_exact(ENVELOPE + MAX_LETTER);
            (Operation::Receive(None), Local { start: slot.bytes.as_mut_ptr(), len: ENVELOPE + MAX_LETTER })
        };
        while state.receives < RECEIVES && self.try_post(state, self.setup.me, receive).is_some() {}
        self.send_outgoing(state);

        match state.endpoint.poll() {
            Ok(completions) => completions.map(|completion| self.complete(state, completion)).count() > 0,
            Err(failure) => {
                // SAFETY: a context is null or a slot.
                let slot = unsafe { failure.context.cast::<Slot>().as_ref() };
                match slot.map(|slot| (&slot.purpose, slot.pe)) {
                    // A provider also reports what it refused from strangers, and peers that hang up.
                    None | Some((Purpose::Free, _)) => {}
                    Some((Purpose::ReceiveMessage, _)) => {
                        self.complete(state, Completion { context: failure.context, len: 0 })
                    }
                    Some(_) if state.closing => self.complete(state, Completion { context: failure.context, len: 0 }),
                    Some((_, pe)) => self.fail(Fault::Fabric { pe, cause: failure.cause }),
                }
                true
            }
        }
    }

    #[inline]
    fn flush(&self) {
        if self.pacer.take_batched() {
            lock(&self.state).iter_mut().for_each(|state| self.dispatch_all(state));
        }
    }

    fn block(&self, longest: Duration, waker: Option<BorrowedFd>) {
        let mut state = lock(&self.state);
        // The descriptor does not tell when the provider has room again.
        let descriptor =
            state.as_ref().filter(|state| !state.bundles.are_held_up()).and_then(|state| state.endpoint.descriptor());
        if descriptor.is_some() && state.as_mut().is_some_and(|state| !state.endpoint.may_block()) {
            return;
        }
        drop(state);
        // SAFETY: the endpoint is closed only after the progress thread has stopped, by a PE that has finalized.
        let descriptor = descriptor.map(|descriptor| unsafe { BorrowedFd::borrow_raw(descriptor) });
        let longest = longest.min(LONGEST_BLOCK[usize::from(descriptor.is_none())]);
        oxshmem_sys::service::wait_readable([descriptor, waker], longest);
    }

    /// A letter counts as sent long before it has arrived, so each is followed by a read, which needs an answer.
    fn watch(&self) {
        let state = &mut *self.state();
        state.watches += 1;
        if state.closing {
            return;
        }
        for slot in state.slots.iter().filter(|slot| matches!(slot.purpose, Purpose::Access { .. } | Purpose::Send)) {
            self.check_age(state, slot.pe, slot.since);
        }
        state.bundles.oldest().into_iter().for_each(|(pe, since)| self.check_age(state, pe, since));
        while let Some(pe) = state.written_to.first().copied().filter(|_| state.accesses + state.sends < DEPTH) {
            let probe = |state: &mut State, slot: &mut Slot| {
                slot.purpose = Purpose::Send;
                (
                    Operation::Read(state.beacons[pe]),
                    Local { start: slot.words.get().cast(), len: size_of_val(&*state.beacon) },
                )
            };
            if self.try_post(state, pe, probe).is_none() {
                break;
            }
            state.written_to.remove(&pe);
        }
    }
}
