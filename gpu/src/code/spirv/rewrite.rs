//! Writes a function again, with the control flow of its structured graph.

use std::ops::Range;

use anyhow::{Context, Result, ensure};
use rbolt_passes::graph::{Adjacency, BlockId, Dominators, Graph};
use rbolt_passes::structurize::{Construct, NodeId, NodeKind, Structure};
use rspirv::spirv::{Op, StorageClass};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::function::Function;
use super::globals::Globals;
use super::module::{Id, Instruction, Module, first_word, put};
use super::values::{Slot, Values};

/// The control bits that are only advice: `Flatten` and `DontFlatten`, or `Unroll` and `DontUnroll`.
const ADVICE: u32 = 3;

struct Writer<'a, 'm, 'g> {
    module: &'m Module<'m>,
    function: &'a Function<'m>,
    structure: &'a Structure,
    node_of: &'a [Option<NodeId>],
    values: Values<'a, 'm, 'g>,
    labels: Vec<Id>,
    selector: Id,
    /// The variable of each phi that can't stay one.
    phi_slots: FxHashMap<Id, Slot>,
    /// What each node must store for the phis of its successors; the next node's are last.
    phi_stores: Vec<(NodeId, Slot, Id)>,
    /// The latest phi's values, each with the node that it comes from.
    incoming: Vec<(Id, NodeId)>,
    code: Vec<u32>,
}

/// Where a node's parts lie in `Writer::code`. Stores for later nodes go between the two.
struct Parts {
    body: Range<usize>,
    branch: Range<usize>,
}

/// Appends the function to `words`.
pub fn rewrite<'m>(
    module: &'m Module<'m>,
    function: &Function<'m>,
    structure: &Structure,
    globals: &mut Globals<'m>,
    words: &mut Vec<u32>,
) -> Result<()> {
    let mut node_of = vec![None; function.blocks.len()];
    let mut labels = Vec::with_capacity(structure.nodes.len());
    for (id, node) in structure.blocks().zip(&structure.nodes) {
        labels.push(match node.kind {
            NodeKind::Block(block) => {
                node_of[block] = Some(id);
                function.blocks[block].label
            }
            _ => globals.new_id(),
        });
    }
    for (block, _) in (function.blocks.iter().zip(&node_of)).filter(|it| it.1.is_none()) {
        let instructions = module.instructions(block.lead.start..block.body.end);
        globals
            .dropped
            .extend(instructions.filter_map(Instruction::result));
    }
    // Debug information after the last block describes no instruction.
    let last = &function.blocks[function.blocks.len() - 1];
    let trailer = module.instructions(last.terminator.end()..function.range.end);
    (globals.dropped).extend(trailer.filter_map(Instruction::result));
    let mut writer = Writer {
        module,
        function,
        structure,
        node_of: &node_of,
        values: Values::new(
            module,
            function,
            globals,
            &node_of,
            Dominators::new(structure),
        ),
        labels,
        selector: 0,
        phi_slots: FxHashMap::default(),
        phi_stores: Vec::new(),
        incoming: Vec::new(),
        code: Vec::with_capacity(function.range.len() * 9 / 8),
    };
    writer.declare_selector();
    writer.plan_phis()?;
    let mut parts = Vec::with_capacity(structure.nodes.len());
    for node in structure.blocks() {
        parts.push(writer.node(node)?);
    }
    writer.assemble(parts, words);
    Ok(())
}

impl<'m> Writer<'_, 'm, '_> {
    fn declare_selector(&mut self) {
        let mut edges = self.structure.nodes.iter().flat_map(|node| &node.edges);
        if edges.any(|edge| edge.selector.is_some()) {
            let globals = &mut *self.values.globals;
            let unsigned = globals.unsigned_type();
            let (pointer, zero) = (globals.local_pointer_type(unsigned), globals.unsigned(0));
            self.selector = globals.new_id();
            let operands = [pointer, self.selector, StorageClass::Function as u32, zero];
            put(&mut self.values.variables, Op::Variable, &operands);
        }
    }

