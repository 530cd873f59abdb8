//! Gives the receiver any bytes as a greeting, or as a peer's frames, with inaccessible pages around its segments.

use std::net::{Ipv4Addr, SocketAddr};
use std::ptr;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use super::link::Link;
use super::{Tcp, listen};
use crate::net::Setup;
use crate::net::courier::lock;
use crate::net::frame::{Awaited, Blocks, Frame, LONGEST_HEAD, MAX_WHOLE};

/// The length of the memory that stands for every segment, and of each of its guards: whole pages anywhere.
const SEGMENT: usize = 64 << 10;

static RECEIVER: LazyLock<(Arc<Tcp>, usize)> = LazyLock::new(|| {
    // SAFETY: a fresh mapping, which is never removed, and a part of it.
    let start = unsafe {
        let all = libc::mmap(ptr::null_mut(), 3 * SEGMENT, 0, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS, -1, 0);
        assert_ne!(all, libc::MAP_FAILED);
        assert_eq!(libc::mprotect(all.byte_add(SEGMENT), SEGMENT, libc::PROT_READ | libc::PROT_WRITE), 0);
        all as usize + SEGMENT
    };
    let setup = Setup {
        me: 0,
        secret: oxshmem_bootstrap::proof::new_secret().unwrap(),
        memory: Box::new(move |_| start..start + SEGMENT),
        patience: Duration::MAX,
        on_fault: Box::new(|fault| panic!("{fault}")),
    };
    let address = SocketAddr::from((Ipv4Addr::LOCALHOST, 0));
    (Tcp::start(setup, listen(address).unwrap(), [address; 2].into()).unwrap(), start + SEGMENT)
});

/// Frames are carried out or refused, stay within the segments, and leave no more than the receiver has room to keep.
pub fn tcp(bytes: &[u8]) {
    if let Ok(Some((frame, _))) = Frame::decode(bytes) {
        let mut again = Vec::new();
        frame.encode(&mut again);
        assert_eq!(Frame::decode(&again), Ok(Some((frame, &[][..]))));
    }

    let (tcp, end) = &*RECEIVER;
    let link = Link::new(1);
    // Replies are owed, and the last byte of each belongs just before the guard.
    let blocks = Blocks { stride: 16, block: 4, count: 2 };
    let bytes_of = |len| Awaited::Bytes { dest: end - len, len };
    for awaited in [bytes_of(8), Awaited::Blocks { dest: end - 20, blocks }, Awaited::NOTHING, bytes_of(SEGMENT)] {
        lock(&link.outbox).ask(Frame::Sync, awaited);
    }
    if let Ok(unfinished) = tcp.consume(&link, &mut None, bytes) {
        assert!(unfinished.len() < LONGEST_HEAD + MAX_WHOLE);
    }
    // libfabric carries the same frames.
    _ = tcp.setup.serve_bundle(bytes);
    tcp.mailbox.take(&[], &mut 0, &mut Vec::new());
}

/// After a first byte that says in what pieces they arrive, the bytes as either side of a greeting.
pub fn greeting(bytes: &[u8]) {
    if let Some((&step, bytes)) = bytes.split_first() {
        [true, false]
            .into_iter()
            .for_each(|is_caller| RECEIVER.0.hear_stranger(bytes, usize::from(step) + 1, is_caller));
    }
}
