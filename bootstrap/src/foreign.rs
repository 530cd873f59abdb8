//! Joins a job that `mpirun`, `mpiexec` or `srun` started, through the key-value store of PMIx or PMI-1.

use std::os::fd::BorrowedFd;
use std::os::unix::ffi::OsStringExt;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};
use std::time::Duration;
use std::{env, io};

use nix::sys::socket::{getsockopt, sockopt::PeerCredentials};
use nix::sys::stat::fstat;
use oxshmem_sys::process::{Mpi, at_exit, has_symbol, mpi_state};
use oxshmem_sys::{pmix, threads};
use socket2::Socket;

use crate::error::{Error, Result};
use crate::introduction::{Introducer, introduce};
use crate::proof::{self, Secret};
use crate::{Bootstrap, absence, door, ending, pmi1, tree};

const PMIX: &str = "a PMIx launcher";
const PMI: &str = "a PMI launcher";
const MPIRUN_ADVICE: &str = "It offers neither PMIx nor a PMI-1 socket. Turn one on, or start the program with oshrun.";

/// Variables in which launchers give the size of a job, with what to do when that is all that they give.
const UNJOINABLE: [(&str, &str, &str); 7] = [
    ("OMPI_COMM_WORLD_SIZE", "mpirun", MPIRUN_ADVICE),
    ("MV2_COMM_WORLD_SIZE", "mpirun_rsh", MPIRUN_ADVICE),
    ("PMI_SIZE", "mpiexec", MPIRUN_ADVICE),
    ("MPI_LOCALNRANKS", "mpiexec", MPIRUN_ADVICE),
    ("PALS_LOCAL_SIZE", "PALS", MPIRUN_ADVICE),
    ("JSM_NAMESPACE_SIZE", "jsrun", MPIRUN_ADVICE),
    ("SLURM_STEP_NUM_TASKS", "srun", "Use srun --mpi=pmix or --mpi=pmi2; or, for separate jobs, oshrun -np 1."),
];

/// A launcher's key-value store.
pub(crate) trait Store: Send + Sync {
    /// The most bytes in one value.
    fn value_limit(&self) -> usize;
    fn put(&self, key: &str, value: &[u8]) -> io::Result<()>;
    /// Waits for every PE, and makes what they have put visible.
    fn fence(&self) -> io::Result<()>;
    fn get(&self, rank: usize, key: &str) -> io::Result<Vec<u8>>;
    /// The rank and the process id of each PE of this node, once all have been started, if the launcher tells.
    fn started_here(&self) -> Option<Vec<(usize, i32)>> {
        None
    }
    /// Called once the PEs can reach each other.
    fn release(&self) {}
    /// Tells the launcher that this process's exit is orderly. With `for_all`, it speaks for an MPI library too.
    fn finalize(&self, for_all: bool);
    /// Has the launcher end the job.
    fn abort(&self, status: i32);
    /// A socket at whose closing the launcher would kill the other PEs before they could say why.
    fn tripwire(&self) -> Option<BorrowedFd<'_>> {
        None
    }
}

impl Store for pmix::Client {
    fn value_limit(&self) -> usize {
        1 << 20
    }

    fn put(&self, key: &str, value: &[u8]) -> io::Result<()> {
        self.put(key, value)
    }

    fn fence(&self) -> io::Result<()> {
        self.fence()
    }

    fn get(&self, rank: usize, key: &str) -> io::Result<Vec<u8>> {
        self.get(rank, key)
    }

    fn started_here(&self) -> Option<Vec<(usize, i32)>> {
        self.local_processes()
    }

    fn abort(&self, status: i32) {
        self.abort(status);
    }

    fn release(&self) {
        if leaves_pmix_early() {
            self.finalize();
        }
    }

    fn finalize(&self, for_all: bool) {
        if for_all {
            while self.finalize() {}
        } else if !leaves_pmix_early() {
            self.finalize();
        }
    }
}

