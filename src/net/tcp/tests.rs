//! Several transports in one process, for what no correct job can show: bad peers, and what is sent when.

use std::io::{Read, Write};
use std::net::{Ipv4Addr, TcpStream};
use std::sync::atomic::AtomicU64;
use std::sync::mpsc;
use std::thread;
use std::time::Instant;

use super::*;
use crate::mem::{Atomic, AtomicOp, Strides};
use crate::net::{Completion, Remote, Transport};
use crate::segment::{Place, SegmentId};

const WORDS: usize = 64;
const LIMIT: Duration = Duration::from_secs(30);

struct Pe {
    tcp: Arc<Tcp>,
    /// The heap is all of this but the first and the last word.
    words: &'static [AtomicU64; WORDS + 2],
    faults: mpsc::Receiver<String>,
}

/// One PE for each secret. A fault blocks the thread that finds it for good, so tests leave that to progress threads.
fn job<const N: usize>(secrets: [u8; N]) -> [Pe; N] {
    let listeners = secrets.map(|_| listen((Ipv4Addr::LOCALHOST, 0).into()).unwrap());
    let addresses = listeners.each_ref().map(|listener| listener.local_addr().unwrap().as_socket().unwrap());
    let mut numbers = 0..;
    listeners.map(|listener| {
        let (me, words) = (numbers.next().unwrap(), &*Box::leak(Box::new([const { AtomicU64::new(0) }; WORDS + 2])));
        let (heap, (report, faults)) = (words[1].as_ptr() as usize, mpsc::channel());
        let setup = Setup {
            me,
            secret: [secrets[me]; 32],
            memory: Box::new(move |segment| if segment == SegmentId::Heap { heap..heap + 8 * WORDS } else { 0..0 }),
            patience: LIMIT,
            on_fault: Box::new(move |fault| {
                _ = report.send(fault.to_string());
                loop {
                    thread::park();
                }
            }),
        };
        Pe { tcp: Tcp::start(setup, listener, addresses.into()).unwrap(), words, faults }
    })
}

fn at(pe: usize, offset: usize) -> Remote {
    Remote { pe, place: Place { segment: SegmentId::Heap, offset } }
}

#[track_caller]
fn eventually(mut done: impl FnMut() -> bool) {
    let start = Instant::now();
    while !done() {
        assert!(start.elapsed() < LIMIT);
        thread::sleep(Duration::from_micros(200));
    }
}

impl Pe {
    fn put(&self, dest: Remote, value: u64) {
        // SAFETY: the bytes of `value`.
        unsafe { self.tcp.put(dest, (&raw const value).cast(), 8, Completion::Blocking) }.unwrap();
    }

    fn word(&self, index: usize) -> u64 {
        self.words[index + 1].load(Ordering::Acquire)
    }

    fn is_untouched(&self) -> bool {
        self.words.iter().all(|word| word.load(Ordering::Acquire) == 0)
    }

    #[track_caller]
    fn reports(&self, words: &str) {
        let fault = self.faults.recv_timeout(LIMIT).unwrap();
        assert!(fault.contains(words), "{fault}");
    }

    fn queued_for(&self, pe: usize) -> usize {
        lock(&self.tcp.link(pe).outbox).queue.copied()
    }
}

#[test]
fn a_lone_put_leaves_at_once_and_the_rest_of_its_burst_at_the_fence() {
    let [origin, target] = job([1; 2]);
    origin.put(at(1, 0), 1);
    origin.tcp.quiet().unwrap();
    // With no timer, whatever arrives was sent by the call that made it.
    origin.tcp.pacer.stop();
    for round in 2..5 {
        origin.put(at(1, 0), round);
        assert_eq!(origin.queued_for(1), 0);
        eventually(|| target.word(0) == round);
        // A pause would begin a new burst, so it may take more than two puts to begin a batch.
        eventually(|| {
            (0..3).for_each(|_| origin.put(at(1, 8), 0));
            origin.queued_for(1) > 0
        });
        origin.put(at(1, 8), round);
        thread::sleep(Duration::from_millis(5));
        assert_ne!(target.word(1), round);
        origin.tcp.fence().unwrap();
        eventually(|| target.word(1) == round);
    }
}

#[test]
fn a_batch_leaves_by_itself() {
    let [origin, target] = job([1; 2]);
    for round in 1..20 {
        (0..WORDS).for_each(|index| origin.put(at(1, 8 * index), round));
        eventually(|| target.word(WORDS - 1) == round);
        // Long enough, in the later rounds, for the progress thread to stop its timer.
        thread::sleep(Duration::from_micros(300 * round));
    }
}

