//! Builds the structured graph from the plan, in one walk with a stack of tasks.

mod branches;
mod loops;

use std::mem::take;
use std::ops::Range;

use smallvec::{SmallVec, smallvec};

use super::flow::Flow;
use super::plan::{ItemKind, Plan, Position, Scope};
use super::reducible::Reducible;
use super::{Construct, Edge, Node, NodeId, NodeKind, Structure};
use crate::graph::Adjacency;
use loops::OpenLoop;

/// Up to this depth one guard covers a whole subtree; deeper, one step of it, so as not to nest.
const WIDE_GUARD_DEPTH: u32 = 16;

/// Stands for a node that is not yet placed.
const PENDING: NodeId = crate::graph::BlockId(u32::MAX);

/// Collects the edges to one merge or continue block; an index into `Emitter::labels`.
type Label = usize;

/// A label that a `break` or `continue` reaches, and the position that runs after it.
#[derive(Clone, Copy)]
struct Exit {
    label: Label,
    position: Position,
}

/// What surrounds the code being emitted.
#[derive(Clone, Copy, Default)]
struct Context {
    depth: u32,
    switch_break: Option<Exit>,
    /// Whether some edge relies on `switch_break`.
    needs_switch: bool,
    loop_break: Option<Exit>,
    loop_continue: Option<Exit>,
    /// Whether the innermost loop stands for all the loops inside it.
    is_flattened: bool,
}

impl Context {
    fn deeper(self) -> Self {
        Self {
            depth: self.depth + 1,
            ..self
        }
    }

    fn in_switch(self, exit: Exit, needs_switch: bool) -> Self {
        Self {
            switch_break: Some(exit),
            needs_switch,
            ..self.deeper()
        }
    }

    /// The farthest label that a direct branch reaches without passing any of the flow's goals.
    fn route(&self, flow: &Flow) -> Option<Label> {
        let is_before = |exit: &Exit| exit.position <= flow.nearest;
        let stays = self
            .loop_break
            .is_some_and(|it| flow.farthest < it.position);
        let exits = [
            self.loop_break,
            self.loop_continue.filter(|_| stays),
            self.switch_break,
        ];
        let exit = exits.into_iter().flatten().find(is_before);
        exit.map(|exit| exit.label)
    }
}

enum Task {
    /// Emits these positions in order.
    Sequence(Range<Position>, Context),
    /// Ends an arm: the flow goes to a direct exit, or else to the label.
    Leave(Label, Context),
    /// Ends a construct: the next node is this header's merge.
    Close(NodeId, Label),
    /// Goes on with the flow that waits at the label, joined by any that falls into it.
    Resume(Label),
    SecondArm {
        header: NodeId,
        merge: Label,
        entry: Label,
        range: Range<Position>,
        context: Context,
    },
    EndBody(OpenLoop),
    EndLoop(OpenLoop),
    EndLoopScope(NodeId),
}

struct Emitter<'a> {
    input: &'a Adjacency,
    reducible: &'a Reducible,
    plan: &'a Plan,
    max_depth: u32,
    structure: Structure,
    flow: Flow,
    labels: Vec<Flow>,
    free_labels: Vec<Label>,
    tasks: Vec<Task>,
    /// An empty loop header, just placed, that the next node may take over.
    bare_header: Option<NodeId>,
    guard_count: usize,
    open_continue_constructs: u32,
}

pub fn emit(input: &Adjacency, reducible: &Reducible, plan: &Plan, max_depth: u32) -> Structure {
    let everything = 0..plan.items.len() as Position;
    let mut emitter = Emitter {
        input,
        reducible,
        plan,
        max_depth,
        structure: Structure {
            nodes: Vec::with_capacity(plan.items.len() * 5 / 4),
            flattened: Vec::new(),
        },
        flow: Flow::default(),
        labels: Vec::new(),
        free_labels: Vec::new(),
        tasks: vec![Task::Sequence(everything, Context::default())],
        bare_header: None,
        guard_count: 0,
        open_continue_constructs: 0,
    };
    while let Some(task) = emitter.tasks.pop() {
        emitter.run(task);
    }
    emitter.settle();
    renumber_selector(&mut emitter.structure.nodes);
    emitter.structure
}

