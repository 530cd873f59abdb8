//! Opens connections. Both ends prove the job's secret before either reads a frame.
//!
//! 1. The caller sends a magic word, its number, the number that it wants, and a nonce.
//! 2. The callee sends a nonce, and its proof of all that.
//! 3. The caller sends its own proof.
//! 4. The callee sends a verdict. When two PEs call each other at once, only the lower one's call is kept.
//!
//! Nothing here blocks, and a caller that has proved nothing holds only a descriptor, so a stray one stalls nobody.

use std::collections::BTreeMap;
use std::io::{self, Read};
use std::time::Instant;

use nix::sys::epoll::{EpollEvent, EpollFlags};
use oxshmem_bootstrap::proof::{prove, verify};
use oxshmem_sys::process::random;
use socket2::{Socket, TcpKeepalive};

use super::Tcp;
use super::link::{Interest, Link};
use crate::net::courier::lock;
use crate::net::fault::Fault;

/// The listener's number in epoll. Links have their PE's number, and greetings those above this one.
pub(super) const LISTENER: u64 = 1 << 32;

const MAGIC: &[u8; 8] = b"oxshmem1";
const NONCE: usize = 16;
const PROOF: usize = 32;
const HELLO: usize = MAGIC.len() + 8 + NONCE;
const BY_CALLER: &str = "tcp caller";
const BY_CALLEE: &str = "tcp callee";

/// How many callers may be unproven besides one per PE. Past that, the oldest is dropped.
const STRAYS: usize = 64;
/// How often a PE calls again when it is hung up on, as happens if it is slow or strays crowd it out.
const ATTEMPTS: u32 = 8;

#[derive(Default)]
pub(super) struct Greetings {
    /// By their numbers in epoll, oldest first.
    open: BTreeMap<u64, Greeting>,
    count: u64,
}

struct Greeting {
    socket: Socket,
    /// For a call of this PE's: whom it calls, and how often it has.
    call: Option<(usize, u32)>,
    awaits: Stage,
    /// What has been said so far. Its first `HELLO + NONCE` bytes are what both ends prove.
    transcript: Vec<u8>,
    began: Instant,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Stage {
    Connection,
    Hello,
    CalleesProof,
    CallersProof,
    Verdict,
}

enum Outcome {
    Unfinished,
    Kept { pe: usize },
    Redundant,
}

impl Greetings {
    fn is_calling(&self, pe: usize) -> bool {
        self.open.values().any(|greeting| greeting.call.is_some_and(|(callee, _)| callee == pe))
    }
}

impl Tcp {
    pub(super) fn call(&self, greetings: &mut Greetings, pe: usize, attempt: u32) {
        let address = self.addresses[pe];
        let socket = super::open_socket(address);
        let socket = socket.unwrap_or_else(|cause| self.fail(Fault::System { action: "open a socket", cause }));
        match socket.connect(&address.into()) {
            Err(cause) if cause.raw_os_error() != Some(libc::EINPROGRESS) => self.cannot_reach(pe, cause),
            _ => self.begin(greetings, socket, Some((pe, attempt))),
        }
    }

    /// Takes the next steps with whatever epoll has reported as `number`.
    #[cold]
    pub(super) fn greet(&self, greetings: &mut Greetings, number: u64) {
        if number == LISTENER {
            return self.accept(greetings);
        }
        let Some(mut greeting) = greetings.open.remove(&number) else { return };
        let outcome = self.advance(greetings, &mut greeting, number);
        if let Ok(Outcome::Unfinished) = outcome {
            greetings.open.insert(number, greeting);
            return;
        }
        // Closing would not be enough if a forked child held the socket too.
        _ = self.epoll.delete(&greeting.socket);
        match (outcome, greeting.call) {
            (Ok(Outcome::Kept { pe }), _) => self.adopt(pe, greeting.socket),
            (Err(cause), Some((pe, attempt))) if self.link(pe).socket.get().is_none() => {
                let hung_up = greeting.awaits != Stage::Connection && cause.kind() != io::ErrorKind::PermissionDenied;
                if hung_up && attempt < ATTEMPTS {
                    self.call(greetings, pe, attempt + 1)
                } else {
                    self.cannot_reach(pe, cause)
                }
            }
            _ => {}
        }
    }