/// Open MPI 5's `MPI_Init` fails if it finds PMIx initialized, and Open MPI 4's if it finds it finalized.
fn leaves_pmix_early() -> bool {
    static ANSWER: OnceLock<bool> = OnceLock::new();
    // The first is its launcher's mark, and the second, which version 4 lacks, finds it under `srun`.
    *ANSWER.get_or_init(|| env::var_os("PRTE_LAUNCHED").is_some() || has_symbol(c"ompi_mpi_instance_null"))
}

/// Kept until the process exits, since most launchers cannot be joined twice.
struct Session {
    store: Box<dyn Store>,
    pid: u32,
    _claim: Option<Socket>,
}

static SESSION: OnceLock<Session> = OnceLock::new();
/// Whether the launcher should take an exit now for a failure.
static INSIDE: AtomicBool = AtomicBool::new(true);
static EXITING: AtomicBool = AtomicBool::new(false);
/// The process that has begun to join, and whether that showed it to be a mere child of a PE. They guard no data.
static JOINER: AtomicU32 = AtomicU32::new(0);
static IS_CHILD: AtomicBool = AtomicBool::new(false);

/// How long a PE that fails before `shmem_init` waits for the others, so that they can agree on one message. It is longer
/// than `mpirun` takes to end a job, so one that starts after the message does not get to repeat it.
const MEETING_LIMIT: Duration = Duration::from_millis(1200);

pub(crate) fn number(name: &str) -> Option<usize> {
    env::var(name).ok()?.parse().ok()
}

/// Under Slurm, one launcher's variables linger beneath another's. Open MPI never uses this socket for its own ranks.
fn pmi_socket() -> Option<io::Result<Socket>> {
    number("PMI_FD").filter(|_| env::var_os("OMPI_COMM_WORLD_SIZE").is_none()).map(|fd| pmi1::socket(fd as i32))
}

/// `None` if no launcher started this process.
pub(crate) fn join() -> Result<Option<Bootstrap>> {
    // Relaxed: see `JOINER`.
    JOINER.store(std::process::id(), Ordering::Relaxed);
    try_to_join().inspect(|joined| IS_CHILD.store(joined.is_none(), Ordering::Relaxed)).map_err(|error| match error {
        Error::Join { launcher, .. } if mpi_state() == Mpi::Finalized => {
            Error::Join { launcher, cause: "MPI_Finalize has taken leave of it. Call shmem_init before that.".into() }
        }
        other => other,
    })
}

fn try_to_join() -> Result<Option<Bootstrap>> {
    match SESSION.get() {
        Some(session) if session.pid != std::process::id() => return Ok(None),
        Some(_) => return Err(Error::Argument("this process has joined its launcher's job already".into())),
        None => {}
    }
    let (launcher, opened) = match pmi_socket() {
        Some(Ok(socket)) => (PMI, open_pmi(socket)),
        _ if env::var_os("PMIX_RANK").is_some() => (PMIX, open_pmix()),
        Some(Err(error)) => {
            (PMI, Err(io::Error::other(format!("a wrapper, or the program, has closed the socket PMI_FD: {error}"))))
        }
        None => match UNJOINABLE.iter().find(|(size, ..)| number(size).is_some_and(|size| size > 1)) {
            Some(&(size, launcher, advice)) => (launcher, Err(io::Error::other(format!("{size} is set. {advice}")))),
            None => return Ok(None),
        },
    };
    let Some((rank, size, session)) = opened.map_err(|cause| Error::Join { launcher, cause: cause.to_string() })?
    else {
        return Ok(None);
    };
    let store = &*SESSION.get_or_init(|| session).store;
    at_exit(on_exit);
    let mut bootstrap = introduce(rank, size, &mut Exchange { launcher, store, rank, round: 0 })?;
    if let Some(socket) = store.tripwire() {
        // A neighbour holds it open for life, and so leaves this PE's death to the watchers. MPICH's `mpiexec` would end
        // the job in silence, and with status 0 if that is this PE's.
        std::mem::forget(bootstrap.pass_to_neighbour(socket)?);
    }
    if launcher == PMI && number("MPI_LOCALRANKID").is_some() {
        // At a crash, that `mpiexec` usually kills the watchers at once, and names only a process id.
        tree::current().inspect(|tree| tree.announce_crashes());
    }
    store.release();
    // No PE may begin MPI's exchanges while the server has yet to see another one leave.
    bootstrap.barrier()?;
    bootstrap.foreign = true;
    set_inside(false);
    Ok(Some(bootstrap))
}

