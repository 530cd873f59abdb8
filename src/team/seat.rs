//! A PE's place in a team: what its collectives need in order to wait, and to say what they are waiting in.

use std::sync::Arc;

use oxshmem_bootstrap::stuck::{Needs, Wait, name_pes};

use super::{Call, Kind, Team, digest};
use crate::route::{Members, Routes};

#[derive(Clone)]
pub(crate) struct Seat {
    pub routes: Arc<Routes>,
    /// The team's id.
    pub team: u64,
    pub members: Members,
}

impl Seat {
    /// The wait, in `call` if that is known, for the world PEs that are `absent`.
    #[cold]
    pub fn describe(&self, call: Option<[u64; 2]>, absent: Vec<usize>) -> Wait {
        let call = call.and_then(|bits| bytemuck::checked::try_cast::<_, Call>(bits).ok());
        if let Some(call) = call.filter(|call| call.kind == Kind::Finalize) {
            return Wait { what: call.to_string(), needs: Needs::Finalize, unfinished: 0 };
        }
        let mut what = crate::routine::name()
            .map(String::from)
            .or(call.map(|call| call.to_string()))
            .unwrap_or("a collective".into());
        if self.team != digest((Team::WORLD, &self.members)) {
            let mut pes = Vec::from_iter((0..self.members.size()).filter_map(|member| self.members.get(member)));
            pes.sort_unstable();
            // The number tells apart teams with the same members, such as active sets with different pSync arrays.
            what += &format!(" on team {:04x} ({})", self.team as u16, name_pes(&pes));
        }
        Wait { what, needs: Needs::Each(absent), unfinished: 0 }
    }
}
