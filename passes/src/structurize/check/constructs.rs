//! SPIR-V's rules for structured control flow, checked by walking each construct from its header.
//!
//! The walk gives every node the innermost construct that it is in. An edge must stay in that
//! construct or take one of the few permitted exits, so each node and edge is looked at once.

use super::Violation;
use crate::graph::{Adjacency, DepthFirst, Graph};
use crate::structurize::{Construct, NESTING_LIMIT, Node, NodeId, NodeKind, Structure};

/// What the walk found out.
#[derive(Clone, Debug, Default)]
pub struct Nesting {
    pub depth: u32,
    pub fallthroughs: Vec<Fallthrough>,
}

/// One case of the switch at `header` runs on into another.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Fallthrough {
    pub header: NodeId,
    pub from: NodeId,
    pub into: NodeId,
}

/// A construct, or a part of one that has its own rules.
#[derive(Clone, Copy, Default)]
struct Region {
    depth: u32,
    /// The merge block, if this is a selection.
    merge: Option<NodeId>,
    /// The switch and the first node, if this is a case.
    case: Option<(NodeId, NodeId)>,
    switch_merge: Option<NodeId>,
    innermost_loop: Option<LoopRegion>,
    /// The header of the innermost continue construct around this region.
    continued_loop: Option<NodeId>,
    /// Whether this is a continue construct itself.
    is_continuing: bool,
}

#[derive(Clone, Copy)]
struct LoopRegion {
    header: NodeId,
    merge: NodeId,
    continuing: NodeId,
}

struct Walk<'a> {
    nodes: &'a [Node],
    /// Whether a node is a merge or continue block, which only its own construct may reach.
    is_claimed: Vec<bool>,
    regions: Vec<Region>,
    region_of: Vec<Option<u32>>,
    work: Vec<(NodeId, u32)>,
    /// For each loop's header, the node with the way back.
    latches: Vec<Option<NodeId>>,
    /// Every edge but the trampolines, and one from each header to its merge and continue blocks.
    forward: Vec<(NodeId, NodeId)>,
    nesting: Nesting,
}

/// Checks the nodes that the entry reaches, by edges or as merge and continue blocks.
pub fn check_constructs(structure: &Structure) -> Result<Nesting, Violation> {
    let nodes = &structure.nodes[..];
    let mut walk = Walk {
        nodes,
        is_claimed: claim_merges(structure)?,
        regions: Vec::new(),
        region_of: vec![None; nodes.len()],
        work: Vec::new(),
        latches: vec![None; nodes.len()],
        forward: Vec::new(),
        nesting: Nesting::default(),
    };
    if !nodes.is_empty() {
        let function = walk.add_region(Region::default());
        walk.enter(NodeId::ENTRY, NodeId::ENTRY, function)?;
    }
    while let Some((node, region)) = walk.work.pop() {
        walk.visit(node, region)?;
    }
    walk.finish()
}

fn claim_merges(structure: &Structure) -> Result<Vec<bool>, Violation> {
    let mut is_claimed = vec![false; structure.nodes.len()];
    let mut structural = Adjacency::default();
    for (id, node) in structure.blocks().zip(&structure.nodes) {
        let degree = node.edges.len();
        let fits_kind = match node.kind {
            NodeKind::Block(_) => true,
            NodeKind::Jump => degree == 1,
            NodeKind::Guard(_) => degree == 2,
            NodeKind::Unreachable => degree == 0,
        };
        let (fits_construct, continuing) = match node.construct {
            None => (true, None),
            Some(Construct::Selection { .. }) => (degree == 2, None),
            Some(Construct::Switch { .. }) => (degree > 0, None),
            Some(Construct::Loop { continuing, .. }) => (matches!(degree, 1 | 2), Some(continuing)),
        };
        let claims = node.construct.map(Construct::merge).into_iter();
        let claims = claims.chain(continuing.filter(|&continuing| continuing != id));
        let mut named = structure.successors(id).chain(claims.clone());
        if !fits_kind || !fits_construct || named.any(|it| it.index() >= is_claimed.len()) {
            return Err(Violation::Malformed(id));
        }
        if structure.successors(id).any(|to| to == NodeId::ENTRY) {
            return Err(Violation::EntryIsTarget(id));
        }
        structural.push(structure.successors(id).chain(claims));
    }
    for id in DepthFirst::new(&structural).preorder {
        for &claimed in &structural[id][structure.nodes[id].edges.len()..] {
            if std::mem::replace(&mut is_claimed[claimed], true) {
                return Err(Violation::SharedMerge(claimed));
            }
        }
    }
    Ok(is_claimed)
}

