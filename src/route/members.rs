//! An ordered set of PEs.

use std::sync::Arc;

/// The members of a team or an active set, by their numbers in the world team.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Members {
    /// `start`, `start + stride`, and so on.
    Strided {
        /// The first member.
        start: usize,
        /// From one member to the next; never zero.
        stride: isize,
        /// The number of members; never zero.
        size: usize,
    },
    /// The PEs of a node that the launcher numbered irregularly, or some of them.
    Listed(Arc<[usize]>),
}

impl Members {
    /// PEs `0..size`.
    pub(crate) fn first(size: usize) -> Self {
        Self::Strided { start: 0, stride: 1, size }
    }

    /// `pes`, which are distinct and at least one.
    pub(crate) fn from_list(pes: &[usize]) -> Self {
        let step = |pair: &[usize]| pair[1] as isize - pair[0] as isize;
        let stride = pes.windows(2).next().map_or(1, step);
        match pes.windows(2).all(|pair| step(pair) == stride) {
            true => Self::Strided { start: pes[0], stride, size: pes.len() },
            false => Self::Listed(pes.into()),
        }
    }

    /// The number of members.
    #[inline]
    pub fn size(&self) -> usize {
        match self {
            Self::Strided { size, .. } => *size,
            Self::Listed(pes) => pes.len(),
        }
    }

    /// The world number of member `index`.
    #[inline]
    pub fn get(&self, index: usize) -> Option<usize> {
        match *self {
            Self::Strided { start, stride, size } => {
                (index < size).then(|| start.wrapping_add_signed(index as isize * stride))
            }
            Self::Listed(ref pes) => pes.get(index).copied(),
        }
    }

    /// Which member world PE `pe` is.
    pub fn index_of(&self, pe: usize) -> Option<usize> {
        match *self {
            Self::Strided { start, stride, size } => {
                let distance = pe as isize - start as isize;
                usize::try_from(distance / stride).ok().filter(|&index| distance % stride == 0 && index < size)
            }
            Self::Listed(ref pes) => pes.iter().position(|&member| member == pe),
        }
    }

    /// `size` of these members, from number `first` in steps of `step`; `None` unless they all exist and are distinct.
    pub(crate) fn select(&self, first: usize, step: isize, size: usize) -> Option<Self> {
        let step = if size == 1 { 1 } else { step };
        let last = first.checked_add_signed(isize::try_from(size.checked_sub(1)?).ok()?.checked_mul(step)?)?;
        if step == 0 || first.max(last) >= self.size() {
            return None;
        }
        Some(match *self {
            Self::Strided { stride, .. } => {
                Self::Strided { start: self.get(first)?, stride: if size == 1 { 1 } else { stride * step }, size }
            }
            Self::Listed(ref pes) => {
                let chosen = (0..size as isize).map(|index| pes[first.wrapping_add_signed(index * step)]);
                Self::from_list(&chosen.collect::<Vec<_>>())
            }
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn list(members: &Members) -> Vec<usize> {
        (0..members.size()).map(|index| members.get(index).unwrap()).collect()
    }

    #[test]
    fn selecting_agrees_with_indexing_a_list() {
        for parent in [Members::first(7), Members::from_list(&[12, 9, 6, 3]), Members::from_list(&[0, 1, 4, 5, 9])] {
            let pes = list(&parent);
            for (first, step, size) in (0..8).flat_map(|f| (-3..4).flat_map(move |s| (0..8).map(move |n| (f, s, n)))) {
                let wanted = (0..size).map(|index| pes.get(usize::try_from(first + index * step).ok()?).copied());
                let expected = wanted.collect::<Option<Vec<_>>>().filter(|_| size == 1 || (size > 1 && step != 0));
                let child = parent.select(first as usize, step, size as usize);
                assert_eq!(child.as_ref().map(list), expected, "{parent:?}: {first}, {step}, {size}");
                for (child, pe) in child.iter().flat_map(|child| (0..14).map(move |pe| (child, pe))) {
                    assert_eq!(child.index_of(pe), list(child).iter().position(|&member| member == pe));
                }
            }
        }
    }
}
