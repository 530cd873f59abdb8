//! Carries out a peer's request on this PE's memory. Nothing that it names is touched before it is found to be in bounds.

use std::sync::atomic::{Ordering, fence};

use super::Setup;
use super::frame::{Blocks, Frame};
use crate::segment::Place;

/// What is left to do about a request.
pub(super) enum Rest {
    Nothing,
    /// Its payload, which may not all have come, goes here.
    Store(*mut u8),
    Answer(Answer),
}

/// The data of a reply. Its addresses are within a segment, and segments stay mapped until the transport has closed.
pub(super) enum Answer {
    Bytes(*const u8, usize),
    Blocks(*const u8, Blocks),
    Word([u8; 8], usize),
}

impl Answer {
    pub fn len(&self) -> usize {
        match *self {
            Self::Bytes(_, len) | Self::Word(_, len) => len,
            Self::Blocks(_, blocks) => blocks.len(),
        }
    }

    #[inline]
    pub fn append_to(&self, bytes: &mut Vec<u8>) {
        // SAFETY: see the type.
        unsafe {
            match *self {
                Self::Bytes(source, len) => super::frame::append(bytes, source, len),
                Self::Blocks(source, blocks) => blocks.pack(bytes, source),
                Self::Word(word, len) => bytes.extend_from_slice(&word[..len]),
            }
        }
    }
}

impl Setup {
    /// Only a put may lack some of its payload. An error says what the peer has sent.
    #[inline(always)]
    pub fn serve(&self, frame: Frame, payload: &[u8]) -> Result<Rest, String> {
        // Release: a fence at the origin costs nothing because every frame is ordered after those before it. Pairs with
        // the Acquire of whichever thread here waits for what this frame writes.
        fence(Ordering::Release);
        let answer = match frame {
            Frame::Put { place, len } => return self.find(place, 0, len).map(Rest::Store),
            Frame::PutStrided { place, blocks } => {
                assert_eq!(payload.len(), blocks.len());
                // SAFETY: the blocks are within a segment, and the payload holds them all.
                unsafe { blocks.unpacking().copy(self.find_blocks(place, blocks)?, payload.as_ptr()) };
                return Ok(Rest::Nothing);
            }
            Frame::Get { place, len } => Answer::Bytes(self.find(place, 0, len)?, len),
            Frame::GetStrided { place, blocks } => Answer::Blocks(self.find_blocks(place, blocks)?, blocks),
            Frame::Atomic { place, atomic, fetch } => {
                let len = atomic.width as usize;
                let word = self.find(place, 0, len)?;
                if word as usize & (len - 1) != 0 {
                    return Err("an atomic operation on a word that is not aligned".into());
                }
                let mut old = [0; 8];
                // SAFETY: the word is aligned and within a segment, and `old` is as wide as any.
                unsafe { atomic.width.write(old.as_mut_ptr(), atomic.apply(word)) };
                if !fetch {
                    return Ok(Rest::Nothing);
                }
                Answer::Word(old, len)
            }
            Frame::Sync => Answer::Word([0; 8], 0),
            Frame::Reply { .. } | Frame::Letter { .. } | Frame::Parcel { .. } | Frame::Bye => {
                return Err("a frame that is not a request".into());
            }
        };
        // Acquire: pairs with the fence or barrier after which the origin may read what was written here.
        fence(Ordering::Acquire);
        Ok(Rest::Answer(answer))
    }

    /// The address of `place`, if the `len` bytes that begin `before` bytes earlier are all in its segment.
    #[inline(always)]
    fn find(&self, place: Place, before: usize, len: usize) -> Result<*mut u8, String> {
        let segment = (self.memory)(place.segment);
        match place.offset.checked_sub(before).and_then(|start| start.checked_add(len)) {
            Some(end) if end <= segment.len() => Ok((segment.start + place.offset) as *mut u8),
            _ => Err(out_of_bounds(place, len, segment.len())),
        }
    }

    fn find_blocks(&self, place: Place, blocks: Blocks) -> Result<*mut u8, String> {
        let span = blocks.packing().span(blocks.stride).map_err(|_| "a strided request whose size overflows")?;
        self.find(place, span.start.unsigned_abs(), span.len())
    }
}

#[cold]
fn out_of_bounds(place: Place, len: usize, size: usize) -> String {
    format!("a request for {len} bytes at offset {} of {}, which has {size} here", place.offset, place.segment.name())
}
