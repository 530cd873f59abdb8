//! Long buffers that are kept for the next use.
//!
//! `malloc` gives such buffers back to the system when they are freed, and faulting their pages in again takes longer than
//! sending their contents.

use std::sync::Mutex;

use super::courier::lock;

/// Shorter ones are left to `malloc`.
const SHORTEST: usize = 16 << 10;
/// How many are kept, and how many bytes they may have together. Those that have lain longest go first.
const MOST: (usize, usize) = (32, 40 << 20);

static SPARE: Mutex<Vec<Vec<u8>>> = Mutex::new(Vec::new());

/// An empty buffer with room for `len` bytes.
#[inline]
pub(crate) fn take(len: usize) -> Vec<u8> {
    if len >= SHORTEST {
        let mut spare = lock(&SPARE);
        if let Some(index) = spare.iter().rposition(|buffer| (len..2 * len).contains(&buffer.capacity())) {
            return spare.remove(index);
        }
    }
    Vec::with_capacity(len)
}

#[inline]
pub(crate) fn give_back(mut buffer: Vec<u8>) {
    if (SHORTEST..MOST.1).contains(&buffer.capacity()) {
        let mut spare = lock(&SPARE);
        buffer.clear();
        spare.push(buffer);
        while spare.len() > MOST.0 || spare.iter().map(Vec::capacity).sum::<usize>() > MOST.1 {
            spare.remove(0);
        }
    }
}