    /// Gives up on calls that nobody answers, and on callers that say nothing.
    pub(super) fn watch_greetings(&self, greetings: &mut Greetings) {
        let patience = self.setup.patience;
        greetings.open.retain(|_, greeting| {
            let overdue = greeting.began.elapsed() > patience;
            let Some((pe, _)) = greeting.call else { return !overdue || self.epoll.delete(&greeting.socket).is_err() };
            // Once connected, a callee that says nothing may only be slow.
            let unanswered = greeting.socket.peer_addr().is_err() || self.is_silent(&greeting.socket);
            if overdue && unanswered && self.link(pe).socket.get().is_none() {
                self.cannot_reach(pe, io::Error::other(format!("no answer in {} s", patience.as_secs())));
            }
            true
        });
    }

    fn accept(&self, greetings: &mut Greetings) {
        match self.listener.accept4(libc::SOCK_CLOEXEC | libc::SOCK_NONBLOCK) {
            Ok((socket, _)) => self.begin(greetings, socket, None),
            Err(cause) if matches!(cause.raw_os_error(), Some(libc::EMFILE | libc::ENFILE)) => {
                if !self.drop_oldest_caller(greetings) {
                    self.fail(Fault::System { action: "accept a connection", cause });
                }
            }
            // The caller has gone already.
            Err(_) => {}
        }
        if greetings.open.len() > STRAYS + 2 * self.links.len() {
            self.drop_oldest_caller(greetings);
        }
    }

    fn drop_oldest_caller(&self, greetings: &mut Greetings) -> bool {
        let oldest = greetings.open.iter().find(|(_, greeting)| greeting.call.is_none()).map(|(&number, _)| number);
        oldest.and_then(|number| greetings.open.remove(&number)).map(|it| self.epoll.delete(&it.socket)).is_some()
    }

    fn begin(&self, greetings: &mut Greetings, socket: Socket, call: Option<(usize, u32)>) {
        greetings.count += 1;
        let number = LISTENER + greetings.count;
        let (awaits, event) = match call {
            Some(_) => (Stage::Connection, EpollFlags::EPOLLOUT),
            None => (Stage::Hello, EpollFlags::EPOLLIN),
        };
        // The probes keep an idle peer's kernel answering, so that silence means something.
        let second = std::time::Duration::from_secs(1);
        let probes =
            TcpKeepalive::new().with_time((self.setup.patience / 3).clamp(second, 60 * second)).with_interval(second);
        let set_up = || {
            socket.set_tcp_nodelay(true)?;
            socket.set_tcp_keepalive(&probes.with_retries(127))?;
            io::Result::Ok(self.epoll.add(&socket, EpollEvent::new(event, number))?)
        };
        set_up().unwrap_or_else(|cause| self.fail(Fault::System { action: "set up a socket", cause }));
        greetings.open.insert(number, Greeting { socket, call, awaits, transcript: Vec::new(), began: Instant::now() });
    }