impl Walk<'_> {
    fn add_region(&mut self, region: Region) -> u32 {
        self.regions.push(region);
        self.regions.len() as u32 - 1
    }

    /// Puts `target` in a region, unless it is in another already.
    fn enter(&mut self, source: NodeId, target: NodeId, region: u32) -> Result<(), Violation> {
        match self.region_of[target].replace(region) {
            None => self.work.push((target, region)),
            Some(found) if found == region => {}
            Some(_) => return Err(Violation::CrossesConstruct(source, target)),
        }
        Ok(())
    }

    fn visit(&mut self, id: NodeId, own: u32) -> Result<(), Violation> {
        let node = &self.nodes[id];
        let outer = self.regions[own as usize];
        self.nesting.depth = self.nesting.depth.max(outer.depth);
        if outer.depth > NESTING_LIMIT {
            return Err(Violation::TooDeep(id));
        }
        if let Some(header) = outer.continued_loop.filter(|_| node.edges.is_empty()) {
            return Err(Violation::BadContinue(header));
        }
        let Some(construct) = node.construct else {
            return self.follow_edges(id, own, false);
        };
        self.enter(id, construct.merge(), own)?;
        self.forward.push((id, construct.merge()));
        let inner = Region {
            depth: outer.depth + 1,
            merge: None,
            case: None,
            is_continuing: false,
            ..outer
        };
        match construct {
            Construct::Selection { merge } => {
                let merge = Some(merge);
                let region = self.add_region(Region { merge, ..inner });
                self.follow_edges(id, region, true)
            }
            Construct::Switch { merge } => self.enter_cases(id, merge, inner),
            Construct::Loop { merge, continuing } => self.enter_loop(id, merge, continuing, inner),
        }
    }

    fn enter_cases(
        &mut self,
        header: NodeId,
        merge: NodeId,
        inner: Region,
    ) -> Result<(), Violation> {
        let targets = self.nodes[header].edges.iter().map(|edge| edge.target);
        let mut cases: Vec<NodeId> = targets.filter(|&target| target != merge).collect();
        cases.sort_unstable();
        cases.dedup();
        for case in cases {
            if self.is_claimed[case] {
                return Err(Violation::CrossesConstruct(header, case));
            }
            let region = self.add_region(Region {
                case: Some((header, case)),
                switch_merge: Some(merge),
                ..inner
            });
            self.enter(header, case, region)?;
            self.forward.push((header, case));
        }
        Ok(())
    }

    fn enter_loop(
        &mut self,
        header: NodeId,
        merge: NodeId,
        continuing: NodeId,
        inner: Region,
    ) -> Result<(), Violation> {
        let body = Region {
            switch_merge: None,
            innermost_loop: Some(LoopRegion {
                header,
                merge,
                continuing,
            }),
            ..inner
        };
        let continue_construct = self.add_region(Region {
            continued_loop: Some(header),
            is_continuing: true,
            ..body
        });
        if continuing == header {
            return self.follow_edges(header, continue_construct, false);
        }
        self.enter(header, continuing, continue_construct)?;
        self.forward.push((header, continuing));
        let body = self.add_region(body);
        self.follow_edges(header, body, false)
    }

    fn follow_edges(&mut self, id: NodeId, region: u32, has_merge: bool) -> Result<(), Violation> {
        let edges = &self.nodes[id].edges;
        let mut has_exit = false;
        for edge in edges {
            has_exit |= self.follow(id, edge.target, region)?;
        }
        let is_fine = match &edges[..] {
            [] | [_] => true,
            [one, other] => has_merge || has_exit || one.target == other.target,
            _ => false,
        };
        is_fine.then_some(()).ok_or(Violation::MissingMerge(id))
    }

    /// Returns whether the edge goes to a merge or continue block.
    fn follow(&mut self, source: NodeId, target: NodeId, index: u32) -> Result<bool, Violation> {
        let region = self.regions[index as usize];
        if let Some(around) = region.innermost_loop {
            let header = around.header;
            if target == header && region.is_continuing {
                let is_second =
                    (self.latches[header].replace(source)).is_some_and(|it| it != source);
                if is_second || (around.continuing == header && source != header) {
                    return Err(Violation::BadContinue(header));
                }
                return Ok(false);
            }
            if target == header {
                return Err(Violation::StrayBackEdge(source, target));
            }
            if target == around.merge || target == around.continuing {
                let is_latch = self.nodes[source]
                    .edges
                    .iter()
                    .any(|it| it.target == header);
                if region.continued_loop == Some(header) && !(is_latch && target == around.merge) {
                    return Err(Violation::BadContinue(header));
                }
                return Ok(true);
            }
        }
        self.forward.push((source, target));
        if region.merge == Some(target) || region.switch_merge == Some(target) {
            return Ok(true);
        }
        if let Some((header, from)) = region.case.filter(|&(_, from)| from != target)
            && let Some(other) = self.region_of[target]
            && self.regions[other as usize].case == Some((header, target))
        {
            let into = target;
            (self.nesting.fallthroughs).push(Fallthrough { header, from, into });
            return Ok(false);
        }
        if self.is_claimed[target] {
            return Err(Violation::CrossesConstruct(source, target));
        }
        self.enter(source, target, index).map(|()| false)
    }

    fn finish(mut self) -> Result<Nesting, Violation> {
        let fallthroughs = &mut self.nesting.fallthroughs;
        fallthroughs.sort_unstable_by_key(|it| (it.from, it.into));
        fallthroughs.dedup();
        let mut is_fallen_into = vec![false; self.nodes.len()];
        for (index, each) in fallthroughs.iter().enumerate() {
            if index > 0 && fallthroughs[index - 1].from == each.from {
                return Err(Violation::BadFallthrough(each.from));
            }
            if std::mem::replace(&mut is_fallen_into[each.into], true) {
                return Err(Violation::BadFallthrough(each.into));
            }
        }
        // Without the trampolines no cycle is left, so every edge goes down in postorder.
        let search = DepthFirst::new(&Adjacency::from_edges(self.nodes.len(), &self.forward));
        let mut finished = vec![0; self.nodes.len()];
        for (place, &node) in search.postorder.iter().enumerate() {
            finished[node] = place;
        }
        let goes_back =
            |&&(source, target): &&(NodeId, NodeId)| finished[target] >= finished[source];
        if let Some(&(source, target)) = self.forward.iter().find(goes_back) {
            return Err(Violation::StrayBackEdge(source, target));
        }
        for &node in &search.preorder {
            let is_loop = matches!(self.nodes[node].construct, Some(Construct::Loop { .. }));
            if is_loop && self.latches[node].is_none() {
                return Err(Violation::BadContinue(node));
            }
        }
        Ok(self.nesting)
    }
}
