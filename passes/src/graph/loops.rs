//! The loop forest, irreducible loops included.
//!
//! The outermost loops are the cyclic strongly connected components of the reachable blocks. A
//! loop's header is its first block in depth-first order, and its inner loops are the components
//! that remain without the header. This is Havlak's forest. Peeling components is quadratic in
//! the depth, so it is built from the inside out with Ramalingam's near-linear method.

use std::ops::Range;

use super::{Adjacency, BlockId, DepthFirst, Graph};

/// A loop's number. A loop is followed at once by all the loops inside it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct LoopId(pub u32);

#[derive(Clone, Debug)]
pub struct Loop {
    pub header: BlockId,
    pub parent: Option<LoopId>,
    /// 1 for an outermost loop.
    pub depth: u32,
    /// Whether the loop can be entered other than at its header.
    pub is_irreducible: bool,
    span: Range<u32>,
}

#[derive(Clone, Debug)]
pub struct LoopForest {
    loops: Vec<Loop>,
    innermost: Vec<Option<LoopId>>,
    /// The reachable blocks, with each loop's together and its header first.
    order: Vec<BlockId>,
    place: Vec<Option<u32>>,
}

impl LoopForest {
    pub fn new(graph: &impl Graph) -> Self {
        let search = DepthFirst::new(graph);
        let (enclosing, is_header) = find_headers(graph, &search);
        let nesting = search.preorder.iter();
        let nesting: Vec<_> = nesting
            .filter_map(|&block| Some((enclosing[block]?, block)))
            .collect();
        let roots = search.preorder.iter().copied();
        let tree = DepthFirst::from_roots(
            &Adjacency::from_edges(graph.block_count(), &nesting),
            roots.filter(|&block| enclosing[block].is_none()),
        );

        let mut loops: Vec<Loop> = Vec::new();
        let mut innermost = vec![None; graph.block_count()];
        for (place, &block) in (0..).zip(&tree.preorder) {
            let parent: Option<LoopId> = enclosing[block].and_then(|header| innermost[header]);
            innermost[block] = parent;
            if is_header[block] {
                innermost[block] = Some(LoopId(loops.len() as u32));
                loops.push(Loop {
                    header: block,
                    parent,
                    depth: parent.map_or(1, |parent| loops[parent].depth + 1),
                    is_irreducible: false,
                    span: place..place,
                });
            }
            if let Some(own) = innermost[block] {
                loops[own].span.end = place + 1;
            }
        }
        for inner in (0..loops.len()).rev() {
            if let Some(parent) = loops[inner].parent {
                loops[parent].span.end = loops[parent].span.end.max(loops[inner].span.end);
            }
        }
        let mut forest = Self {
            loops,
            innermost,
            order: tree.preorder,
            place: tree.number,
        };
        forest.mark_irreducible(graph, &enclosing);
        forest
    }

    fn mark_irreducible(&mut self, graph: &impl Graph, enclosing: &[Option<BlockId>]) {
        // For each loop, the first and last place of a block with an edge to its non-headers.
        let mut sources: Vec<_> = (self.loops.iter())
            .map(|each| (each.span.start, each.span.start))
            .collect();
        let widen = |range: &mut (u32, u32), (first, last): (u32, u32)| {
            *range = (range.0.min(first), range.1.max(last));
        };
        for (place, &source) in (0..).zip(&self.order) {
            for target in graph.successors(source) {
                if let Some(entered) = enclosing[target].and_then(|header| self.innermost[header]) {
                    widen(&mut sources[entered], (place, place));
                }
            }
        }
        for (index, each) in self.loops.iter_mut().enumerate().rev() {
            let (first, last) = sources[index];
            each.is_irreducible = first < each.span.start || last >= each.span.end;
            if let Some(parent) = each.parent {
                widen(&mut sources[parent], (first, last));
            }
        }
    }

    /// All loops, outer before inner; a [`LoopId`] indexes the slice.
    pub fn loops(&self) -> &[Loop] {
        &self.loops
    }

