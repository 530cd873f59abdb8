//! Small requests that travel together in one message, which the target carries out and answers.
//!
//! An operation of the provider's costs as much as a message, so a crowd of small ones is far faster in bundles. But it needs
//! nothing of the target's processor, so the first of each burst still take that way.

use std::collections::{BTreeMap, VecDeque};

use oxshmem_sys::fabric::Local;

use super::envelope::{Contents, ROOM};
use super::slots::Slot;
use super::{Ofi, State};
use crate::mem;
use crate::net::Setup;
use crate::net::courier::{Countdown, Token};
use crate::net::frame::{Awaited, Frame, LONGEST_HEAD};
use crate::net::progress::Engine;
use crate::net::target::Rest;

/// How many bundles a PE may have to answer. That bounds what it must queue.
const WINDOW: usize = 8;

#[derive(Default)]
pub(super) struct Bundles {
    /// By PE.
    peers: Box<[Option<Box<Peer>>]>,
    /// The PEs for which a bundle may be open.
    open: Vec<usize>,
    /// By number.
    unanswered: BTreeMap<u64, Unanswered>,
    /// Bundles and answers for which the provider has had no room yet. Whoever polls cannot wait for that.
    outgoing: VecDeque<(usize, Contents, Vec<u8>)>,
}

#[derive(Default)]
struct Peer {
    /// The open bundle, where its replies go, and how long they are together.
    frames: Vec<u8>,
    awaited: Vec<Awaited>,
    owed: usize,
    listed: bool,
    unanswered: usize,
    /// The latest burst, and how many of its requests found no bundle open.
    burst: u64,
    requests: usize,
}

struct Unanswered {
    pe: usize,
    awaited: Vec<Awaited>,
    done: Option<Token>,
    /// The number of watches before it left.
    since: u64,
}

/// A request that may join a bundle.
pub(super) struct Request<'a> {
    pub pe: usize,
    /// How many bytes its frames take, at most.
    pub len: usize,
    pub awaited: Option<Awaited>,
    /// Whether the provider could do it as well.
    pub optional: bool,
    /// Whether someone is known to wait for it.
    pub urgent: bool,
    /// For an urgent request, what to finish once it is answered.
    pub done: Option<&'a Countdown>,
}

impl<'a> Request<'a> {
    /// One frame with that much payload.
    #[inline(always)]
    pub fn write(pe: usize, payload: usize) -> Self {
        Self { pe, len: LONGEST_HEAD + payload, awaited: None, optional: false, urgent: false, done: None }
    }

    #[inline(always)]
    pub fn read(pe: usize, awaited: Awaited, done: Option<&'a Countdown>) -> Self {
        Self { awaited: Some(awaited), urgent: done.is_some(), done, ..Self::write(pe, 0) }
    }

    #[inline(always)]
    pub fn optional(self) -> Self {
        Self { optional: true, ..self }
    }
}

impl Bundles {
    pub fn new(n_pes: usize) -> Self {
        Self { peers: (0..n_pes).map(|_| None).collect(), ..Self::default() }
    }

    #[inline]
    fn peer(&mut self, pe: usize) -> &mut Peer {
        self.peers[pe].get_or_insert_default()
    }

    pub fn are_done_with(&self, pe: usize) -> bool {
        self.peers[pe].as_ref().is_none_or(|peer| peer.frames.is_empty() && peer.unanswered == 0)
    }

    pub fn are_answered_up_to(&self, last: u64) -> bool {
        self.unanswered.first_key_value().is_none_or(|(&number, _)| number > last)
    }

    /// The PE and the age of the oldest that has no answer.
    pub fn oldest(&self) -> Option<(usize, u64)> {
        self.unanswered.first_key_value().map(|(_, bundle)| (bundle.pe, bundle.since))
    }

    pub fn are_held_up(&self) -> bool {
        !self.outgoing.is_empty()
    }
}

impl Ofi {
    /// Adds the frames that `fill` writes to a bundle, and says so, unless the provider had better do the request.
    ///
    /// # Safety
    /// The destination of a reply is writable until the countdown is over or, without one, until the next quiet.
    #[inline(always)]
    pub(super) unsafe fn bundle(&self, request: Request, fill: impl FnOnce(&mut Vec<u8>)) -> bool {
        let Request { pe, awaited, mut urgent, .. } = request;
        let (mut state, owed) = (self.state(), awaited.map_or(0, Awaited::len));
        let peer = state.bundles.peer(pe);
        if peer.frames.is_empty() {
            let burst = self.bursts.note_request().burst;
            peer.requests = if std::mem::replace(&mut peer.burst, burst) == burst { peer.requests + 1 } else { 0 };
            // The provider's operation could pass a bundle. Nothing forbids that, but programs do not expect it.
            if request.optional && peer.requests < self.bundling.after && peer.unanswered == 0 {
                return false;
            }
            urgent |= peer.requests == 0;
        }
        loop {
            let peer = state.bundles.peer(pe);
            if peer.frames.len() + request.len > ROOM || peer.owed + owed > ROOM {
                self.dispatch(&mut state, pe, None);
            } else if peer.unanswered >= WINDOW && peer.frames.is_empty() {
                drop(state);
                self.wait_for_window(pe);
                state = self.state();
            } else {
                break;
            }
        }
        let peer = state.bundles.peer(pe);
        fill(&mut peer.frames);
        peer.awaited.extend(awaited);
        peer.owed += owed;
        if urgent {
            // SAFETY: the caller's.
            self.dispatch(&mut state, pe, request.done.map(|countdown| unsafe { countdown.token() }));
        } else if !std::mem::replace(&mut peer.listed, true) {
            state.bundles.open.push(pe);
            self.pacer.batch_started();
        }
        true
    }

