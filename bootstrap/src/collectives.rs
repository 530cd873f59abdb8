//! The exchanges, written once over the mesh. Each opens O(log n) connections for a group of n.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use oxshmem_sys::descriptors::MAX_PER_MESSAGE;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::mesh::Step;
use crate::wire::Frame;
use crate::{Bootstrap, Error, Result};

#[derive(Clone, Copy)]
enum Kind {
    Allgather = 1,
    Alltoall,
    Barrier,
    Descriptors,
}

/// The members of one exchange, in a ring.
struct Group<'a> {
    ranks: &'a [usize],
    me: usize,
    label: u64,
}

impl Group<'_> {
    /// Sends to the member `distance` places ahead, and receives from the one as far behind.
    fn step(&self, distance: usize) -> Step {
        let to = self.ranks[(self.me + distance) % self.ranks.len()];
        Step { to, from: self.ranks[self.behind(distance)], label: self.label }
    }

    fn behind(&self, distance: usize) -> usize {
        (self.me + self.ranks.len() - distance) % self.ranks.len()
    }

    fn doubling_distances(&self) -> impl Iterator<Item = usize> {
        (0..).map(|round| 1 << round).take_while(|&distance| distance < self.ranks.len())
    }

    /// Puts in the group's order values that are indexed by how far behind their sender is.
    fn in_order<T>(&self, mut values: Vec<T>) -> Vec<T> {
        values.reverse();
        values.rotate_right(self.me + 1);
        values
    }
}

impl Bootstrap {
    /// Every PE's value, by rank.
    pub fn allgather<T: Serialize + DeserializeOwned>(&mut self, mine: &T) -> Result<Vec<T>> {
        self.group_allgather(&Vec::from_iter(0..self.size()), mine)
    }

    /// Every member's value, in the order of `ranks`.
    pub fn group_allgather<T: Serialize + DeserializeOwned>(&mut self, ranks: &[usize], mine: &T) -> Result<Vec<T>> {
        let group = self.group(Kind::Allgather, ranks)?;
        // Bruck's algorithm: each round doubles what is known. Values stay encoded until the end.
        let mut bytes = postcard::to_stdvec(mine)?;
        let mut values = vec![postcard::from_bytes(&bytes)?];
        let mut ends = vec![bytes.len()];
        for distance in group.doubling_distances() {
            let count = distance.min(ranks.len() - distance);
            let frame = self.exchange(&group.step(distance), &bytes[..ends[count - 1]], &[])?;
            bytes.extend_from_slice(&frame.bytes);
            let mut rest = &frame.bytes[..];
            for _ in 0..count {
                let value;
                (value, rest) = postcard::take_from_bytes(rest)?;
                values.push(value);
                ends.push(bytes.len() - rest.len());
            }
        }
        Ok(group.in_order(values))
    }

    /// Sends `values[i]` to `ranks[i]`, and returns what each member sent here.
    pub fn group_alltoall<T: Serialize + DeserializeOwned>(
        &mut self,
        ranks: &[usize],
        mut values: Vec<T>,
    ) -> Result<Vec<T>> {
        let group = self.group(Kind::Alltoall, ranks)?;
        if values.len() != ranks.len() {
            return Err(Error::Argument(format!("{} values were given for {} PEs", values.len(), ranks.len())));
        }
        // Bruck's algorithm: a value's index is how far it must travel, and it moves once for each set bit.
        values.rotate_left(group.me);
        for distance in group.doubling_distances() {
            let moving = || (0..ranks.len()).filter(|index| index & distance != 0);
            let bytes = postcard::to_stdvec(&Vec::from_iter(moving().map(|index| &values[index])))?;
            let arrived: Vec<T> = postcard::from_bytes(&self.exchange(&group.step(distance), &bytes, &[])?.bytes)?;
            moving().zip(arrived).for_each(|(index, value)| values[index] = value);
        }
        Ok(group.in_order(values))
    }

    /// Returns once every PE has called it.
    pub fn barrier(&mut self) -> Result<()> {
        let ranks = Vec::from_iter(0..self.size());
        let group = self.group(Kind::Barrier, &ranks)?;
        group.doubling_distances().try_for_each(|distance| self.exchange(&group.step(distance), &[], &[]).map(drop))
    }

    /// Gives `mine` to every other member, all of them local, and calls `each` with every other member's position and
    /// descriptors.
    ///
    /// The descriptors go round a ring. So each set is in flight once at most, which keeps within the kernel's limit
    /// on that, and a PE whose `each` closes them holds only a few at a time.
    pub fn group_allgather_fds(
        &mut self,
        ranks: &[usize],
        mine: &[BorrowedFd],
        mut each: impl FnMut(usize, Vec<OwnedFd>),
    ) -> Result<()> {
        let group = self.group(Kind::Descriptors, ranks)?;
        if let Some(rank) = ranks.iter().find(|&&rank| self.nodes[rank] != self.nodes[self.rank]) {
            return Err(Error::Argument(format!("PE {rank} is on another node, where descriptors cannot go")));
        }
        if mine.len() > MAX_PER_MESSAGE {
            return Err(Error::Argument(format!("at most {MAX_PER_MESSAGE} descriptors can be passed at once")));
        }
        let mut held: Option<(usize, Vec<OwnedFd>)> = None;
        for distance in 1..ranks.len() {
            let passing = held.as_ref().map_or(mine.to_vec(), |(_, fds)| fds.iter().map(AsFd::as_fd).collect());
            let arrived = self.exchange(&group.step(1), &[], &passing)?.fds;
            if let Some((position, fds)) = held.replace((group.behind(distance), arrived)) {
                each(position, fds);
            }
        }
        if let Some((position, fds)) = held {
            each(position, fds);
        }
        Ok(())
    }

    /// Gives `mine` to the next PE of this node, and returns what the previous one gave. All of them call it.
    pub(crate) fn pass_to_neighbour(&mut self, mine: BorrowedFd) -> Result<Vec<OwnedFd>> {
        let ranks = self.local_ranks.clone();
        let step = self.group(Kind::Descriptors, &ranks)?.step(1);
        if ranks.len() == 1 { Ok(Vec::new()) } else { Ok(self.exchange(&step, &[], &[mine])?.fds) }
    }

    fn group<'a>(&self, kind: Kind, ranks: &'a [usize]) -> Result<Group<'a>> {
        self.check_process()?;
        let mut unseen = vec![true; self.size()];
        if let Some(rank) = ranks.iter().find(|&&rank| !unseen.get_mut(rank).is_some_and(std::mem::take)) {
            return Err(Error::Argument(format!("PE {rank} is in the group twice, or is not in the job")));
        }
        let me = ranks.iter().position(|&rank| rank == self.rank);
        let me = me.ok_or_else(|| Error::Argument(format!("PE {} is not in the group that it names", self.rank)))?;
        // FNV-1a, over words.
        let label = ranks.iter().fold(kind as u64, |hash, &rank| (hash ^ rank as u64).wrapping_mul(0x100_0000_01b3));
        Ok(Group { ranks, me, label })
    }

    fn exchange(&mut self, step: &Step, bytes: &[u8], fds: &[BorrowedFd]) -> Result<Frame> {
        self.mesh.as_mut().expect("a job with two PEs has a mesh").exchange(step, bytes, fds)
    }
}
