//! The deprecated active sets, as teams that are made on first use and kept.
//!
//! A set's `pSync` is never touched. It only tells apart the collectives that several threads run on the same set.

use std::sync::OnceLock;

use super::Runtime;
use crate::error::{Error, Result};
use crate::segment::Operand;
use crate::team::Team;

/// An active set, as a C program names it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ActiveSet {
    /// `PE_start`.
    pub start: i32,
    /// `logPE_stride`.
    pub log_stride: i32,
    /// `PE_size`.
    pub size: i32,
    /// The address of `pSync`.
    pub psync: usize,
}

type Link = OnceLock<Box<Entry>>;

struct Entry {
    set: ActiveSet,
    team: Team,
    next: Link,
}

/// A hash table that only grows, so that a look-up takes no lock.
pub(super) struct ActiveSets(Box<[Link; 256]>);

impl Default for ActiveSets {
    fn default() -> Self {
        Self(Box::new([const { OnceLock::new() }; 256]))
    }
}

impl Runtime {
    /// The team of an active set that this PE is in. The first call for a set blocks until its first member on this node
    /// has made it too.
    #[inline]
    pub fn active_set(&self, set: ActiveSet) -> Result<&Team> {
        let key = set.psync as u64 ^ (set.start as u64) << 20 ^ (set.size as u64) << 36 ^ (set.log_stride as u64) << 52;
        let mut link = &self.active_sets.0[(key.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 56) as usize];
        while let Some(entry) = link.get() {
            if entry.set == set {
                return Ok(&entry.team);
            }
            link = &entry.next;
        }
        self.add_active_set(link, set)
    }

    #[cold]
    fn add_active_set<'a>(&self, mut link: &'a Link, set: ActiveSet) -> Result<&'a Team> {
        let ActiveSet { start, log_stride, size, psync } = set;
        let (world, routes) = (self.world(), self.world().routes());
        let invalid = |why: String| {
            Error::Invalid(format!(
                "the active set with PE_start {start}, logPE_stride {log_stride} and PE_size {size} {why}"
            ))
        };
        let stride =
            u32::try_from(log_stride).ok().and_then(|log| 1isize.checked_shl(log)).filter(|&stride| stride > 0);
        let members = stride.and_then(|stride| world.members().select(start as usize, stride, size as usize));
        let members = members.ok_or_else(|| invalid(format!("does not fit a job of {} PEs", world.n_pes())))?;
        members.index_of(routes.me).ok_or_else(|| invalid("does not include this PE".into()))?;
        let place = routes.segments.find(Operand::dest(psync as *mut u8, 1).named("pSync"))?;
        let name = (place.map(|place| (place.segment as u8, place.offset)), log_stride);

        let team = Team::root(routes, &world.boards, name, members)?;
        // Another thread may have added a different set here meanwhile.
        let mut new = Box::new(Entry { set, team, next: OnceLock::new() });
        while let Err(refused) = link.set(new) {
            (new, link) = (refused, &link.wait().next);
        }
        Ok(&link.wait().team)
    }
}