    fn advance(&self, greetings: &Greetings, greeting: &mut Greeting, number: u64) -> io::Result<Outcome> {
        const CLAIM: usize = HELLO + NONCE;
        let (me, secret) = (self.setup.me, &self.setup.secret);
        let refusal =
            || io::Error::new(io::ErrorKind::PermissionDenied, "what answers there is not that PE of this job");
        let complete = match greeting.awaits {
            Stage::Connection => 0,
            Stage::Hello => HELLO,
            Stage::CalleesProof | Stage::CallersProof => CLAIM + PROOF,
            Stage::Verdict => CLAIM + PROOF + 1,
        };
        if !greeting.hear(complete)? {
            return Ok(Outcome::Unfinished);
        }
        let Greeting { socket, call, awaits, transcript, .. } = greeting;
        let say = |bytes: &[u8]| socket.send_with_flags(bytes, libc::MSG_NOSIGNAL).map(drop);
        let pe_at = |at: usize| u32::from_le_bytes(*transcript[at..].first_chunk().expect("a whole hello")) as usize;
        let proves =
            |role| transcript.split_last_chunk().is_some_and(|(claim, proof)| verify(secret, role, claim, proof));
        *awaits = match *awaits {
            Stage::Connection => {
                socket.take_error()?.map_or(Ok(()), Err)?;
                let pes = [me, call.expect("this PE's call").0].map(|pe| (pe as u32).to_le_bytes());
                *transcript = [&MAGIC[..], pes.as_flattened(), &random::<NONCE>()?].concat();
                say(transcript)?;
                self.epoll.modify(&*socket, &mut EpollEvent::new(EpollFlags::EPOLLIN, number))?;
                Stage::CalleesProof
            }
            Stage::Hello => {
                if !transcript.starts_with(MAGIC) || pe_at(8) >= self.links.len() || pe_at(8) == me || pe_at(12) != me {
                    return Err(refusal());
                }
                transcript.extend(random::<NONCE>()?);
                say(&[&transcript[HELLO..], &prove(secret, BY_CALLEE, transcript)].concat())?;
                Stage::CallersProof
            }
            Stage::CalleesProof if proves(BY_CALLEE) => {
                say(&prove(secret, BY_CALLER, &transcript[..CLAIM]))?;
                Stage::Verdict
            }
            Stage::CallersProof if proves(BY_CALLER) => {
                let pe = pe_at(8);
                let connected = self.links[pe].get().is_some_and(|link| link.socket.get().is_some());
                let keep = !(connected || me < pe && greetings.is_calling(pe));
                say(&[keep.into()])?;
                return Ok(if keep { Outcome::Kept { pe } } else { Outcome::Redundant });
            }
            Stage::CalleesProof | Stage::CallersProof => return Err(refusal()),
            Stage::Verdict if transcript.ends_with(&[1]) => return Ok(Outcome::Kept { pe: pe_at(12) }),
            Stage::Verdict => return Ok(Outcome::Redundant),
        };
        Ok(Outcome::Unfinished)
    }

    fn adopt(&self, pe: usize, socket: Socket) {
        let link = self.links[pe].get_or_init(|| Box::new(Link::new(pe)));
        if link.socket.set(socket).is_err() {
            self.fail(Fault::Refused { pe, what: "consent to a second connection".into() });
        }
        lock(&self.connected).push(pe);
        let mut out = lock(&link.outbox);
        self.set_interest(link, &mut out, Interest::Read);
        self.send_now(link, &mut out);
    }

    fn cannot_reach(&self, pe: usize, cause: io::Error) {
        if !self.excuse(self.link(pe)) {
            self.fail(Fault::Connect { pe, address: self.addresses[pe], cause });
        }
    }
}

impl Greeting {
    /// Reads until the transcript has `len` bytes, and no further, since frames may follow. Says whether it has.
    fn hear(&mut self, len: usize) -> io::Result<bool> {
        let missing = len - self.transcript.len();
        match (&self.socket).take(missing as u64).read_to_end(&mut self.transcript) {
            Ok(count) if count == missing => Ok(true),
            Ok(_) => Err(io::Error::other("what answers there hangs up, so it is not that PE of this job")),
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => Ok(false),
            Err(error) => Err(error),
        }
    }
}

#[cfg(any(test, fuzzing))]
impl Tcp {
    /// Has a stranger send `bytes`, `step` at a time, as a caller or else to this PE's call. It must not be let in, and
    /// no more than a greeting may be read.
    pub(super) fn hear_stranger(&self, bytes: &[u8], step: usize, is_caller: bool) {
        let (socket, stranger) =
            Socket::pair(socket2::Domain::UNIX, socket2::Type::STREAM.nonblocking(), None).unwrap();
        let (call, awaits, transcript) = if is_caller {
            (None, Stage::Hello, Vec::new())
        } else {
            (Some((1, 0)), Stage::CalleesProof, vec![0; HELLO])
        };
        let mut greeting = Greeting { socket, call, awaits, transcript, began: Instant::now() };
        let mut advance = || {
            let outcome = self.advance(&Greetings::default(), &mut greeting, 0);
            assert!(greeting.awaits != Stage::Verdict && greeting.transcript.len() <= HELLO + NONCE + PROOF);
            outcome.map(|outcome| assert!(matches!(outcome, Outcome::Unfinished))).is_ok()
        };
        if bytes.chunks(step).all(|piece| stranger.send(piece).is_ok() && advance()) {
            stranger.shutdown(std::net::Shutdown::Write).unwrap();
            assert!(!(advance() && advance()), "it has hung up");
        }
    }
}