    #[cold]
    fn wait_for_window(&self, pe: usize) {
        self.drive_until(|| self.state().bundles.peer(pe).unanswered < WINDOW);
    }

    pub(super) fn dispatch_all(&self, state: &mut State) {
        while let Some(pe) = state.bundles.open.pop() {
            let peer = state.bundles.peer(pe);
            peer.listed = false;
            if !peer.frames.is_empty() {
                self.dispatch(state, pe, None);
            }
        }
    }

    fn dispatch(&self, state: &mut State, pe: usize, done: Option<Token>) {
        state.posted += 1;
        let peer = state.bundles.peer(pe);
        let (frames, awaited) = (std::mem::take(&mut peer.frames), std::mem::take(&mut peer.awaited));
        (peer.owed, peer.unanswered) = (0, peer.unanswered + 1);
        state.bundles.outgoing.push_back((pe, Contents::Bundle(state.posted), frames));
        self.send_outgoing(state);
        state.bundles.unanswered.insert(state.posted, Unanswered { pe, awaited, done, since: state.watches });
    }

    #[inline]
    pub(super) fn send_outgoing(&self, state: &mut State) {
        while let Some((pe, contents, body)) = state.bundles.outgoing.pop_front() {
            let local = Local { start: body.as_ptr(), len: body.len() };
            // SAFETY: `body` is a slice.
            let prepare = |_: &mut State, slot: &mut Slot| unsafe { self.compose(slot, contents, &[], local) };
            if self.try_post(state, pe, prepare).is_none() {
                state.bundles.outgoing.push_front((pe, contents, body));
                return self.pacer.unpark();
            }
        }
    }

    /// An error says what `pe` has sent.
    pub(super) fn take_bundle(&self, state: &mut State, pe: usize, number: u64, frames: &[u8]) -> Result<(), String> {
        state.bundles.outgoing.push_back((pe, Contents::Answer(number), self.setup.serve_bundle(frames)?));
        self.send_outgoing(state);
        Ok(())
    }

    pub(super) fn take_answer(&self, state: &mut State, pe: usize, number: u64, mut data: &[u8]) -> Result<(), String> {
        let fits = |it: &Unanswered| it.pe == pe && it.awaited.iter().map(|it| it.len()).sum::<usize>() == data.len();
        let bundle = state.bundles.unanswered.remove(&number).filter(fits).ok_or("a reply that was not asked for")?;
        for awaited in bundle.awaited {
            // SAFETY: whoever bundled the request has lent its destination.
            unsafe { awaited.fill(data.split_off(..awaited.len()).expect("the lengths add up")) };
        }
        state.bundles.peer(pe).unanswered -= 1;
        bundle.done.into_iter().for_each(Token::finish);
        Ok(())
    }
}

impl Setup {
    /// Carries out a bundle, and returns its answer.
    pub(in crate::net) fn serve_bundle(&self, mut frames: &[u8]) -> Result<Vec<u8>, String> {
        const CUT_SHORT: &str = "a request that is cut short";
        let mut answers = Vec::new();
        while !frames.is_empty() {
            let (frame, rest) = Frame::decode(frames)?.ok_or(CUT_SHORT)?;
            let payload;
            (payload, frames) = rest.split_at_checked(frame.payload()).ok_or(CUT_SHORT)?;
            match self.serve(frame, payload)? {
                Rest::Nothing => {}
                // SAFETY: the payload's place is within a segment.
                Rest::Store(dest) => unsafe { mem::copy(dest, payload.as_ptr(), payload.len()) },
                Rest::Answer(answer) if answers.len() + answer.len() <= ROOM => answer.append_to(&mut answers),
                Rest::Answer(_) => return Err("requests whose replies do not fit in a message".into()),
            }
        }
        Ok(answers)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::mem::{Atomic, AtomicOp};
    use crate::segment::{Place, SegmentId};

    #[test]
    fn a_bundle_is_served_in_order_and_only_within_bounds() {
        const LEN: usize = 12 << 10;
        let heap = vec![0u64; LEN / 8].leak().as_mut_ptr() as usize;
        let setup = Setup {
            me: 0,
            secret: [0; 32],
            memory: Box::new(move |_| heap..heap + LEN),
            patience: std::time::Duration::MAX,
            on_fault: Box::new(|fault| panic!("{fault}")),
        };
        let serve = |frames: &[(Frame, &[u8])]| {
            let mut bytes = Vec::new();
            for (frame, payload) in frames {
                frame.encode(&mut bytes);
                bytes.extend(*payload);
            }
            setup.serve_bundle(&bytes)
        };
        let at = |offset| Place { segment: SegmentId::Heap, offset };
        let put = |offset| Frame::Put { place: at(offset), len: 8 };
        let get = |offset, len| (Frame::Get { place: at(offset), len }, &[][..]);
        let add = Frame::Atomic { place: at(8), atomic: Atomic::new(AtomicOp::Add, 2u64), fetch: true };
        let answer = serve(&[(put(8), &5u64.to_ne_bytes()), (add, &[]), get(8, 8)]);
        assert_eq!(answer.unwrap(), [5, 7].map(u64::to_ne_bytes).concat());
        for (frames, words) in [
            (&[(put(LEN - 7), &[1; 8][..])][..], "8 bytes at offset 12281"),
            (&[(put(LEN - 8), &[1; 7])], "cut short"),
            (&[get(1, LEN)], "12288 bytes at offset 1"),
            (&[get(0, LEN), get(0, LEN)], "do not fit"),
            (&[(Frame::Bye, &[])], "not a request"),
        ] {
            assert!(serve(frames).unwrap_err().contains(words), "{words}");
        }
        assert_eq!(serve(&[get(LEN - 8, 8)]).unwrap(), [0; 8]);
    }
}
