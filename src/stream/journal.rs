//! Finds members of a team that have queued different collectives. Their kernels would wait for each other for ever,
//! and their hosts in the driver, where the library has no say.
//!
//! Queueing a collective only notes it, in symmetric host memory. A thread now and then reads the next member's notes.

use std::collections::HashMap;
use std::hash::BuildHasher;
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;
use std::time::Duration;

use bytemuck::{Pod, Zeroable};

use super::teams::AREAS;
use crate::error::{Error, Result, fatal};
use crate::mem;
use crate::net::Completion;
use crate::route::Routes;
use crate::segment::Operand;
use crate::team::{Call, Kind, Team};

const LOOK_EVERY: Duration = Duration::from_millis(250);

/// A team's latest calls, each at its number modulo the length. Members that are further apart are compared if they
/// come closer.
type Page = [Note; 64];

/// The symmetric memory that a journal needs: a page for each work area.
pub(crate) const JOURNAL_BYTES: usize = AREAS * size_of::<Page>();

#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
struct Note {
    number: u64,
    call: [u64; 2],
    /// Stands for all of the team's calls up to this one.
    history: u64,
    /// Tells a note from one that was read as it was written, and from one of the area's last team.
    seal: u64,
}

impl Note {
    fn seal(&self, team: u64) -> u64 {
        foldhash::quality::FixedState::default().hash_one((team, self.number, self.call, self.history))
    }

    /// Whether it is the last that its member will make of `team`.
    fn ends(&self, team: u64) -> bool {
        let is_call = |kind| self.call == Call::new(kind, 0).to_bits();
        self.seal == self.seal(team) && (is_call(Kind::Finalize) || is_call(Kind::Destroy))
    }
}

/// One team's part of the journal.
#[derive(Clone, Copy)]
struct Chapter {
    /// The address of its page.
    page: usize,
    /// The next member, by its world number.
    next: usize,
    last: Note,
    /// The calls up to this number are the same on the next member.
    agreed: u64,
    /// It takes no more notes.
    closed: bool,
}

type Chapters = Mutex<HashMap<u64, Chapter>>;

pub(crate) struct Journal {
    pages: usize,
    /// By the team's id.
    chapters: Arc<Chapters>,
    /// It runs until the sender is dropped.
    reader: Mutex<Option<(Sender<()>, JoinHandle<()>)>>,
}

impl Journal {
    /// # Safety
    /// `pages` is [`JOURNAL_BYTES`] of the symmetric heap, which nothing else uses and which outlive the journal.
    pub unsafe fn start(routes: Arc<Routes>, pages: usize) -> Result<Self> {
        let (chapters, (running, stopped)) = (Arc::new(Chapters::default()), mpsc::channel());
        let read = chapters.clone();
        let reader = oxshmem_sys::service::spawn("notes", move || {
            while stopped.recv_timeout(LOOK_EVERY) == Err(RecvTimeoutError::Timeout) {
                compare_all(&routes, &read).unwrap_or_else(|error| fatal("a collective on a stream", &error));
            }
        });
        Ok(Self { pages, chapters, reader: Some((running, reader.map_err(Error::system("start a thread"))?)).into() })
    }

    /// Begins the notes of a team that has been given work area number `area`.
    pub(super) fn open(&self, team: &Team, area: usize) {
        let next = team.members().get((team.my_pe() + 1) % team.n_pes()).expect("a member");
        let (page, last) = (self.pages + area * size_of::<Page>(), Note::default());
        self.chapters.lock().unwrap().insert(team.id, Chapter { page, next, last, agreed: 0, closed: false });
    }

    /// Notes a call. One that is `captured` may run any number of times, unseen, so it ends the team's notes.
    pub(super) fn note(&self, team: &Team, call: Call, captured: bool) {
        if let Some(chapter) = self.chapters.lock().unwrap().get_mut(&team.id) {
            chapter.closed |= captured;
            chapter.note(team.id, call);
        }
    }