impl Emitter<'_> {
    fn run(&mut self, task: Task) {
        match task {
            Task::Sequence(range, context) => self.sequence(range, context),
            Task::Leave(label, context) => self.leave(label, context),
            Task::Close(header, label) => {
                self.flow = self.take_label(label);
                self.flow.merge_of = Some(header);
            }
            Task::Resume(label) => {
                self.settle();
                let waiting = self.take_label(label);
                self.flow.join(waiting);
            }
            Task::SecondArm {
                header,
                merge,
                entry,
                range,
                context,
            } => self.second_arm(header, merge, entry, range, context),
            Task::EndBody(open) => self.end_body(open),
            Task::EndLoop(open) => self.end_loop(open),
            Task::EndLoopScope(header) => self.end_loop_scope(header),
        }
    }

    /// Emits the first item of `range` with all its followers but the last, and queues the rest.
    fn sequence(&mut self, range: Range<Position>, context: Context) {
        let Range { start, end } = range;
        if start == end {
            return;
        }
        let item = self.plan.item(start);
        let is_flat = self.is_flat(context);
        let flat_end = match item.kind {
            ItemKind::Block(_) => start + 1,
            ItemKind::Loop { .. } if !context.is_flattened => item.head_end,
            ItemKind::Dispatcher if !is_flat => start + 1,
            _ => return self.tasks.push(Task::Sequence(start + 1..end, context)),
        };
        let followers: SmallVec<[Range<Position>; 4]> = match is_flat || item.head_end == item.end {
            true => SmallVec::new(),
            false => self.plan.subtrees(item.head_end..item.end).collect(),
        };
        let subtree_end = if is_flat { flat_end } else { item.end.min(end) };
        let step_end = followers.last().map_or(subtree_end, |last| last.start);

        if self.flow.farthest >= subtree_end && !matches!(item.kind, ItemKind::Dispatcher) {
            return self.guard(range, subtree_end, step_end, context);
        }
        let mut context = context;
        for follower in followers.iter().rev() {
            let is_last = follower.start == step_end;
            let range = follower.start..if is_last { end } else { follower.end };
            self.tasks.push(Task::Sequence(range, context));
            context = self.open_scope(follower.start, context);
        }
        if followers.is_empty() && step_end < end {
            self.tasks.push(Task::Sequence(step_end..end, context));
        }
        match item.kind {
            // The caller has queued the arms of a block that was flat from the start.
            ItemKind::Block(block) if is_flat => self.block(block, start + 1..start + 1, context),
            ItemKind::Block(block) if self.is_flat(context) => {
                (self.tasks).push(Task::Sequence(start + 1..item.head_end, context));
                self.block(block, start + 1..start + 1, context);
            }
            ItemKind::Block(block) => self.block(block, start + 1..item.head_end, context),
            ItemKind::Loop { continuing } => self.begin_loop(start, continuing, context),
            ItemKind::Dispatcher | ItemKind::Repeat { .. } => {}
        }
    }

    fn is_flat(&self, context: Context) -> bool {
        context.is_flattened || context.depth >= self.max_depth
    }

    /// Turns away the lanes that are going past the subtree at the start of `range`.
    fn guard(&mut self, range: Range<Position>, subtree: Position, step: Position, outer: Context) {
        let mut flow = take(&mut self.flow);
        let mut admitted = self.admit(&mut flow, subtree);
        let exit = outer.route(&flow);
        let is_wide = exit.is_some() || outer.depth < WIDE_GUARD_DEPTH;
        let end = if is_wide { subtree } else { step };
        let node = self.place_guard(end, exit.is_none(), &mut admitted, &mut flow);
        self.flow = admitted;
        self.tasks.push(Task::Sequence(end..range.end, outer));
        match exit {
            Some(label) => {
                self.labels[label].join(flow);
                self.tasks.push(Task::Sequence(range.start..end, outer));
            }
            None => self.only_arm(node, flow, range.start..end, outer),
        }
    }

    fn admit(&mut self, flow: &mut Flow, end: Position) -> Flow {
        let nodes = &mut self.structure.nodes;
        flow.admit(end, |(node, edge), destination| {
            nodes[node].edges[edge as usize].selector = Some(destination);
        })
    }

    /// Places a guard at the end of `flow`'s edges, and makes its own the two flows' edges.
    fn place_guard(
        &mut self,
        end: Position,
        is_selection: bool,
        admitted: &mut Flow,
        flow: &mut Flow,
    ) -> NodeId {
        self.guard_count += 1;
        let construct = is_selection.then_some(Construct::Selection { merge: PENDING });
        let node = self.place(flow, NodeKind::Guard(end), construct, 2);
        admitted.edges = smallvec![(node, 0)];
        flow.edges = smallvec![(node, 1)];
        node
    }

    /// Opens the scope, if any, that ends at `follower`, and returns the context inside it.
    fn open_scope(&mut self, follower: Position, outer: Context) -> Context {
        let scope = self.plan.item(follower).scope;
        let scope = scope.filter(|&scope| scope != Scope::OptionalSwitch || !outer.needs_switch);
        let Some(scope) = scope.filter(|_| !self.is_flat(outer)) else {
            return outer;
        };
        let exit = self.new_exit(follower);
        if scope == Scope::Loop {
            return self.begin_loop_scope(exit, outer);
        }
        let header = self.place_jump(Some(Construct::Switch { merge: PENDING }));
        let inner = outer.in_switch(exit, scope == Scope::Switch);
        self.tasks.push(Task::Close(header, exit.label));
        self.tasks.push(Task::Leave(exit.label, inner));
        inner
    }

    fn leave(&mut self, fallback: Label, context: Context) {
        self.settle();
        let flow = take(&mut self.flow);
        let label = context.route(&flow).filter(|_| flow.is_live());
        let label = label.unwrap_or(fallback);
        self.labels[label].join(flow);
    }

    /// Places the merge block that the flow owes, where no other node will come to serve as it.
    fn settle(&mut self) {
        if self.flow.merge_of.is_none() {
            return;
        }
        // All of a continue construct must lead to its way back, even what never runs.
        if self.flow.edges.is_empty() && self.open_continue_constructs == 0 {
            let mut flow = take(&mut self.flow);
            self.place(&mut flow, NodeKind::Unreachable, None, 0);
        } else {
            self.place_jump(None);
        }
    }

    /// Passes the flow through an empty node.
    fn place_jump(&mut self, construct: Option<Construct>) -> NodeId {
        let mut flow = take(&mut self.flow);
        let node = self.place(&mut flow, NodeKind::Jump, construct, 1);
        flow.edges.push((node, 0));
        self.flow = flow;
        node
    }

    /// Adds a node, and ends the flow's edges there.
    fn place(
        &mut self,
        flow: &mut Flow,
        kind: NodeKind,
        construct: Option<Construct>,
        edge_count: usize,
    ) -> NodeId {
        let unlinked = Edge {
            target: PENDING,
            selector: None,
        };
        let edges = smallvec![unlinked; edge_count];
        let nodes = &mut self.structure.nodes;
        if let Some(header) = self.bare_header.take().filter(|_| construct.is_none()) {
            nodes[header].kind = kind;
            nodes[header].edges = edges;
            flow.edges.clear();
            return header;
        }
        let node = NodeId::new(nodes.len());
        for &(source, edge) in &flow.edges {
            nodes[source].edges[edge as usize].target = node;
        }
        flow.edges.clear();
        if let Some(header) = flow.merge_of.take()
            && let Some(
                Construct::Selection { merge }
                | Construct::Switch { merge }
                | Construct::Loop { merge, .. },
            ) = &mut nodes[header].construct
        {
            *merge = node;
        }
        nodes.push(Node {
            kind,
            construct,
            edges,
        });
        node
    }

    fn new_label(&mut self, flow: Flow) -> Label {
        let label = self.free_labels.pop().unwrap_or(self.labels.len());
        match self.labels.get_mut(label) {
            Some(slot) => *slot = flow,
            None => self.labels.push(flow),
        }
        label
    }

    fn new_exit(&mut self, position: Position) -> Exit {
        let label = self.new_label(Flow::default());
        Exit { label, position }
    }

    fn take_label(&mut self, label: Label) -> Flow {
        self.free_labels.push(label);
        take(&mut self.labels[label])
    }
}

/// Replaces positions by small numbers in the same order.
fn renumber_selector(nodes: &mut [Node]) {
    let edges = nodes.iter().flat_map(|node| &node.edges);
    let mut values: Vec<u32> = edges.filter_map(|edge| edge.selector).chain([0]).collect();
    values.sort_unstable();
    values.dedup();
    let renumber = |value: &mut u32| *value = values.partition_point(|other| other < value) as u32;
    for node in nodes {
        if let NodeKind::Guard(bound) = &mut node.kind {
            renumber(bound);
        }
        let written = node.edges.iter_mut().filter_map(|it| it.selector.as_mut());
        written.for_each(renumber);
    }
}
