//! Making teams, and destroying them.

use std::hash::Hash;
use std::sync::Arc;

use super::across::Across;
use crate::error::{Error, Result};
use crate::route::{Members, Routes};
use crate::team::{Boards, Call, Kind, Seat, State, Team, digest};
use crate::trace::Kind::Setup;

impl Team {
    /// A team that has no parent. All its members call this with the same `name`, which no other team has.
    pub(crate) fn root(routes: &Arc<Routes>, boards: &Arc<Boards>, name: impl Hash, members: Members) -> Result<Self> {
        let (team, local) = (digest((name, &members)), boards.local(&members));
        let seat = Seat { routes: routes.clone(), team, members };
        let (board_offset, across) = (boards.rendezvous(&seat, &local)?, Across::for_team(&seat, local.len()));
        // SAFETY: the leader allocated that board for this team.
        Ok(unsafe { Self::new(seat, boards, local, board_offset, across) })
    }

    /// Makes a team of `size` members of this one: `start`, `start + stride`, and so on. The others get `None`.
    pub fn split_strided(&self, start: usize, stride: isize, size: usize) -> Result<Option<Self>> {
        let _span = self.span("split_strided", Setup);
        let members = self.members().select(start, stride, size).ok_or_else(|| {
            let (start, size, parent) = (start as isize, size as isize, self.n_pes());
            Error::NoSuchTeam(format!(
                "start {start}, stride {stride} and size {size} do not fit a team of {parent} PEs"
            ))
        })?;
        let mine = members.index_of(self.routes().me).map(|_| members.clone());
        self.split(digest(&members), [mine]).map(|[team]| team)
    }

    /// Lays the members out in rows of `xrange`, and makes a team of each row and each column. Returns this PE's row and
    /// column.
    pub fn split_2d(&self, xrange: usize) -> Result<(Self, Self)> {
        let _span = self.span("split_2d", Setup);
        if xrange as isize <= 0 {
            return Err(Error::NoSuchTeam(format!("xrange {} is not positive", xrange as isize)));
        }
        let (size, width) = (self.n_pes(), xrange.min(self.n_pes()));
        let (x, row_start) = (self.my_pe() % width, self.my_pe() / width * width);
        let row = self.members().select(row_start, 1, width.min(size - row_start));
        let column = self.members().select(x, width as isize, (size - x).div_ceil(width));
        let [row, column] = self.split(digest(width), [row, column])?;
        Ok(row.zip(column).expect("every member has a row and a column"))
    }

    /// Frees what the team holds. Every member calls it, on a team that was made by a split.
    pub fn destroy(self) -> Result<()> {
        let _span = self.span("destroy", Setup);
        self.boards.gpu.get().map_or(Ok(()), |gpu| gpu.release(&self))?;
        let mut state = self.enter()?;
        self.boards.tallies.close(self.id);
        // Between nodes, this is the last chance to read a letter that shows a mismatch in which nobody waited.
        if let State { node, across: Some(across), .. } = &mut *state {
            Across::of(&mut **across).sync(node, Call::new(Kind::Destroy, 0))?;
        }
        state.node.arrive(Call::new(Kind::Destroy, 0))?;
        // That post is a member's last access to the board.
        if state.node.me() == 0 {
            state.node.wait_for_all()?;
            self.boards.free(state.board_offset);
        }
        Ok(())
    }

    /// Makes the `children` that this PE is in. Either every member succeeds, or none does.
    fn split<const N: usize>(&self, arguments: u64, children: [Option<Members>; N]) -> Result<[Option<Self>; N]> {
        const NONE: usize = usize::MAX;
        let (call, me) = (Call::new(Kind::Split, arguments as usize), self.routes().me);
        let mut state = self.enter()?;
        state.splits += 1;

        let children = children.map(|members| members.map(|members| (self.boards.local(&members), members)));
        let mut failed = false;
        let led = children.each_ref().map(|child| match child {
            Some((local, _)) if local[0] == me => {
                self.boards.allocate(local.len()).inspect_err(|_| failed = true).unwrap_or(NONE)
            }
            _ => NONE,
        });
        if state.agree(call, [failed.into()])? != [0] {
            led.into_iter().filter(|&offset| offset != NONE).for_each(|offset| self.boards.free(offset));
            return Err(Error::TooManyTeams);
        }

        // SAFETY: the bytes of `led`.
        unsafe { state.node.post(call, 0, led.as_ptr().cast(), size_of_val(&led)) }?;
        let mut teams = [const { None }; N];
        for (index, child) in children.into_iter().enumerate() {
            let Some((local, members)) = child else { continue };
            let leader = state.node.pes().iter().position(|&pe| pe == local[0]).expect("a member of the parent");
            let team = digest((self.id, state.splits, index, &members));
            let seat = Seat { routes: self.routes().clone(), team, members };
            let across = Across::for_team(&seat, local.len());
            // SAFETY: the leader has posted an array like `led`, with the offset of this child's board.
            teams[index] = Some(unsafe {
                let offset = state.node.read(leader)?.payload().cast::<usize>().add(index).read();
                Self::new(seat, &self.boards, local, offset, across)
            });
        }
        Ok(teams)
    }
}
