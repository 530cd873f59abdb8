//! Which members of a team share a node.

use std::collections::HashMap;
use std::ops::Range;

/// A team's members sorted by node. Nodes are numbered by their first member, which is their leader.
pub(crate) struct Layout {
    /// Every rank in the team, node by node, ascending within a node.
    pub ranks: Box<[u32]>,
    pub leaders: Box<[u32]>,
    /// Where each node begins in `ranks`, and at last the team's size.
    starts: Box<[u32]>,
    nodes: Box<[u32]>,
    /// Whether some node's ranks are not consecutive.
    pub interleaved: bool,
}

impl Layout {
    /// `names` gives, rank by rank, any number that is equal exactly for members that share a node.
    pub fn new(names: impl Iterator<Item = usize>) -> Self {
        let mut numbers = HashMap::new();
        let mut leaders = Vec::new();
        let nodes: Box<[u32]> = (0..)
            .zip(names)
            .map(|(rank, name)| {
                *numbers.entry(name).or_insert_with(|| {
                    leaders.push(rank);
                    leaders.len() as u32 - 1
                })
            })
            .collect();
        let mut ranks: Box<[u32]> = (0..nodes.len() as u32).collect();
        ranks.sort_by_key(|&rank| nodes[rank as usize]);
        let start = |node| ranks.partition_point(|&rank| nodes[rank as usize] < node) as u32;
        let starts = (0..=leaders.len() as u32).map(start).collect();
        Self { interleaved: !nodes.is_sorted(), ranks, leaders: leaders.into(), starts, nodes }
    }

    pub fn node_of(&self, rank: usize) -> usize {
        self.nodes[rank] as usize
    }

    /// How many members the nodes before `node` hold.
    pub fn start(&self, node: usize) -> usize {
        self.starts[node] as usize
    }

    /// The part of `ranks` that `node` holds.
    pub fn places(&self, node: usize) -> Range<usize> {
        self.start(node)..self.start(node + 1)
    }

    pub fn members(&self, node: usize) -> &[u32] {
        &self.ranks[self.places(node)]
    }
}
