//! A structured graph as nested statements, the way a person would read it.

use super::{Construct, Edge, NodeId, NodeKind, Structure};
use crate::graph::BlockId;

/// One statement. A list of them is a tree in preorder, which nothing needs to recurse over.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Statement {
    pub kind: StatementKind,
    /// The index of the statement that this one is directly inside.
    pub parent: Option<usize>,
    pub depth: u32,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum StatementKind {
    /// Runs a block of the input.
    Block(BlockId),
    If(Test),
    /// Follows an `If`, as its sibling.
    Else,
    /// Holds a `Case` for each way that the block's switch can go, other than straight on.
    Switch(BlockId),
    /// The numbers of the switch's edges that lead here.
    Case(Vec<usize>),
    /// Goes on into the next `Case`.
    Fallthrough,
    /// Runs once, and is there for a `Leave`.
    Scope,
    /// Ends the innermost `Switch` or `Scope`.
    Leave,
    /// Repeats until a `Break`. One that never repeats has no header block.
    Loop {
        header: Option<BlockId>,
    },
    /// The last part of a `Loop`, where a `Continue` goes.
    Continuing,
    Break,
    Continue,
    Return,
    /// Writes the selector.
    Select(u32),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Test {
    /// The block takes this edge; for a two-way branch, 0 if its condition holds and 1 if not.
    Branch {
        block: BlockId,
        edge: usize,
    },
    SelectorBelow(u32),
    SelectorAtLeast(u32),
}

impl StatementKind {
    /// Whether other statements nest in this one.
    pub fn has_body(&self) -> bool {
        use StatementKind::*;
        matches!(
            self,
            If(_) | Else | Switch(_) | Case(_) | Scope | Loop { .. } | Continuing
        )
    }
}

/// Where the walk is.
#[derive(Clone, Copy, Default)]
struct Place {
    parent: Option<usize>,
    /// The node at which the enclosing statement ends.
    end: Option<NodeId>,
    switch_merge: Option<NodeId>,
    loop_merge: Option<NodeId>,
    loop_continue: Option<NodeId>,
}

enum Task {
    Node(NodeId),
    /// A loop's header, from inside the loop.
    Content(NodeId),
    Edge(Edge),
    /// Opens a statement, and follows the edge inside it.
    Arm(StatementKind, Edge),
    Case(Vec<usize>, NodeId),
    Continuing(NodeId),
}

struct Outliner<'a> {
    structure: &'a Structure,
    is_case: Vec<bool>,
    statements: Vec<Statement>,
    tasks: Vec<(Task, Place)>,
}

/// The statements of a result of [`super::structurize`].
pub fn outline(structure: &Structure) -> Vec<Statement> {
    let mut outliner = Outliner {
        structure,
        is_case: vec![false; structure.nodes.len()],
        statements: Vec::new(),
        tasks: Vec::new(),
    };
    if !structure.nodes.is_empty() {
        outliner.node(NodeId::ENTRY, Place::default());
    }
    while let Some((task, place)) = outliner.tasks.pop() {
        outliner.run(task, place);
    }
    outliner.statements
}