    /// Forgets a team whose members have all finished with it.
    pub(super) fn forget(&self, team: &Team) {
        self.chapters.lock().unwrap().remove(&team.id);
    }

    /// Notes that this PE will make no more calls, which a member that has made one more then finds.
    pub fn close(&self) {
        for (&team, chapter) in self.chapters.lock().unwrap().iter_mut() {
            chapter.note(team, Call::new(Kind::Finalize, 0));
            chapter.closed = true;
        }
    }

    /// Ends the thread, which must be done before any PE leaves the network.
    pub fn stop(&self) {
        if let Some((running, reader)) = self.reader.lock().unwrap().take() {
            drop(running);
            reader.join().expect("a panic ends the job");
        }
    }
}

impl Chapter {
    fn note(&mut self, team: u64, call: Call) {
        if self.closed {
            return;
        }
        let (number, call) = (self.last.number + 1, call.to_bits());
        self.last = Note { number, call, history: Call::chain(self.last.history, call), seal: 0 };
        self.last.seal = self.last.seal(team);
        let place = self.page + number as usize % (size_of::<Page>() / size_of::<Note>()) * size_of::<Note>();
        // SAFETY: the place is within the team's page.
        unsafe { mem::copy(place as *mut u8, (&raw const self.last).cast(), size_of::<Note>()) };
    }
}

fn compare_all(routes: &Routes, chapters: &Chapters) -> Result<()> {
    // The lock is not held while the network is.
    let copy = chapters.lock().unwrap().clone();
    for (team, chapter) in copy.into_iter().filter(|(_, chapter)| chapter.agreed < chapter.last.number) {
        let [mine, theirs] = [routes.me, chapter.next].map(|pe| read(routes, chapter.page, pe));
        let (mine, theirs) = (mine?, theirs?);
        let mut pairs = Vec::from_iter(mine.into_iter().zip(theirs));
        pairs.retain(|(mine, theirs)| {
            mine.number == theirs.number && [mine, theirs].iter().all(|it| it.seal == it.seal(team))
        });
        pairs.sort_by_key(|(mine, _)| mine.number);
        if let Some((mine, theirs)) = pairs.iter().find(|(mine, theirs)| mine.history != theirs.history) {
            return Err(mismatch(routes.me, mine, chapter.next, theirs));
        }
        // A host can be a thousand calls ahead of its GPU, and so have no note left to compare.
        if let Some(end) = theirs.iter().find(|it| it.ends(team) && it.number < chapter.last.number) {
            return Err(Error::Mismatch(format!(
                "PE {} finalized or destroyed the team after {} of its collectives on streams, but PE {} has queued \
                 more. The PEs of a team must make the same collective calls, in the same order.",
                chapter.next,
                end.number - 1,
                routes.me
            )));
        }
        if let (Some(chapter), Some((last, _))) = (chapters.lock().unwrap().get_mut(&team), pairs.last()) {
            chapter.agreed = last.number;
        }
    }
    Ok(())
}

fn read(routes: &Routes, page: usize, pe: usize) -> Result<Page> {
    let (mut notes, len) = (Page::zeroed(), size_of::<Page>());
    let source = routes.resolve(Operand::source(page as *const u8, len), pe)?;
    // SAFETY: `notes` has that length, and any bytes are notes.
    unsafe { source.get((&raw mut notes).cast(), len, Completion::Blocking) }.map(|()| notes)
}

/// The error for the first pair of notes whose histories differ.
fn mismatch(me: usize, mine: &Note, pe: usize, theirs: &Note) -> Error {
    match mine.call == theirs.call {
        false => Call::mismatch(me, mine.call, pe, theirs.call),
        true => Error::Mismatch(format!(
            "PE {me} and PE {pe} differ in one of the team's first {} collectives on streams. The PEs of a team must \
             make the same collective calls, in the same order.",
            mine.number
        )),
    }
}
