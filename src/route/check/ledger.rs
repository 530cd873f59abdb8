//! The exact bounds of each allocation, live or lately freed.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::sync::RwLock;
use std::sync::atomic::{AtomicU64, Ordering};

use super::Margins;
use crate::error::{Error, Result};
use crate::segment::Operand;

#[derive(Clone, Copy)]
struct Block {
    size: usize,
    freed: bool,
}

/// The blocks of both heaps, by their addresses.
pub(crate) struct Ledger {
    blocks: RwLock<BTreeMap<usize, Block>>,
    pub margins: Margins,
}

/// Counts the changes to any ledger, so that a thread can tell whether what it remembers still holds. Relaxed: a thread
/// that uses a block after another has freed it is caught if the two synchronized, and otherwise has a race of its own.
static GENERATION: AtomicU64 = AtomicU64::new(1);

thread_local! {
    /// The live blocks that this thread has used last, as generation, start and end.
    static RECENT: [Cell<(u64, usize, usize)>; 4] = const { [const { Cell::new((0, 0, 0)) }; 4] };
}

impl Ledger {
    pub fn new(margins: Margins) -> Self {
        Self { blocks: RwLock::default(), margins }
    }

    /// A block of `size` bytes is live at `address`, perhaps in place of one that has been resized.
    pub fn allocated(&self, address: usize, size: usize) {
        self.change(|blocks| {
            if let Some(old) = blocks.insert(address, Block { size, freed: false }) {
                self.margins.set(address, old.size, false);
            }
            self.margins.set(address, size, true);
        });
    }

    /// The block at `address` has been freed, but its memory is not reused yet.
    pub fn freed(&self, address: usize) {
        self.change(|blocks| {
            if let Some(block) = blocks.get_mut(&address) {
                block.freed = true;
                self.margins.set(address, block.size, false);
            }
        });
    }

    /// From now on no call is checked inline.
    pub fn close_margins(&self) {
        self.change(|blocks| {
            blocks.iter().for_each(|(&address, block)| self.margins.set(address, block.size, false));
            self.margins.close();
        });
    }

    /// The memory of the freed block at `address` may be reused.
    pub fn forget(&self, address: usize) {
        self.change(|blocks| _ = blocks.remove(&address));
    }

    /// Checks that an operand in a heap lies within one live block.
    #[inline]
    pub fn check(&self, operand: Operand) -> Result<()> {
        let now = GENERATION.load(Ordering::Relaxed);
        let covers = |(generation, start, end): (u64, usize, usize)| {
            generation == now && (start..end).contains(&operand.address) && operand.len <= end - operand.address
        };
        if RECENT.with(|recent| recent.iter().any(|block| covers(block.get()))) {
            Ok(())
        } else {
            self.look_up(operand, now)
        }
    }

    fn look_up(&self, operand: Operand, generation: u64) -> Result<()> {
        let Operand { name, address, len, .. } = operand;
        let found = self.blocks.read().unwrap().range(..=address).next_back().map(|(&start, &block)| (start, block));
        let fault = match found.map(|(start, Block { size, freed })| (start, address - start, size, freed)) {
            Some((start, offset, size, false)) if offset < size && len <= size - offset => {
                let newest = (generation, start, start + size);
                RECENT.with(|recent| recent.iter().fold(newest, |newer, block| block.replace(newer)));
                return Ok(());
            }
            Some((start, offset, size, false)) => format!(
                "runs past its allocation: {len} bytes at offset {offset} of the block at {start:#x}, which has {size}"
            ),
            Some((start, offset, size, true)) if offset < size => {
                format!("is in the block of {size} bytes at {start:#x}, which has been freed")
            }
            _ => "is in no allocation: its block may have been freed".into(),
        };
        Err(Error::Invalid(format!("{name} {address:#x} {fault}")))
    }

    fn change(&self, change: impl FnOnce(&mut BTreeMap<usize, Block>)) {
        change(&mut self.blocks.write().unwrap());
        GENERATION.fetch_add(1, Ordering::Relaxed);
    }
}

impl Drop for Ledger {
    fn drop(&mut self) {
        self.change(BTreeMap::clear);
    }
}
