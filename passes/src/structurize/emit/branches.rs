//! An input block and its branch.

use std::mem::take;
use std::ops::Range;

use smallvec::SmallVec;

use super::{Context, Emitter, Label, PENDING, Task};
use crate::graph::BlockId;
use crate::structurize::flow::Flow;
use crate::structurize::plan::{ItemKind, Position};
use crate::structurize::{Construct, NodeId, NodeKind};

impl Emitter<'_> {
    /// Emits a block and queues `arms`, the positions that nest in its branch.
    pub(super) fn block(&mut self, block: BlockId, arms: Range<Position>, context: Context) {
        let is_switch = self.reducible.is_switch[block];
        let destinations: SmallVec<[Position; 2]> = (self.input[block].iter())
            .map(|&target| self.plan.destination(self.reducible, block, target))
            .collect();
        let arms_list: SmallVec<[_; 2]> = self.plan.subtrees(arms.clone()).collect();
        let falls_past = |&destination: &Position| {
            let flow = Flow::new((PENDING, 0), destination);
            !arms.contains(&destination) && context.route(&flow).is_none()
        };
        let construct = if is_switch {
            Some(Construct::Switch { merge: PENDING })
        } else {
            let ways = arms_list.len() + usize::from(destinations.iter().any(falls_past));
            (ways > 1 && !arms.is_empty()).then_some(Construct::Selection { merge: PENDING })
        };
        let mut flow = take(&mut self.flow);
        let node = self.place(
            &mut flow,
            NodeKind::Block(block),
            construct,
            destinations.len(),
        );

        let mut entries: SmallVec<[Flow; 2]> = arms_list.iter().map(|_| Flow::default()).collect();
        let mut past = Flow::default();
        let mut case_exits: SmallVec<[(Label, Flow); 1]> = SmallVec::new();
        for (edge, &destination) in (0..).zip(&destinations) {
            let flow = self.edge_flow(node, edge, destination, context);
            // A switch's own merge hides that of any switch around it.
            let exit = (context.route(&flow)).filter(|&exit| {
                !is_switch || context.switch_break.is_none_or(|it| it.label != exit)
            });
            match exit {
                _ if arms.contains(&destination) => {
                    entries[arms_list.partition_point(|arm| arm.end <= destination)].join(flow);
                }
                None => past.join(flow),
                Some(exit) if !is_switch => self.labels[exit].join(flow),
                Some(exit) => match case_exits.iter_mut().find(|(label, _)| *label == exit) {
                    Some((_, others)) => others.join(flow),
                    None => case_exits.push((exit, flow)),
                },
            }
        }
        // A switch may branch only to its cases and its merge.
        for (exit, flow) in case_exits {
            self.flow = flow;
            self.place_jump(None);
            self.labels[exit].join(take(&mut self.flow));
        }

        let mut cases = arms_list.into_iter().zip(entries);
        if is_switch {
            return self.cases(node, past, cases, arms.end, context);
        }
        let Some((first, entry)) = cases.next() else {
            self.flow = past;
            return;
        };
        self.flow = entry;
        match (construct, cases.next()) {
            (None, _) => self.tasks.push(Task::Sequence(first, context)),
            (Some(_), None) => self.only_arm(node, past, first, context),
            (Some(_), Some((range, entry))) => {
                let (merge, entry) = (self.new_label(past), self.new_label(entry));
                self.tasks.push(Task::SecondArm {
                    header: node,
                    merge,
                    entry,
                    range,
                    context,
                });
                self.queue_arm(merge, first, context);
            }
        }
    }

    fn edge_flow(&mut self, node: NodeId, edge: u32, to: Position, context: Context) -> Flow {
        if context.is_flattened
            && let ItemKind::Repeat { start } = self.plan.item(to).kind
            && let Some(next) = context.loop_continue.filter(|next| to <= next.position)
        {
            // The flattened loop goes round, and its guards find the inner loop's start.
            self.structure.nodes[node].edges[edge as usize].selector = Some(start);
            let mut flow = Flow::default();
            flow.edges.push((node, edge));
            flow.add_written(next.position);
            return flow;
        }
        Flow::new((node, edge), to)
    }

    fn queue_arm(&mut self, merge: Label, range: Range<Position>, outer: Context) {
        self.tasks.push(Task::Leave(merge, outer));
        self.tasks.push(Task::Sequence(range, outer.deeper()));
    }

    /// Queues a selection's one arm; `past` is its edge to the merge.
    pub(super) fn only_arm(
        &mut self,
        header: NodeId,
        past: Flow,
        range: Range<Position>,
        context: Context,
    ) {
        let merge = self.new_label(past);
        self.tasks.push(Task::Close(header, merge));
        self.queue_arm(merge, range, context);
    }

    pub(super) fn second_arm(
        &mut self,
        header: NodeId,
        merge: Label,
        entry: Label,
        range: Range<Position>,
        context: Context,
    ) {
        let (first_end, entry) = (self.take_label(merge), self.take_label(entry));
        self.flow = entry;
        if first_end.edges.is_empty() {
            // The first arm never falls through, so this one serves as the merge.
            self.flow.merge_of = Some(header);
            self.tasks.push(Task::Sequence(range, context));
        } else {
            self.only_arm(header, first_end, range, context);
        }
    }

    fn cases(
        &mut self,
        header: NodeId,
        past: Flow,
        cases: impl DoubleEndedIterator<Item = (Range<Position>, Flow)>,
        end: Position,
        outer: Context,
    ) {
        let exit = self.new_exit(end);
        self.labels[exit.label] = past;
        let inner = outer.in_switch(exit, true);
        self.tasks.push(Task::Close(header, exit.label));
        let mut falls_on = false;
        for (range, entry) in cases.rev() {
            if !falls_on {
                self.tasks.push(Task::Leave(exit.label, inner));
            }
            falls_on = self.plan.item(range.start).is_fallen_into;
            let entry = self.new_label(entry);
            self.tasks.push(Task::Sequence(range, inner));
            self.tasks.push(Task::Resume(entry));
        }
    }
}