    pub fn innermost(&self, block: BlockId) -> Option<LoopId> {
        self.innermost[block]
    }

    /// The loop whose header is `block`.
    pub fn headed_by(&self, block: BlockId) -> Option<LoopId> {
        self.innermost[block].filter(|&own| self.loops[own].header == block)
    }

    /// How many loops contain the block.
    pub fn depth(&self, block: BlockId) -> u32 {
        self.innermost[block].map_or(0, |own| self.loops[own].depth)
    }

    /// Takes constant time, and counts the blocks of inner loops.
    pub fn contains(&self, id: LoopId, block: BlockId) -> bool {
        self.place[block].is_some_and(|place| self.loops[id].span.contains(&place))
    }

    /// The loop's blocks, with those of its inner loops; the header is first.
    pub fn blocks(&self, id: LoopId) -> &[BlockId] {
        let span = &self.loops[id].span;
        &self.order[span.start as usize..span.end as usize]
    }

    /// The reachable blocks, with each loop's together and its header first.
    pub fn order(&self) -> &[BlockId] {
        &self.order
    }

    pub fn is_reducible(&self) -> bool {
        !self.loops.iter().any(|each| each.is_irreducible)
    }
}

/// For each block, the header of the innermost loop around it other than its own, and whether it
/// is a header.
fn find_headers(graph: &impl Graph, search: &DepthFirst) -> (Vec<Option<BlockId>>, Vec<bool>) {
    let count = graph.block_count();
    let mut edges = Vec::with_capacity(2 * count);
    let by_ancestor = edges_by_common_ancestor(graph, search, &mut edges);
    let mut collapsed = Sets::new(count);
    let mut enclosing = vec![None; count];
    let mut is_header = vec![false; count];
    // For each block or collapsed loop, a linked list of the sources of its edges.
    let mut first_source: Vec<Option<u32>> = vec![None; count];
    let mut sources: Vec<(BlockId, Option<u32>)> = Vec::with_capacity(edges.len());
    let mut work = Vec::new();

    for &header in search.preorder.iter().rev() {
        // An edge is on no cycle below the common ancestor of its ends, so it joins only now.
        for &(source, target) in by_ancestor[header].iter().map(|&it| &edges[it]) {
            if target == header {
                is_header[header] = true;
                work.push(source);
            } else {
                let next = first_source[collapsed.find(target)].replace(sources.len() as u32);
                sources.push((source, next));
            }
        }
        while let Some(block) = work.pop() {
            let member = collapsed.find(block);
            if member == header {
                continue;
            }
            enclosing[member] = Some(header);
            collapsed.parent[member] = header;
            let mut link = first_source[member];
            while let Some((source, next)) = link.map(|link| sources[link as usize]) {
                work.push(source);
                link = next;
            }
        }
    }
    (enclosing, is_header)
}

/// Fills `edges`, and gives for each block the numbers of those whose ends it is the nearest common
/// ancestor of.
fn edges_by_common_ancestor(
    graph: &impl Graph,
    search: &DepthFirst,
    edges: &mut Vec<(BlockId, BlockId)>,
) -> Adjacency {
    // Tarjan's offline method: a finished block's set leads to its nearest unfinished ancestor.
    let mut finished = Sets::new(graph.block_count());
    let mut ancestors = Vec::with_capacity(edges.capacity());
    for &source in &search.postorder {
        for target in graph.successors(source) {
            ancestors.push((finished.find(target), BlockId::new(edges.len())));
            edges.push((source, target));
        }
        finished.parent[source] = search.parent[source].unwrap_or(source);
    }
    Adjacency::from_edges(graph.block_count(), &ancestors)
}

/// Disjoint sets of blocks.
struct Sets {
    parent: Vec<BlockId>,
}

impl Sets {
    fn new(count: usize) -> Self {
        Self {
            parent: (0..count).map(BlockId::new).collect(),
        }
    }

    fn find(&mut self, mut block: BlockId) -> BlockId {
        while self.parent[block] != block {
            self.parent[block] = self.parent[self.parent[block]];
            block = self.parent[block];
        }
        block
    }
}
