//! Which parts of the host heap have huge pages.
//!
//! Linux gives shared memory none by default. Each ordinary page then costs a fault in every PE that touches it, and an
//! entry in each one's page table. Huge pages have to be asked for, and exist from then on, touched or not; so only
//! large blocks get them, and only within a limit.

use std::ops::Range;

use oxshmem_sys::mapping::HUGE_PAGE;

pub(super) struct HugePages {
    /// For each huge page's worth of the heap, up to the limit, whether it has been asked for.
    asked: Vec<bool>,
    limit: usize,
}

impl HugePages {
    /// Only blocks within the first `limit` bytes of the heap get huge pages.
    pub fn new(limit: usize) -> Self {
        Self { asked: Vec::new(), limit: limit / HUGE_PAGE * HUGE_PAGE }
    }

    pub fn covers(&self, block: &Range<usize>) -> bool {
        block.len() >= HUGE_PAGE && block.end <= self.limit
    }

    /// The range to ask for when `block` is allocated, if any.
    pub fn claim(&mut self, block: &Range<usize>) -> Option<Range<usize>> {
        let pages = self.covers(block).then(|| pages(block))?;
        self.asked.resize(self.asked.len().max(pages.end), false);
        let first = pages.clone().find(|&page| !self.asked[page])?;
        self.asked[first..pages.end].fill(true);
        Some(first * HUGE_PAGE..pages.end * HUGE_PAGE)
    }

    /// `range` has gone back to the system, which splits the huge pages at its ends.
    pub fn forget(&mut self, range: &Range<usize>) {
        let pages = pages(range);
        self.asked.iter_mut().take(pages.end).skip(pages.start).for_each(|asked| *asked = false);
    }
}

fn pages(range: &Range<usize>) -> Range<usize> {
    range.start / HUGE_PAGE..range.end.div_ceil(HUGE_PAGE)
}

#[cfg(test)]
mod tests {
    use super::*;

    const MIB: usize = 1 << 20;

    #[test]
    fn only_large_blocks_within_the_limit_are_claimed_and_only_once() {
        let mut huge = HugePages::new(11 * MIB);
        assert_eq!(huge.claim(&(0..2 * MIB - 1)), None);
        assert_eq!(huge.claim(&(64..3 * MIB)), Some(0..4 * MIB));
        assert_eq!(huge.claim(&(64..3 * MIB)), None);
        assert_eq!(huge.claim(&(3 * MIB..10 * MIB + 1)), None);
        assert_eq!(huge.claim(&(3 * MIB..10 * MIB)), Some(4 * MIB..10 * MIB));
        huge.forget(&(7 * MIB..40 * MIB));
        assert_eq!(huge.claim(&(3 * MIB..9 * MIB)), Some(6 * MIB..10 * MIB));
    }
}