fn open_pmi(socket: Socket) -> io::Result<Option<(usize, usize, Session)>> {
    let place = number("PMI_RANK").zip(number("PMI_SIZE"));
    let (rank, size) = place.ok_or_else(|| io::Error::other("PMI_RANK or PMI_SIZE is missing"))?;
    let Some(claim) = claim(&fstat(&socket)?.st_ino.to_le_bytes()) else { return Ok(None) };
    let store = Box::new(pmi1::Client::connect(socket, rank)?);
    Ok(Some((rank, size, Session { store, pid: std::process::id(), _claim: claim })))
}

fn open_pmix() -> io::Result<Option<(usize, usize, Session)>> {
    let identity = ["PMIX_NAMESPACE", "PMIX_RANK", "PMIX_SERVER_URI2", "PMIX_SERVER_URI4"];
    let identity = identity.map(|name| env::var_os(name).unwrap_or_default().into_vec()).join(&0);
    let Some(claim) = claim(&identity) else { return Ok(None) };
    let client = threads::adopting("pmix", pmix::Client::connect)?;
    Ok(Some((
        client.rank(),
        client.size()?,
        Session { store: Box::new(client), pid: std::process::id(), _claim: claim },
    )))
}

/// Takes a name for the rank that `identity` describes. `None` if the PE that started this process holds it.
fn claim(identity: &[u8]) -> Option<Option<Socket>> {
    let name = proof::socket_name(&proof::prove(&[0; 32], "rank", identity), "claim", 0);
    let listener = door::listen(&name).ok();
    // Another user could work the name out and take it, and must not turn this PE into a job of its own.
    let holder = || getsockopt(&door::call_locally(&name).ok()?, PeerCredentials).ok();
    let taken = listener.is_none() && holder().is_some_and(|holder| holder.uid() == nix::unistd::geteuid().as_raw());
    (!taken).then_some(listener)
}

/// Takes a part that one of this job's PEs on this node is to play. `None` if another has it.
pub(crate) fn claim_for_the_node(part: &str) -> Option<Option<Socket>> {
    let daemon = pmi_socket().and_then(|socket| getsockopt(&socket.ok()?, PeerCredentials).ok()).map(|it| it.pid());
    claim(format!("{part} {daemon:?} {:?}", ["PMIX_NAMESPACE", "PMIX_SERVER_URI2"].map(env::var_os)).as_bytes())
}

/// An implicit finalize may run before or after [`on_exit`], so whichever comes last tells the launcher.
pub(crate) fn set_inside(inside: bool) {
    // SeqCst, here and in `on_exit`: each sets its flag and reads the other's, so one of them sees both.
    INSIDE.store(inside, Ordering::SeqCst);
    if !inside && EXITING.load(Ordering::SeqCst) {
        finalize(false);
    }
}

extern "C" fn on_exit() {
    EXITING.store(true, Ordering::SeqCst);
    if !INSIDE.load(Ordering::SeqCst) {
        finalize(false);
    }
}

pub(crate) fn finalize(for_all: bool) {
    static DONE: AtomicBool = AtomicBool::new(false);
    let session = SESSION.get().filter(|session| session.pid == std::process::id());
    // Relaxed: the flag only picks a caller.
    if let Some(session) = session.filter(|_| !DONE.swap(true, Ordering::Relaxed)) {
        session.store.finalize(for_all);
    }
}

/// This process is failing, and the watchers know its status, which a launcher with a tripwire would replace with its own.
pub(crate) fn leave_to_the_watchers() {
    if SESSION.get().is_some_and(|session| session.store.tripwire().is_some()) {
        finalize(false);
    }
}

