//! What the PEs tell each other about themselves before anything is mapped.

use std::collections::BTreeSet;

use oxshmem_bootstrap::Bootstrap;
use oxshmem_sys::capacity::{allowed_cpus, boot_id};
use oxshmem_sys::program::Program;
use oxshmem_sys::statics::SharedStatics;
use serde::{Deserialize, Serialize};

use crate::error::{Error, Result};
use crate::segment::Reservation;
use crate::settings::Settings;
use crate::team::{Boards, digest};

#[derive(Serialize, Deserialize)]
struct Card {
    reservation: Reservation,
    disable_ipc: bool,
    check: bool,
    /// Identifies the executable, if its statics are shared.
    statics: Option<u64>,
    machine: u64,
    cpus: Vec<usize>,
}

/// What follows from all the cards.
pub(super) struct Census {
    /// Whether any PE asks for check mode. All must agree, since it changes where allocations go.
    pub check: bool,
    /// What every PE can map.
    pub reservation: Reservation,
    /// The PEs whose memory this one will map, itself included.
    pub local_pes: Vec<usize>,
    /// For each PE, the lowest PE whose memory it maps.
    pub nodes: Vec<u32>,
    /// For each PE, whether its statics are laid out as this PE's are.
    pub same_statics: Box<[bool]>,
    /// The PEs that share this machine's memory and processors, mapped or not.
    pub pes_on_machine: usize,
    /// The processors that those PEs have among them.
    pub cpus_on_machine: usize,
}

impl Census {
    pub fn take(bootstrap: &mut Bootstrap, settings: &Settings) -> Result<Self> {
        let local = if settings.disable_ipc { 1 } else { bootstrap.local_ranks().len() };
        let mine = Card {
            reservation: Reservation::plan(local, settings.symmetric_size, Boards::wanted_capacity(local))?,
            disable_ipc: settings.disable_ipc,
            check: settings.check,
            statics: SharedStatics::get().map(|_| Program::this().identity()),
            machine: digest(boot_id().unwrap_or_default()),
            cpus: allowed_cpus().map_err(Error::system("find this PE's processors"))?,
        };
        // Versions go first and alone, since another version's card may not be readable.
        let versions = bootstrap.allgather(&crate::VERSION.to_owned())?;
        if let Some(pe) = versions.iter().position(|version| *version != versions[0]) {
            return Err(Error::Version { pe, ours: versions[0].clone(), theirs: versions[pe].clone() });
        }
        let cards = bootstrap.allgather(&mine)?;

        let (local_pes, nodes) = match cards.iter().any(|card| card.disable_ipc) {
            true => (vec![bootstrap.rank()], (0..bootstrap.size() as u32).collect()),
            false => (bootstrap.local_ranks().to_vec(), bootstrap.nodes().to_vec()),
        };
        let on_machine = || cards.iter().filter(|card| card.machine == mine.machine);
        Ok(Self {
            check: cards.iter().any(|card| card.check),
            reservation: cards.iter().map(|card| card.reservation).fold(mine.reservation, Reservation::min),
            local_pes,
            nodes,
            same_statics: cards.iter().map(|card| card.statics == mine.statics).collect(),
            pes_on_machine: on_machine().count(),
            cpus_on_machine: on_machine().flat_map(|card| &card.cpus).collect::<BTreeSet<_>>().len(),
        })
    }
}