    fn phis(&self, block: BlockId) -> impl Iterator<Item = Instruction<'m>> + use<'m> {
        let body = self.function.blocks[block].body.clone();
        self.module.instructions(body).filter(|it| it.is(Op::Phi))
    }

    /// Fills `incoming`. Values from unreachable blocks are left out.
    fn read_phi(&mut self, phi: Instruction) -> Result<()> {
        let (pairs, rest) = phi.words[3..].as_chunks();
        ensure!(rest.is_empty(), "a value of OpPhi has no block");
        self.incoming.clear();
        for &[value, label] in pairs {
            let stray = || format!("OpPhi names %{label}, which is no block of this function");
            let block = self.function.block(label).with_context(stray)?;
            (self.incoming).extend(self.node_of[block].map(|node| (value, node)));
        }
        Ok(())
    }

    fn plan_phis(&mut self) -> Result<()> {
        let old = Adjacency::predecessors(&self.function.graph);
        let new = Adjacency::predecessors(self.structure);
        let (mut sources, mut named) = (Vec::new(), Vec::new());
        for block in self.function.graph.blocks() {
            let mut phis = self.phis(block).peekable();
            let Some(node) = self.node_of[block].filter(|_| phis.peek().is_some()) else {
                continue;
            };
            sources.clear();
            sources.extend(old[block].iter().filter_map(|&it| self.node_of[it]));
            sources.sort_unstable();
            let is_direct = sources == new[node];
            sources.dedup();
            for phi in phis {
                (self.plan_phi(phi, &sources, &mut named, is_direct))
                    .with_context(|| phi.place())?;
            }
        }
        self.phi_stores.sort_by_key(|&(node, ..)| node);
        self.phi_stores.reverse();
        Ok(())
    }

    fn plan_phi(
        &mut self,
        phi: Instruction,
        sources: &[NodeId],
        named: &mut Vec<NodeId>,
        is_direct: bool,
    ) -> Result<()> {
        self.read_phi(phi)?;
        let incoming = &self.incoming;
        named.clear();
        named.extend(incoming.iter().map(|&(_, node)| node));
        named.sort_unstable();
        named.dedup();
        ensure!(
            named == sources,
            "OpPhi does not name exactly the blocks that lead to it"
        );
        let mut stays = is_direct && incoming.len() == sources.len();
        for &(value, node) in incoming {
            stays &= self.values.out_of_reach(value, node)?.is_none();
        }
        if !stays {
            let slot = self.values.new_slot(phi.word(2))?;
            self.phi_slots.insert(phi.word(2), slot);
            (self.phi_stores).extend(incoming.iter().map(|&(value, node)| (node, slot, value)));
        }
        Ok(())
    }

    fn node(&mut self, id: NodeId) -> Result<Parts> {
        let start = self.code.len();
        let node = &self.structure.nodes[id];
        if let NodeKind::Block(block) = node.kind {
            self.body(block, id)?;
        }
        let body = start..self.code.len();
        let target = |edge: usize| self.labels[node.edges[edge].target];
        match node.kind {
            NodeKind::Block(block) => {
                let terminator = self.function.blocks[block].terminator;
                (self.terminator(block, id)).with_context(|| terminator.place())?;
            }
            NodeKind::Unreachable => put(&mut self.code, Op::Unreachable, &[]),
            NodeKind::Jump if matches!(node.construct, Some(Construct::Switch { .. })) => {
                let operands = [self.values.globals.unsigned(0), target(0)];
                self.branch(id, Op::Switch, &operands);
            }
            NodeKind::Jump => self.jump(id),
            NodeKind::Guard(bound) => {
                let (admitted, turned_away) = (target(0), target(1));
                let (values, code) = (&mut self.values, &mut self.code);
                let (unsigned, bound) = (
                    values.globals.unsigned_type(),
                    values.globals.unsigned(bound),
                );
                let boolean = values.globals.declare(Op::TypeBool, &[]);
                let pending = values.compute(Op::Load, unsigned, &[self.selector], code);
                let admits = values.compute(Op::ULessThan, boolean, &[pending, bound], code);
                self.branch(id, Op::BranchConditional, &[admits, admitted, turned_away]);
            }
        }
        let branch = body.end..self.code.len();
        Ok(Parts { body, branch })
    }

