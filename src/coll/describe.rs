//! Says what a team's collective is, for a trace or a profile.

use crate::team::{Collective, Team};
use crate::trace::{self, Event, Kind, Span};

impl Team {
    /// Starts a collective that moves none of the program's data.
    #[inline(always)]
    pub(crate) fn span(&self, name: &'static str, kind: Kind) -> Span {
        trace::span(move || Event::new(name, kind).among(self.n_pes()))
    }

    /// Starts one that does.
    #[inline(always)]
    pub(super) fn moving(&self, collective: impl FnOnce() -> Collective) -> Span {
        if trace::is_on() { self.describe(collective(), false) } else { Span::NONE }
    }

    /// Counts a message from this member to each other member that its data reaches.
    #[cold]
    pub(crate) fn describe(&self, collective: Collective, on_stream: bool) -> Span {
        let (me, n) = (self.my_pe(), self.n_pes());
        let (names, bytes, readers) = match collective {
            Collective::Broadcast { len, root } => {
                (["broadcast", "Stream::broadcast"], len, if me == root { 0..n } else { 0..0 })
            }
            Collective::Reduce { operation, count } => {
                (["reduce", "Stream::reduce"], count.saturating_mul(operation.size.into()), 0..n)
            }
            Collective::Scan { operation, count, .. } => {
                (["scan", "Stream::scan"], count.saturating_mul(operation.size.into()), me..n)
            }
            Collective::Collect { len } => (["collect", "Stream::collect"], len, 0..n),
            Collective::Fcollect { len } => (["fcollect", "Stream::fcollect"], len, 0..n),
            Collective::Alltoall { piece } => (["alltoall", "Stream::alltoall"], piece.bytes(), 0..n),
        };
        let span = trace::span(|| Event::new(names[usize::from(on_stream)], Kind::Collective).of(bytes).among(n));
        span.reaches(bytes, readers.filter(|&member| member != me).filter_map(|member| self.members().get(member)))
    }
}
