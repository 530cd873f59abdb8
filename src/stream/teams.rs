//! The records by which kernels know a team, and the work areas that its collectives use.
//!
//! The areas lie at the start of every GPU heap. A free one is zero, so taking it needs no GPU work, and can be done
//! while a graph is being captured.

use std::collections::HashMap;
use std::mem::offset_of;
use std::sync::Mutex;

use oxshmem_device::{self as device, MAX_TEAM_PES, WORK_BYTES};

use super::{Control, Gpu, Journal};
use crate::coll::Or;
use crate::error::{Error, Result};
use crate::route::Members;
use crate::team::{Call, Kind, Team};

pub(super) const AREAS: usize = u64::BITS as usize;

/// The bytes at the start of a GPU heap that the work areas take.
pub(crate) const RESERVED: usize = AREAS * WORK_BYTES;

#[derive(Default)]
pub(super) struct WorkAreas(Mutex<State>);

#[derive(Default)]
struct State {
    /// A bit for each area that is not free.
    taken: u64,
    /// The area and the record of each team that has them, by the team's id.
    teams: HashMap<u64, (usize, device::Team)>,
}

impl WorkAreas {
    /// Takes the first area that is free on every member.
    fn take(&self, team: &Team) -> Result<usize> {
        let call = Call::new(Kind::StartGpu, 1);
        loop {
            team.sync_as(call)?;
            let mut taken = [self.0.lock().unwrap().taken];
            team.reduce_values::<u64, Or>(&mut taken)?;
            let area = taken[0].trailing_ones() as usize;
            if area == AREAS {
                return Err(Error::Invalid(format!("{AREAS} teams already use the GPU. Destroy some first")));
            }
            // Another thread may have taken it since, for another team.
            let won = !self.mark(area, true);
            if team.agree(call, [usize::from(!won)])? == [0] {
                return Ok(area);
            }
            if won {
                self.mark(area, false);
            }
        }
    }

    /// Returns whether it was taken before.
    fn mark(&self, area: usize, taken: bool) -> bool {
        let bits = &mut self.0.lock().unwrap().taken;
        std::mem::replace(bits, *bits & !(1 << area) | u64::from(taken) << area) >> area & 1 == 1
    }
}

impl Gpu {
    /// What a kernel needs to reach `members`, which include this PE.
    pub fn device_context(&self, members: &Members) -> Result<device::Context> {
        self.copier.expect_waits();
        self.context_of(members)
    }

    fn context_of(&self, members: &Members) -> Result<device::Context> {
        // Every context leads to the world team, for `shmem_barrier_all`.
        (0..self.n_pes).try_for_each(|pe| self.maps(pe).map(drop))?;
        let Some((start, stride)) = self.places(members) else {
            let cause = "this team's PEs are not evenly spaced, and some GPUs of the job have no peer access";
            return Err(Error::Invalid(format!("{cause}. Use a split of the world team")));
        };
        let my_pe = members.index_of(self.segment.me()).expect("a PE is a member of its own teams");
        Ok(device::Context {
            my_pe: my_pe as i32,
            n_pes: members.size() as i32,
            start: start as i32,
            stride: stride as i32,
            ..self.own_context()
        })
    }

    /// The context of a team of this PE alone.
    pub(super) fn own_context(&self) -> device::Context {
        let (heap, control, me) = (self.segment.base() as u64, self.control.on_device(), self.segment.me() as i32);
        let (peers, network) = self.rings_for(0);
        device::Context {
            heap,
            heap_stride: self.segment.stride as u64,
            heap_size: (control + offset_of!(Control, heap_size)) as u64,
            error: (control + offset_of!(Control, error)) as u64,
            world_work: heap,
            timeout_ns: self.timeout_ns,
            world_pe: me,
            world_size: self.n_pes as i32,
            my_pe: 0,
            n_pes: 1,
            start: me,
            stride: 1,
            peers,
            network,
        }
    }

    /// What a kernel needs for the collectives of `team`. The first call for a team is collective over it.
    pub fn device_team(&self, team: &Team) -> Result<device::Team> {
        self.copier.expect_waits();
        if let Some(&(_, record)) = self.work_areas.0.lock().unwrap().teams.get(&team.id) {
            return Ok(record);
        }
        if team.n_pes() > MAX_TEAM_PES {
            return Err(Error::Invalid(format!("GPU collectives take teams of up to {MAX_TEAM_PES} PEs")));
        }
        let ctx = self.device_context(team.members())?;
        Ok(self.assign(team, self.work_areas.take(team)?, ctx))
    }

    /// Zeroes the work areas, and gives the first to the world team. No peer may use them before the next barrier.
    pub(crate) fn prepare_teams(&self, world: &Team, journal: Journal) -> Result<()> {
        self.journal.get_or_init(|| journal);
        self.work_areas.mark(0, true);
        // If some PE is out of reach, the first use of the team says so.
        if let Ok(ctx) = self.context_of(world.members()) {
            self.assign(world, 0, ctx);
        }
        self.zero(self.segment.base(), RESERVED)
    }

    /// Frees the work area of a team that is being destroyed, if it has one. Every member calls it.
    pub(super) fn release_team(&self, team: &Team) -> Result<()> {
        let Some((area, record)) = self.work_areas.0.lock().unwrap().teams.remove(&team.id) else { return Ok(()) };
        let call = Call::new(Kind::Destroy, 0);
        self.journal().note(team, call, false);
        // Only when every member's kernels have ended does nobody write to the area.
        self.drain()?;
        team.sync_as(call)?;
        self.journal().forget(team);
        if self.context.is_alive() {
            self.zero(record.work as usize, WORK_BYTES)?;
            self.work_areas.mark(area, false);
        }
        Ok(())
    }

    fn assign(&self, team: &Team, area: usize, ctx: device::Context) -> device::Team {
        let ctx = device::Context { network: self.rings_for(area).1, ..ctx };
        let record = device::Team { ctx, work: (self.segment.base() + area * WORK_BYTES) as u64 };
        self.journal().open(team, area);
        self.work_areas.0.lock().unwrap().teams.insert(team.id, (area, record));
        record
    }
}