    fn body(&mut self, block: BlockId, node: NodeId) -> Result<()> {
        let (module, source) = (self.module, &self.function.blocks[block]);
        for phi in self.phis(block) {
            if !self.phi_slots.contains_key(&phi.word(2)) {
                self.read_phi(phi)?;
                let first = first_word(Op::Phi, 2 + 2 * self.incoming.len());
                self.code.extend([first, phi.words[1], phi.words[2]]);
                for &(value, source) in &self.incoming {
                    self.code.extend([value, self.labels[source]]);
                }
            }
        }
        // Nothing but lines may come before a phi, so the lead comes after them.
        let lead = module.instructions(source.lead.clone());
        for instruction in lead.chain(module.instructions(source.body.clone())) {
            match instruction.op() {
                Op::Phi => {
                    if let Some(&slot) = self.phi_slots.get(&instruction.word(2)) {
                        self.values.load(slot, instruction.word(2), &mut self.code);
                    }
                }
                Op::SelectionMerge | Op::LoopMerge => {}
                Op::Variable => self.values.variables.extend(instruction.words),
                _ => (self.values.copy(instruction, node, &mut self.code))
                    .with_context(|| instruction.place())?,
            }
        }
        Ok(())
    }

    fn terminator(&mut self, block: BlockId, id: NodeId) -> Result<()> {
        while let Some((_, slot, value)) = self.phi_stores.pop_if(|store| store.0 == id) {
            let value = self.values.reach(value, id, &mut self.code)?;
            self.values.store(slot, value, &mut self.code);
        }
        let terminator = self.function.blocks[block].terminator;
        match terminator.op() {
            Op::Branch => self.jump(id),
            Op::BranchConditional => self.conditional(terminator, id)?,
            Op::Switch => self.switch(terminator, id)?,
            _ => self.values.copy(terminator, id, &mut self.code)?,
        }
        Ok(())
    }

    fn jump(&mut self, id: NodeId) {
        let edge = self.structure.nodes[id].edges[0];
        if let Some(value) = edge.selector {
            let value = self.values.globals.unsigned(value);
            put(&mut self.code, Op::Store, &[self.selector, value]);
        }
        self.branch(id, Op::Branch, &[self.labels[edge.target]]);
    }

    fn conditional(&mut self, terminator: Instruction, id: NodeId) -> Result<()> {
        let edges = &self.structure.nodes[id].edges;
        let condition = self.values.reach(terminator.word(1), id, &mut self.code)?;
        if edges.iter().any(|edge| edge.selector.is_some()) {
            let [yes, no] = [0, 1].map(|it| {
                self.values
                    .globals
                    .unsigned(edges[it].selector.unwrap_or(0))
            });
            let value = self.select(condition, yes, no);
            put(&mut self.code, Op::Store, &[self.selector, value]);
        }
        let [yes, no] = [0, 1].map(|edge| self.labels[edges[edge].target]);
        if yes == no {
            self.branch(id, Op::Branch, &[yes]);
        } else {
            let mut operands = SmallVec::<[u32; 5]>::from_slice(&terminator.words[1..]);
            operands[..3].copy_from_slice(&[condition, yes, no]);
            self.branch(id, Op::BranchConditional, &operands);
        }
        Ok(())
    }

    fn select(&mut self, condition: Id, yes: Id, no: Id) -> Id {
        if yes == no {
            return yes;
        }
        let unsigned = self.values.globals.unsigned_type();
        (self.values).compute(Op::Select, unsigned, &[condition, yes, no], &mut self.code)
    }

