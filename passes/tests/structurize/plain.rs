//! SPIR-V's rules as its specification words them: every construct as a set, against every edge.

use std::collections::BTreeSet;

use rbolt_passes::graph::Graph;
use rbolt_passes::structurize::{Construct, NodeId, Structure};

type Nodes = BTreeSet<NodeId>;

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Selection,
    Switch,
    Case,
    Loop,
    Continue,
}

struct Region {
    kind: Kind,
    header: NodeId,
    first: NodeId,
    nodes: Nodes,
}

struct Rules<'a> {
    structure: &'a Structure,
    reachable: Nodes,
    dominated: Vec<Nodes>,
}

pub fn is_valid(structure: &Structure) -> bool {
    let mut rules = Rules {
        structure,
        reachable: Nodes::new(),
        dominated: Vec::new(),
    };
    rules.reachable = rules.reach(NodeId::ENTRY, None);
    for node in structure.blocks() {
        let avoiding = rules.reach(NodeId::ENTRY, Some(node));
        rules.dominated.push(&rules.reachable - &avoiding);
    }
    rules.headers_are_valid() && rules.back_edges_are_valid() && rules.regions_are_valid()
}

impl Rules<'_> {
    fn declared(&self, node: NodeId) -> Vec<NodeId> {
        match self.structure.nodes[node].construct {
            Some(Construct::Loop { merge, continuing }) if continuing != node => {
                vec![merge, continuing]
            }
            construct => construct.map(Construct::merge).into_iter().collect(),
        }
    }

    /// Structural paths also lead from a header to its merge and continue blocks.
    fn structural_successors(&self, node: NodeId) -> Vec<NodeId> {
        (self.structure.successors(node).chain(self.declared(node))).collect()
    }

    fn reach(&self, start: NodeId, avoiding: Option<NodeId>) -> Nodes {
        let (mut seen, mut work) = (Nodes::new(), vec![start]);
        while let Some(node) = work.pop() {
            if Some(node) != avoiding && seen.insert(node) {
                work.extend(self.structural_successors(node));
            }
        }
        seen
    }

    fn edges(&self) -> impl Iterator<Item = (NodeId, NodeId)> {
        let from = |&source| {
            self.structure
                .successors(source)
                .map(move |to| (source, to))
        };
        self.reachable.iter().flat_map(from)
    }

    fn headers_are_valid(&self) -> bool {
        let declared: Vec<_> = self
            .reachable
            .iter()
            .flat_map(|&node| self.declared(node))
            .collect();
        let mut targets = self
            .structure
            .blocks()
            .flat_map(|node| self.structure.successors(node));
        let is_fine = |&id: &NodeId| {
            let node = &self.structure.nodes[id];
            let targets: Nodes = self.structure.successors(id).collect();
            let is_merged = match node.construct {
                Some(Construct::Selection { .. } | Construct::Switch { .. }) => true,
                _ if node.edges.len() > 2 => false,
                _ => targets.len() < 2 || targets.iter().any(|target| declared.contains(target)),
            };
            let dominates = |below: &NodeId| *below != id && self.dominated[id].contains(below);
            is_merged && self.declared(id).iter().all(dominates)
        };
        Nodes::from_iter(declared.clone()).len() == declared.len()
            && !targets.any(|target| target == NodeId::ENTRY)
            && self.reachable.iter().all(is_fine)
    }

    fn latches(&self, header: NodeId) -> Nodes {
        let to_header = self.edges().filter(|edge| edge.1 == header);
        &to_header.map(|edge| edge.0).collect::<Nodes>() & &self.dominated[header]
    }

    fn back_edges_are_valid(&self) -> bool {
        let mut left = self.reachable.clone();
        let is_last = |node: NodeId, left: &Nodes| {
            let mut targets = self.structural_successors(node).into_iter();
            targets.all(|to| !left.contains(&to) || self.dominated[to].contains(&node))
        };
        while let Some(&node) = left.iter().find(|&&node| is_last(node, &left)) {
            left.remove(&node);
        }
        let is_fine = |&header: &NodeId| {
            let latches = self.latches(header);
            let Some(Construct::Loop { continuing, .. }) = self.structure.nodes[header].construct
            else {
                return latches.is_empty();
            };
            let (1, Some(&latch)) = (latches.len(), latches.first()) else {
                return false;
            };
            let bypasses = |&node: &NodeId| {
                self.structural_successors(node).is_empty()
                    || !self.dominated[continuing].contains(&node)
                    || (node == header && latch != header)
            };
            self.dominated[continuing].contains(&latch)
                && !self.reach(continuing, Some(latch)).iter().any(bypasses)
        };
        left.is_empty() && self.reachable.iter().all(is_fine)
    }

    fn regions(&self) -> Vec<Region> {
        let mut regions = Vec::new();
        for &header in &self.reachable {
            let Some(construct) = self.structure.nodes[header].construct else {
                continue;
            };
            let merge = construct.merge();
            let mut add = |kind, first: NodeId| {
                let nodes = &self.dominated[first] - &self.dominated[merge];
                regions.push(Region {
                    kind,
                    header,
                    first,
                    nodes,
                });
            };
            match construct {
                Construct::Selection { .. } => add(Kind::Selection, header),
                Construct::Switch { .. } => {
                    add(Kind::Switch, header);
                    let cases: Nodes = self.structure.successors(header).collect();
                    (cases.iter().filter(|&&case| case != merge))
                        .for_each(|&it| add(Kind::Case, it));
                }
                Construct::Loop { continuing, .. } => {
                    add(Kind::Loop, header);
                    add(Kind::Continue, continuing);
                }
            }
        }
        regions
    }

    fn regions_are_valid(&self) -> bool {
        let regions = self.regions();
        let mut fallthroughs = BTreeSet::new();
        for region in &regions {
            if !self.dominated[region.header].contains(&region.first) {
                return false;
            }
            for (source, target) in self.edges() {
                let is_fine = match (
                    region.nodes.contains(&source),
                    region.nodes.contains(&target),
                ) {
                    (false, true) if region.kind == Kind::Continue => {
                        self.dominated[region.header].contains(&source) || target == region.header
                    }
                    (false, true) => target == region.first,
                    (true, false) if self.is_fallthrough(&regions, region, target) => {
                        fallthroughs.insert((region.first, target));
                        true
                    }
                    (true, false) => self.is_exit(&regions, region, source, target),
                    _ => true,
                };
                if !is_fine {
                    return false;
                }
            }
            let is_declared = |other| self.declared(other).contains(&region.first);
            if region.kind == Kind::Case && self.reachable.iter().copied().any(is_declared) {
                return false;
            }
            // A nested construct lies inside as a whole.
            let mut inner = region.nodes.iter().filter(|&&node| node != region.header);
            if !inner.all(|&it| self.declared(it).iter().all(|it| region.nodes.contains(it))) {
                return false;
            }
        }
        let (from, into): (Nodes, Nodes) = fallthroughs.iter().copied().unzip();
        from.len() == fallthroughs.len() && into.len() == fallthroughs.len()
    }

    fn is_fallthrough(&self, regions: &[Region], region: &Region, target: NodeId) -> bool {
        let is_sibling = |it: &&Region| it.kind == Kind::Case && it.header == region.header;
        let mut cases = regions.iter().filter(is_sibling);
        region.kind == Kind::Case && cases.any(|case| case.first == target)
    }

    fn is_exit(&self, regions: &[Region], region: &Region, from: NodeId, to: NodeId) -> bool {
        let innermost = |kinds: &[Kind]| {
            let around = regions.iter().filter(|it| it.nodes.contains(&from));
            let around = around.filter(|it| kinds.contains(&it.kind));
            around.min_by_key(|it| it.nodes.len())
        };
        let all = innermost(&[Kind::Selection, Kind::Switch, Kind::Loop]).unwrap();
        if region.kind == Kind::Continue {
            let is_own = to == region.header || to == self.declared(region.header)[0];
            return is_own
                && all.header == region.header
                && self.latches(all.header).contains(&from);
        }
        let breakable = innermost(&[Kind::Switch, Kind::Loop]);
        let exits = [Some(all), breakable, innermost(&[Kind::Loop])];
        (exits.into_iter().flatten()).any(|around| self.declared(around.header).contains(&to))
    }
}