#[test]
fn pes_that_call_each_other_at_once_end_with_one_connection_and_lose_nothing() {
    for _ in 0..10 {
        let pes = job([1; 4]);
        let tcps = pes.each_ref().map(|pe| &*pe.tcp);
        let add = Atomic::new(AtomicOp::Add, 1u64);
        thread::scope(|scope| {
            for (me, tcp) in tcps.into_iter().enumerate() {
                scope.spawn(move || {
                    // SAFETY: nothing is fetched.
                    (0..4).filter(|&pe| pe != me).for_each(|pe| unsafe { tcp.atomic(at(pe, 0), add, None) }.unwrap());
                    tcp.quiet().unwrap();
                });
            }
        });
        for pe in &pes {
            assert_eq!((pe.word(0), lock(&pe.tcp.connected).len()), (3, 3));
        }
        thread::scope(|scope| tcps.map(|tcp| scope.spawn(|| tcp.stop())).len());
        assert!(pes.iter().all(|pe| pe.faults.try_recv().is_err()));
    }
}

#[test]
fn a_pe_of_another_job_is_refused_and_told_so() {
    let [stranger, target] = job([1, 2]);
    stranger.put(at(1, 0), 1);
    stranger.reports("cannot connect to PE 1 at 127.0.0.1");
    assert!(target.is_untouched() && target.faults.try_recv().is_err());
}

#[test]
fn a_request_after_a_wrong_proof_is_not_served() {
    let [_, target] = job([1; 2]);
    let mut stream = TcpStream::connect(target.tcp.addresses[1]).unwrap();
    stream.set_read_timeout(Some(LIMIT)).unwrap();
    stream.write_all(&[&b"oxshmem1"[..], &[0, 0, 0, 0, 1, 0, 0, 0], &[7; 16]].concat()).unwrap();
    let mut answer = [0; 48];
    stream.read_exact(&mut answer).unwrap();
    // The callee's own proof is no good for the caller.
    let mut bytes = answer[16..].to_vec();
    Frame::Put { place: at(1, 0).place, len: 8 }.encode(&mut bytes);
    stream.write_all(&[&bytes[..], &[1; 8]].concat()).unwrap();
    assert!(stream.read(&mut answer).map_or_else(|error| error.kind() == io::ErrorKind::ConnectionReset, |n| n == 0));
    assert!(target.is_untouched() && target.faults.try_recv().is_err());
}

#[test]
fn a_request_outside_its_segment_is_refused_before_anything_is_written() {
    let refused = |words: &str, request: &dyn Fn(&Tcp) -> crate::Result<()>| {
        let [origin, target] = job([1; 2]);
        request(&origin.tcp).unwrap();
        target.reports(words);
        assert!(target.is_untouched());
    };
    static SOURCE: [u8; 64 << 10] = [1; _];
    let (source, end, later) = (SOURCE.as_ptr(), 8 * WORDS, Completion::NonBlocking);
    let blocks = |dest| Strides { dest, source: 8, block: 8, count: 2 };
    let statics = Remote { pe: 1, place: Place { segment: SegmentId::Statics, offset: 0 } };
    let set = Atomic::new(AtomicOp::Set, 1u64);
    // SAFETY: every source is within `SOURCE`, and the get's destination is never freed.
    unsafe {
        let past = "PE 0 sent a request for 8 bytes at offset 505 of the symmetric heap, which has 512 here";
        refused(past, &|tcp| tcp.put(at(1, end - 7), source, 8, later));
        refused("65536 bytes at offset 0", &|tcp| tcp.put(at(1, 0), source, SOURCE.len(), later));
        refused("8 bytes at offset", &|tcp| tcp.put(at(1, usize::MAX - 7), source, 8, later));
        refused("of the static variables", &|tcp| tcp.put(statics, source, 8, later));
        refused("1 bytes at offset 512", &|tcp| tcp.get(Box::leak(Box::new(0u8)), at(1, end), 1, later));
        refused("16 bytes at offset 0", &|tcp| tcp.put_strided(at(1, 0), source, &blocks(-8)));
        refused("520 bytes at offset 0", &|tcp| tcp.put_strided(at(1, 0), source, &blocks(end as isize)));
        refused("overflows", &|tcp| tcp.put_strided(at(1, 0), source, &blocks(isize::MAX)));
        refused("8 bytes at offset 512", &|tcp| tcp.atomic(at(1, end), set, None));
        refused("not aligned", &|tcp| tcp.atomic(at(1, 4), set, None));
    }
}

#[test]
fn data_that_nobody_asked_for_is_refused() {
    for (frame, words) in [(Frame::Reply { len: 0 }, "a reply"), (Frame::Parcel { ticket: 0, len: 0 }, "a collective")]
    {
        let [origin, target] = job([1; 2]);
        origin.tcp.post(1, send::Urgency::Plain, |out| out.queue.push(frame));
        target.reports(words);
    }
}

#[test]
fn a_peer_that_hangs_up_without_finalizing_is_named() {
    let [survivor, lost] = job([1; 2]);
    survivor.put(at(1, 0), 1);
    eventually(|| lost.word(0) == 1);
    lost.tcp.link(0).socket.get().unwrap().shutdown(std::net::Shutdown::Both).unwrap();
    survivor.reports("lost the connection to PE 1 at 127.0.0.1");
}