/// Says why this process fails before it has joined. The others probably fail alike, so it joins them after all, and
/// lets the watchers choose one message. If some do not come in time, one PE speaks for each node.
pub(crate) fn print_once(status: i32, message: Option<&str>) {
    // Relaxed: see `JOINER`.
    let (joiner, is_child) = (JOINER.load(Ordering::Relaxed), || IS_CHILD.load(Ordering::Relaxed));
    let is_launched = ["PMI_FD", "PMIX_RANK"].iter().any(|name| env::var_os(name).is_some());
    if message.is_none() || !is_launched || ![0, std::process::id()].contains(&joiner) || is_child() {
        return ending::print(message);
    }
    let speaker = claim_for_the_node("speaker");
    // The others may be in `MPI_Init`, which would take this PE's fence for its own.
    let would_confuse_mpi = has_symbol(c"PMPI_Init") && mpi_state() == Mpi::Unused;
    if joiner == 0
        && !would_confuse_mpi
        && let Some(Ok(Some(_membership))) = ending::within(MEETING_LIMIT, join)
        && let Some(tree) = tree::current()
    {
        if speaker.is_none() {
            // The speaker may have stopped waiting just before the meeting, and printed its message.
            std::thread::sleep(MEETING_LIMIT);
        }
        tree.request_end(status, message.map(Into::into));
    }
    let speaks = speaker.is_some() || is_child();
    ending::print(message.filter(|_| speaks));
    // The first exit has the launcher kill the rest, so the speaker's must be the first.
    std::thread::sleep(if speaks { ending::LINGER } else { MEETING_LIMIT });
    std::mem::forget(speaker);
}

/// Makes sure that the launcher ends the job when this process fails and no watcher ends it.
pub(crate) fn abandon(status: i32) {
    match (SESSION.get(), pmi_socket()) {
        // Relaxed: it guards no data here. It is also set until the PE has joined.
        (Some(session), _) if session.pid == std::process::id() && INSIDE.load(Ordering::Relaxed) => {
            _ = ending::within(ending::LINGER, move || session.store.abort(status));
        }
        (None, Some(Ok(socket))) if fstat(&socket).is_ok_and(|stat| claim(&stat.st_ino.to_le_bytes()).is_some()) => {
            pmi1::abort(&socket, status);
        }
        _ => {}
    }
}

/// Allgathers through PE 0, so that the other PEs make a few requests each, not one for every peer.
struct Exchange {
    launcher: &'static str,
    store: &'static dyn Store,
    rank: usize,
    round: usize,
}

impl Exchange {
    /// Puts `mine`, if any, and waits for all. Then reads into `all` the equally long parts of the first ranks.
    fn round(&mut self, mine: &[u8], all: &mut [u8], length: usize) -> Result<()> {
        self.round += 1;
        let (store, limit) = (self.store, self.store.value_limit());
        let key = |rank, piece| format!("oxshmem-{}-{rank}-{piece}", self.round);
        let mut run = || {
            mine.chunks(limit).zip(0..).try_for_each(|(bytes, piece)| store.put(&key(self.rank, piece), bytes))?;
            store.fence()?;
            for (rank, part) in all.chunks_mut(length).enumerate() {
                for (bytes, piece) in part.chunks_mut(limit).zip(0..) {
                    let value = Some(store.get(rank, &key(rank, piece))?).filter(|value| value.len() == bytes.len());
                    bytes.copy_from_slice(&value.ok_or_else(|| io::Error::other("it cut a value short"))?);
                }
            }
            Ok(())
        };
        run().map_err(|cause: io::Error| Error::Join { launcher: self.launcher, cause: cause.to_string() })
    }

    fn broadcast(&mut self, bytes: &mut [u8]) -> Result<()> {
        let length = bytes.len();
        if self.rank == 0 { self.round(bytes, &mut [], length) } else { self.round(&[], bytes, length) }
    }
}

impl Introducer for Exchange {
    fn allgather(&mut self, mine: &[u8], all: &mut [u8]) -> Result<()> {
        self.round(mine, if self.rank == 0 { all } else { &mut [] }, mine.len())?;
        self.broadcast(all)
    }

    fn share_secret(&mut self, size: usize) -> Result<Secret> {
        let mut secret = proof::new_secret()?;
        absence::watch(self.store, self.rank, size, || self.broadcast(&mut secret)).map(|()| secret)
    }
}