    fn switch(&mut self, terminator: Instruction<'m>, id: NodeId) -> Result<()> {
        let edges = &self.structure.nodes[id].edges;
        let tested = self.values.reach(terminator.word(1), id, &mut self.code)?;
        let literals = self
            .module
            .cases(terminator)
            .map(|case| &case[..case.len() - 1]);
        let mut cases: Vec<_> = literals.zip(&edges[1..]).collect();
        if edges.iter().any(|edge| edge.selector.is_some()) {
            let integer = self.module.type_of(terminator.word(1));
            let integer = integer
                .context("OpSwitch tests something that is not a value")?
                .word(1);
            let boolean = self.values.globals.declare(Op::TypeBool, &[]);
            let mut value = self.values.globals.unsigned(edges[0].selector.unwrap_or(0));
            for (literal, edge) in cases.iter().filter(|it| it.1.selector != edges[0].selector) {
                let constant =
                    (self.values.globals).declare(Op::Constant, &[&[integer], *literal].concat());
                let is_taken =
                    (self.values).compute(Op::IEqual, boolean, &[tested, constant], &mut self.code);
                let written = self.values.globals.unsigned(edge.selector.unwrap_or(0));
                value = self.select(is_taken, written, value);
            }
            put(&mut self.code, Op::Store, &[self.selector, value]);
        }
        // A case must be listed just before the one that it falls into, as their nodes are.
        cases.sort_by_key(|(_, edge)| edge.target);
        let mut operands = vec![tested, self.labels[edges[0].target]];
        for (literal, edge) in cases {
            operands.extend(literal);
            operands.push(self.labels[edge.target]);
        }
        self.branch(id, Op::Switch, &operands);
        Ok(())
    }

    /// Appends a node's merge instruction, if it has one, and its branch.
    fn branch(&mut self, id: NodeId, op: Op, operands: &[u32]) {
        let advice = |node: NodeId, op: Op| match self.structure.nodes[node].kind {
            NodeKind::Block(block) => {
                let declared = self.function.blocks[block].merge.filter(|it| it.is(op));
                declared.map_or(0, |it| {
                    it.word(if op == Op::LoopMerge { 3 } else { 2 }) & ADVICE
                })
            }
            _ => 0,
        };
        let node = &self.structure.nodes[id];
        match node.construct {
            None => {}
            Some(Construct::Loop { merge, continuing }) => {
                let first = if node.kind == NodeKind::Jump {
                    node.edges[0].target
                } else {
                    id
                };
                let operands = [
                    self.labels[merge],
                    self.labels[continuing],
                    advice(first, Op::LoopMerge),
                ];
                put(&mut self.code, Op::LoopMerge, &operands);
            }
            Some(selection) => {
                let operands = [
                    self.labels[selection.merge()],
                    advice(id, Op::SelectionMerge),
                ];
                put(&mut self.code, Op::SelectionMerge, &operands);
            }
        }
        put(&mut self.code, op, operands);
    }

    fn assemble(mut self, mut parts: Vec<Parts>, words: &mut Vec<u32>) {
        let function = self.function;
        // Debug information wants the entry's instructions in the first block.
        let mut targets = function
            .graph
            .blocks()
            .flat_map(|it| function.graph.successors(it));
        if let Some(entry) = self.node_of[0].filter(|_| !targets.any(|it| it == BlockId::ENTRY)) {
            parts[0].body = std::mem::take(&mut parts[entry].body);
        }
        self.values.stores.sort_by_key(|&(node, _)| node);
        let mut stores = self.values.stores.iter().peekable();
        words.extend(&self.module.words[function.range.start..function.blocks[0].lead.start]);
        let added = self.values.variables.len() + self.values.store_code.len();
        words.reserve(self.code.len() + added + 2 * parts.len() + 1);
        for (node, parts) in self.structure.blocks().zip(parts) {
            put(words, Op::Label, &[self.labels[node]]);
            words.append(&mut self.values.variables);
            words.extend(&self.code[parts.body]);
            while let Some((_, store)) = stores.next_if(|(home, _)| *home == node) {
                words.extend(&self.values.store_code[store.clone()]);
            }
            words.extend(&self.code[parts.branch]);
        }
        put(words, Op::FunctionEnd, &[]);
    }
}