impl Outliner<'_> {
    fn run(&mut self, task: Task, place: Place) {
        match task {
            Task::Node(node) => self.node(node, place),
            Task::Content(node) => self.content(node, place),
            Task::Edge(edge) => self.edge(edge, place),
            Task::Arm(kind, edge) => {
                let inside = self.add(kind, place);
                self.edge(edge, inside);
            }
            Task::Case(edges, first) => {
                let inside = self.add(StatementKind::Case(edges), place);
                self.node(first, inside);
            }
            Task::Continuing(node) => {
                let inside = self.add(StatementKind::Continuing, place);
                self.node(node, inside);
            }
        }
    }

    /// Adds a statement, and returns the place inside it.
    fn add(&mut self, kind: StatementKind, place: Place) -> Place {
        let parent = place.parent;
        let depth = parent.map_or(0, |parent| self.statements[parent].depth + 1);
        self.statements.push(Statement {
            kind,
            parent,
            depth,
        });
        Place {
            parent: Some(self.statements.len() - 1),
            ..place
        }
    }

    fn select(&mut self, edge: Edge, place: Place) {
        if let Some(value) = edge.selector {
            self.add(StatementKind::Select(value), place);
        }
    }

    fn edge(&mut self, edge: Edge, place: Place) {
        self.select(edge, place);
        let kind = match Some(edge.target) {
            target if target == place.end => return,
            target if target == place.loop_merge => StatementKind::Break,
            target if target == place.loop_continue => StatementKind::Continue,
            target if target == place.switch_merge => StatementKind::Leave,
            _ if self.is_case[edge.target] => StatementKind::Fallthrough,
            _ => return self.tasks.push((Task::Node(edge.target), place)),
        };
        self.add(kind, place);
    }

    fn node(&mut self, id: NodeId, place: Place) {
        let nodes = &self.structure.nodes;
        let Some(construct) = nodes[id].construct else {
            return self.content(id, place);
        };
        self.tasks.push((Task::Node(construct.merge()), place));
        let Construct::Loop { merge, continuing } = construct else {
            return self.content(id, place);
        };
        let inside = &nodes[id.index()..merge.index()];
        let mut edges = inside.iter().rev().flat_map(|node| &node.edges);
        let repeats = edges.any(|edge| edge.target == continuing);
        let header = inside.iter().find_map(|node| match node.kind {
            NodeKind::Block(block) if repeats => Some(block),
            _ => None,
        });
        let body = Place {
            end: Some(continuing),
            switch_merge: None,
            loop_merge: Some(merge),
            loop_continue: Some(continuing),
            ..self.add(StatementKind::Loop { header }, place)
        };
        let latch = &nodes[continuing];
        let does_nothing = latch.kind == NodeKind::Jump
            && (latch.edges[0].target, latch.edges[0].selector) == (id, None);
        if continuing != id && !does_nothing {
            let end = Some(id);
            (self.tasks).push((Task::Continuing(continuing), Place { end, ..body }));
        }
        self.tasks.push((Task::Content(id), body));
    }

    fn content(&mut self, id: NodeId, place: Place) {
        let node = &self.structure.nodes[id];
        if let NodeKind::Block(block) = node.kind {
            self.add(StatementKind::Block(block), place);
            if node.edges.is_empty() {
                self.add(StatementKind::Return, place);
            }
        }
        match (node.construct, &node.edges[..]) {
            (Some(Construct::Switch { merge }), _) => self.switch(id, merge, place),
            (Some(Construct::Selection { merge }), _) => self.arms(id, merge, place),
            (_, &[one, other]) if one.target != other.target => self.early_exit(id, place),
            (_, &[one, other]) if one != other => {
                let (target, selector) = (one.target, None);
                (self.tasks).push((Task::Edge(Edge { target, selector }), place));
                self.arms(id, target, place);
            }
            (_, &[edge, ..]) => self.tasks.push((Task::Edge(edge), place)),
            (_, []) => {}
        }
    }

    fn test(&self, id: NodeId, edge: usize) -> StatementKind {
        StatementKind::If(match self.structure.nodes[id].kind {
            NodeKind::Block(block) => Test::Branch { block, edge },
            NodeKind::Guard(bound) if edge == 0 => Test::SelectorBelow(bound),
            NodeKind::Guard(bound) => Test::SelectorAtLeast(bound),
            NodeKind::Jump | NodeKind::Unreachable => unreachable!("it tests nothing"),
        })
    }

    fn arms(&mut self, id: NodeId, merge: NodeId, place: Place) {
        let edges = &self.structure.nodes[id].edges;
        let is_empty = |edge: Edge| edge.target == merge && edge.selector.is_none();
        let rank = |edge: Edge| (is_empty(edge), edge.target);
        let first = usize::from(rank(edges[1]) < rank(edges[0]));
        let end = Some(merge);
        let inside = Place { end, ..place };
        if !is_empty(edges[1 - first]) {
            (self.tasks).push((Task::Arm(StatementKind::Else, edges[1 - first]), inside));
        }
        (self.tasks).push((Task::Arm(self.test(id, first), edges[first]), inside));
    }

    /// A two-way branch with no merge: one way leaves, and the other goes on.
    fn early_exit(&mut self, id: NodeId, place: Place) {
        let edges = &self.structure.nodes[id].edges;
        let exits = [place.loop_merge, place.loop_continue, place.switch_merge];
        let leads_to = |exit| edges.iter().position(|edge| Some(edge.target) == exit);
        let leaving = exits.into_iter().find_map(leads_to).unwrap_or(0);
        self.tasks.push((Task::Edge(edges[1 - leaving]), place));
        let inside = Place { end: None, ..place };
        (self.tasks).push((Task::Arm(self.test(id, leaving), edges[leaving]), inside));
    }

    fn switch(&mut self, id: NodeId, merge: NodeId, place: Place) {
        let node = &self.structure.nodes[id];
        // Edges that share a case may write different values.
        for (index, &edge) in node.edges.iter().enumerate() {
            if edge.selector.is_some() {
                let inside = self.add(self.test(id, index), place);
                self.select(edge, inside);
            }
        }
        let kind = match node.kind {
            NodeKind::Block(block) => StatementKind::Switch(block),
            _ => StatementKind::Scope,
        };
        let inside = Place {
            end: Some(merge),
            switch_merge: Some(merge),
            ..self.add(kind, place)
        };
        if node.kind == NodeKind::Jump {
            return self.tasks.push((Task::Edge(node.edges[0]), inside));
        }
        let key = |&index: &usize| node.edges[index].target;
        let mut order: Vec<usize> = (0..node.edges.len()).collect();
        order.retain(|index| key(index) != merge);
        order.sort_by_key(key);
        for same in order.chunk_by(|one, other| key(one) == key(other)).rev() {
            let first = key(&same[0]);
            self.is_case[first] = true;
            self.tasks.push((Task::Case(same.to_vec(), first), inside));
        }
    }
}
