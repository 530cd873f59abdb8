//! The IPC policy: which PEs' memory this PE maps.

use std::os::fd::{AsFd, OwnedFd};

use oxshmem_bootstrap::Bootstrap;
use oxshmem_sys::mapping::{HUGE_PAGE, Mapping, page_size};

use crate::error::{Error, Result};
use crate::segment::{Reservation, SegmentId, Segments};

/// One PE's shared files, at their addresses in this process.
#[derive(Clone, Copy)]
pub(crate) struct Neighbour {
    pub pe: usize,
    pub heap: usize,
    pub boards: usize,
    /// `None` if either PE's statics are private, or the two run different executables.
    pub statics: Option<usize>,
}

/// The PEs whose memory is mapped. The relation is mutual and transitive: it divides the job into nodes.
pub(crate) struct Ipc {
    /// In the order of their PE numbers, this PE included.
    neighbours: Vec<Neighbour>,
    _mappings: Vec<Mapping>,
}

impl Ipc {
    /// Exchanges files with `local_pes`, a sorted list that includes this PE, and maps theirs. `same_statics` says
    /// whether a PE's statics are laid out as this PE's are.
    pub fn connect(
        bootstrap: &mut Bootstrap,
        local_pes: &[usize],
        segments: &Segments,
        reservation: Reservation,
        same_statics: impl Fn(usize) -> bool,
    ) -> Result<Self> {
        let statics = segments.statics.map(|_| segments.extent(SegmentId::Statics).range());
        let mut neighbours = vec![Ok(Neighbour {
            pe: bootstrap.rank(),
            heap: segments.heap.base() as usize,
            boards: segments.boards.base() as usize,
            statics: statics.as_ref().map(|span| span.start),
        })];
        let mut mappings = Vec::new();
        let mut import = |pe: usize, files: &[OwnedFd]| {
            let mut map = |index: usize, len, align| {
                let file = files.get(index).ok_or(std::io::ErrorKind::NotFound)?;
                let mapping = Mapping::shared(file.as_fd(), len, align)?;
                let address = mapping.as_ptr() as usize;
                mappings.push(mapping);
                std::io::Result::Ok(address)
            };
            // A huge page is mapped as one only at an address that is aligned for it.
            let heap = map(0, reservation.heap, HUGE_PAGE)?;
            let boards = map(1, reservation.boards, page_size())?;
            let statics = statics
                .as_ref()
                .filter(|_| same_statics(pe))
                .map(|span| map(2, span.len(), page_size()))
                .transpose()?;
            Ok(Neighbour { pe, heap, boards, statics })
        };

        let mut files = vec![segments.heap.file.as_fd(), segments.boards.file.as_fd()];
        files.extend(segments.statics.map(AsFd::as_fd));
        bootstrap.group_allgather_fds(local_pes, &files, |position, files| {
            let pe = local_pes[position];
            let action = format_args!("map the memory of PE {pe} (see `ulimit -v` and SHMEM_SYMMETRIC_SIZE)");
            neighbours.push(import(pe, &files).map_err(Error::system(action)));
        })?;
        let mut neighbours = neighbours.into_iter().collect::<Result<Vec<_>>>()?;
        neighbours.sort_by_key(|neighbour| neighbour.pe);
        Ok(Self { neighbours, _mappings: mappings })
    }

    pub fn neighbours(&self) -> &[Neighbour] {
        &self.neighbours
    }

    pub fn neighbour(&self, pe: usize) -> Option<&Neighbour> {
        self.neighbours.binary_search_by_key(&pe, |neighbour| neighbour.pe).ok().map(|index| &self.neighbours[index])
    }
}
