//! Says what a context's operation is, for a trace or a profile.

use super::Context;
use crate::error::Result;
use crate::mem::{Atomic, AtomicOp};
use crate::route::Target;
use crate::segment::{Operand, SegmentId};
use crate::trace::{Event, Kind};

impl Context {
    /// A put or a get of `bytes`, whose symmetric side starts at `address`.
    pub(super) fn transfer(
        &self,
        name: &'static str,
        kind: Kind,
        address: *const u8,
        bytes: usize,
        pe: usize,
    ) -> Event {
        let target = self.target(Operand::source(address, bytes.min(1)), pe);
        self.aimed(Event::new(name, kind).of(bytes).at(address), target, pe)
    }

    pub(super) fn update(&self, word: Operand, atomic: Atomic, fetches: bool, pe: usize) -> Event {
        let either = |plain, fetching| if fetches { fetching } else { plain };
        let (name, kind) = match atomic.op {
            _ if word.name == "sig_addr" => ("signal", Kind::Signal),
            AtomicOp::Fetch => ("atomic_fetch", Kind::Atomic),
            AtomicOp::Set => ("atomic_set", Kind::Atomic),
            AtomicOp::Swap => ("atomic_swap", Kind::Atomic),
            AtomicOp::CompareSwap => ("atomic_compare_swap", Kind::Atomic),
            AtomicOp::Add => (either("atomic_add", "atomic_fetch_add"), Kind::Atomic),
            AtomicOp::And => (either("atomic_and", "atomic_fetch_and"), Kind::Atomic),
            AtomicOp::Or => (either("atomic_or", "atomic_fetch_or"), Kind::Atomic),
            AtomicOp::Xor => (either("atomic_xor", "atomic_fetch_xor"), Kind::Atomic),
        };
        let target = self.world_pe(pe).and_then(|pe| self.routes.resolve_word(word, pe)).map(Some);
        self.aimed(Event::new(name, kind).of(word.len).at(word.address as *const u8), target, pe)
    }

    fn aimed(&self, event: Event, target: Result<Option<Target>>, pe: usize) -> Event {
        let event = event.on(self.members.get(pe));
        match target {
            Ok(None) => event,
            Ok(Some(Target::Mapped(_))) => event.by("mapped"),
            Ok(Some(Target::Far(_, remote))) if remote.place.segment == SegmentId::Gpu => event.by("GPU"),
            Ok(Some(Target::Far(..))) => event.by("network"),
            Err(_) => event.by("refused"),
        }
    }
}
