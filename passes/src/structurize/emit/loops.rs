//! Loops, and scopes in the shape of a loop that runs once.

use std::mem::take;
use std::ops::Range;

use super::{Context, Emitter, Exit, Label, PENDING, Task};
use crate::structurize::flow::Flow;
use crate::structurize::plan::{ItemKind, Position};
use crate::structurize::{Construct, NESTING_LIMIT, NodeId, NodeKind};

/// A loop this deep absorbs those inside it. The margin is for guards and a switch.
const FLATTENING_DEPTH: u32 = NESTING_LIMIT - 8;

pub(super) struct OpenLoop {
    header: NodeId,
    exit: Exit,
    /// Where a `continue` goes: to the continue construct from the body, and back from there.
    next: Label,
    continuing: Range<Position>,
    earlier_guards: usize,
    context: Context,
}

impl Emitter<'_> {
    pub(super) fn begin_loop(&mut self, start: Position, continuing: Position, outer: Context) {
        let end = self.plan.item(start).head_end;
        let repeat = end - 1;
        let is_flattened = outer.depth >= FLATTENING_DEPTH;
        let continuing = if is_flattened { repeat } else { continuing };
        let header = self.place_loop_header();
        self.bare_header = Some(header);
        if is_flattened {
            self.flatten(start + 1..repeat);
        }
        let (exit, next) = (self.new_exit(end), self.new_exit(continuing));
        let context = Context {
            depth: outer.depth + 1,
            loop_break: Some(exit),
            loop_continue: Some(next),
            is_flattened,
            ..Context::default()
        };
        self.tasks.push(Task::Close(header, exit.label));
        self.tasks.push(Task::EndBody(OpenLoop {
            header,
            exit,
            next: next.label,
            continuing: continuing..repeat,
            earlier_guards: self.guard_count,
            context,
        }));
        (self.tasks).push(Task::Sequence(start + 1..continuing, context));
    }

    fn place_loop_header(&mut self) -> NodeId {
        // No edge may lead to a function's first block.
        if self.structure.nodes.is_empty() {
            self.place_jump(None);
        }
        self.place_jump(Some(Construct::Loop {
            merge: PENDING,
            continuing: PENDING,
        }))
    }

    /// Makes the start of each loop in `body` an entry of the loop around them.
    fn flatten(&mut self, body: Range<Position>) {
        let mut inner_end = 0;
        for position in body {
            let item = self.plan.item(position);
            match item.kind {
                ItemKind::Loop { .. } => {
                    self.flow.add_written(position);
                    inner_end = inner_end.max(item.head_end);
                }
                ItemKind::Block(block) if position < inner_end => {
                    self.structure.flattened.push(block);
                }
                _ => {}
            }
        }
    }

    pub(super) fn end_body(&mut self, mut open: OpenLoop) {
        let end = open.exit.position;
        if self.flow.nearest < end && self.flow.farthest >= end {
            let mut flow = take(&mut self.flow);
            let mut staying = self.admit(&mut flow, end);
            self.place_guard(end, false, &mut staying, &mut flow);
            self.labels[open.exit.label].join(flow);
            self.flow = staying;
        }
        self.leave(open.next, open.context);
        self.flow = self.take_label(open.next);

        let nodes = &self.structure.nodes;
        let is_one_block = nodes.len() == open.header.index() + 1 && open.continuing.is_empty();
        let first = if is_one_block {
            open.header
        } else {
            NodeId::new(nodes.len())
        };
        self.set_continuing(open.header, first);
        if !is_one_block && open.continuing.len() != 1 {
            self.place_jump(None);
        }
        let back = self.new_exit(open.continuing.end);
        open.next = back.label;
        self.open_continue_constructs += 1;
        open.context.loop_continue = Some(back);
        let rest = Task::Sequence(open.continuing.clone(), open.context);
        self.tasks.extend([Task::EndLoop(open), rest]);
    }

    pub(super) fn end_loop(&mut self, open: OpenLoop) {
        self.leave(open.next, open.context);
        self.open_continue_constructs -= 1;
        // Without this, a position from late in one iteration would skip code in the next.
        let clears = self.guard_count > open.earlier_guards && !open.context.is_flattened;
        for (node, edge) in self.take_label(open.next).edges {
            let edge = &mut self.structure.nodes[node].edges[edge as usize];
            edge.target = open.header;
            edge.selector = edge.selector.or(clears.then_some(0));
        }
    }

    fn set_continuing(&mut self, header: NodeId, node: NodeId) {
        let construct = &mut self.structure.nodes[header].construct;
        if let Some(Construct::Loop { continuing, .. }) = construct {
            *continuing = node;
        }
    }

    pub(super) fn begin_loop_scope(&mut self, exit: Exit, outer: Context) -> Context {
        let header = self.place_loop_header();
        let inner = Context {
            depth: outer.depth + 1,
            loop_break: Some(exit),
            ..Context::default()
        };
        self.tasks.push(Task::Close(header, exit.label));
        self.tasks.push(Task::EndLoopScope(header));
        self.tasks.push(Task::Leave(exit.label, inner));
        inner
    }

    /// SPIR-V wants a way back even in a loop that never takes it.
    pub(super) fn end_loop_scope(&mut self, header: NodeId) {
        let node = self.place(&mut Flow::default(), NodeKind::Jump, None, 1);
        self.structure.nodes[node].edges[0].target = header;
        self.set_continuing(header, node);
    }
}
