//! The paths through a copy, as the walk found them.
//!
//! A copy gives out none of its addresses but return addresses, so the walk sees every way into it. What holds on all
//! of these paths therefore always holds. A node is the old address of an instruction, or the new address of something
//! that has none, such as a guard.

/// Where control came from.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Source {
    pub node: u64,
    /// Whether by the taken side of an old branch.
    pub is_taken: bool,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Edge {
    node: u64,
    source: Source,
}

#[derive(Default)]
pub struct Paths {
    edges: Vec<Edge>,
    is_closed: bool,
}

impl Source {
    /// A caller, the unwinder or the old body.
    pub const OUTSIDE: Self = Self::after(0);

    pub const fn after(node: u64) -> Self {
        Self {
            node,
            is_taken: false,
        }
    }
}

impl Paths {
    pub fn add(&mut self, node: u64, source: Source) {
        debug_assert!(!self.is_closed);
        self.edges.push(Edge { node, source });
    }

    /// Call once the walk is done.
    pub fn close(&mut self) {
        self.edges.sort_unstable();
        self.edges.dedup();
        self.is_closed = true;
    }

    pub fn sources(&self, node: u64) -> impl Iterator<Item = Source> {
        debug_assert!(self.is_closed);
        let later = &self.edges[self.edges.partition_point(|edge| edge.node < node)..];
        (later.iter()).map_while(move |edge| (edge.node == node).then_some(edge.source))
    }

    pub fn only_source(&self, node: u64) -> Option<Source> {
        let mut sources = self.sources(node);
        sources.next().filter(|_| sources.next().is_none())
    }
}
