//! Keeps a function in SSA form under its new control flow.
//!
//! Guards add paths that never run, so a definition may no longer dominate its uses, and a phi's
//! block may have other predecessors. Such a value goes through a local variable. That adds a few
//! instructions for each use, where phis could add one for each value in each block, and every
//! driver turns the variables back into registers. A pointer or an image can't be kept in a
//! variable, so the instructions that computed it are repeated where it is needed.

use std::ops::Range;

use anyhow::{Result, bail, ensure};
use rbolt_passes::graph::Dominators;
use rbolt_passes::structurize::NodeId;
use rspirv::spirv::{Capability, Decoration, Op, StorageClass};
use rustc_hash::FxHashMap;

use super::function::Function;
use super::globals::Globals;
use super::module::{Id, Instruction, Module, first_word, put};

/// A local variable that carries a value.
#[derive(Clone, Copy)]
pub struct Slot {
    variable: Id,
    value_type: Id,
    /// For a type that only buffers may hold: the conversion, and the 32-bit type to hold instead.
    widening: Option<(Op, Id)>,
}

pub struct Values<'a, 'm, 'g> {
    module: &'m Module<'m>,
    function: &'a Function<'m>,
    pub globals: &'g mut Globals<'m>,
    node_of: &'a [Option<NodeId>],
    dominators: Dominators,
    /// The `OpVariable`s that start the function.
    pub variables: Vec<u32>,
    /// The stores to add at the end of each node that defines a carried value.
    pub stores: Vec<(NodeId, Range<usize>)>,
    /// The words of those stores.
    pub store_code: Vec<u32>,
    slots: FxHashMap<Id, Slot>,
    /// What stands for a value within one node.
    copies: FxHashMap<(NodeId, Id), Id>,
    indices: Vec<usize>,
}

impl<'a, 'm, 'g> Values<'a, 'm, 'g> {
    pub fn new(
        module: &'m Module<'m>,
        function: &'a Function<'m>,
        globals: &'g mut Globals<'m>,
        node_of: &'a [Option<NodeId>],
        dominators: Dominators,
    ) -> Self {
        Self {
            module,
            function,
            globals,
            node_of,
            dominators,
            variables: Vec::new(),
            stores: Vec::new(),
            store_code: Vec::new(),
            slots: FxHashMap::default(),
            copies: FxHashMap::default(),
            indices: Vec::new(),
        }
    }

    /// The definition of `id` and its node, if `user` can't refer to it as it is.
    pub fn out_of_reach(&self, id: Id, user: NodeId) -> Result<Option<(Instruction<'m>, NodeId)>> {
        let Some(definition) = self.module.definition(id) else {
            ensure!(self.module.has_unknown_opcodes, "%{id} is not defined");
            return Ok(None);
        };
        let block = self.function.block_defining(id);
        let Some(block) = block.filter(|_| !definition.is(Op::Variable)) else {
            return Ok(None);
        };
        let Some(node) = self.node_of[block] else {
            bail!("%{id} is defined in a block that nothing reaches");
        };
        Ok((!self.dominators.dominates(node, user)).then_some((definition, node)))
    }

    /// Appends an instruction, after whatever brings its operands within reach.
    pub fn copy(
        &mut self,
        instruction: Instruction,
        node: NodeId,
        code: &mut Vec<u32>,
    ) -> Result<()> {
        ensure!(
            instruction.grammar().is_some(),
            "opcode {} is unknown, so its operands can't be told apart",
            instruction.words[0] & 0xffff
        );
        let mut indices = std::mem::take(&mut self.indices);
        self.module.id_operands(instruction, &mut indices);
        let mut changes = Vec::new();
        for &index in &indices {
            let id = self.reach(instruction.words[index], node, code)?;
            changes.extend((id != instruction.words[index]).then_some((index, id)));
        }
        self.indices = indices;
        let start = code.len();
        code.extend(instruction.words);
        for (index, id) in changes {
            code[start + index] = id;
        }
        Ok(())
    }

    /// An id that has the value of `id` at the end of `code`, which belongs to `node`.
    pub fn reach(&mut self, id: Id, node: NodeId, code: &mut Vec<u32>) -> Result<Id> {
        let Some(first) = self.out_of_reach(id, node)? else {
            return Ok(id);
        };
        let (mut work, mut indices) = (vec![(id, first)], Vec::new());
        while let Some(&(value, (definition, home))) = work.last() {
            ensure!(
                work.len() <= self.function.range.len(),
                "%{value} is defined in terms of itself"
            );
            if self.copies.contains_key(&(node, value)) {
                work.pop();
                continue;
            }
            if !self.is_recomputed(definition) {
                let copy = self.carry(value, home, code)?;
                self.copies.insert((node, value), copy);
                continue;
            }
            self.module.id_operands(definition, &mut indices);
            let (mut words, waiting) = (definition.words.to_vec(), work.len());
            for &index in &indices {
                match self.copies.get(&(node, words[index])) {
                    Some(&copy) => words[index] = copy,
                    None => work.extend(
                        self.out_of_reach(words[index], node)?
                            .map(|it| (words[index], it)),
                    ),
                }
            }
            if work.len() == waiting {
                words[2] = self.globals.new_id();
                self.globals.copy_decorations(value, words[2], None);
                self.copies.insert((node, value), words[2]);
                code.extend(words);
            }
        }
        Ok(self.copies[&(node, id)])
    }

    /// Whether the instruction makes a pointer or an image, and makes the same one if repeated.
    fn is_recomputed(&self, definition: Instruction) -> bool {
        let type_id = definition.word(1);
        let is_pointer =
            |it: Instruction| it.is(Op::TypePointer) || it.is(Op::TypeUntypedPointerKHR);
        if !self.globals.is_opaque(type_id)
            && !self.module.definition(type_id).is_some_and(is_pointer)
        {
            return false;
        }
        match definition.op() {
            Op::Load => (self.module.type_of(definition.word(3)))
                .is_some_and(|pointer| pointer.word(2) == StorageClass::UniformConstant as u32),
            Op::AccessChain
            | Op::InBoundsAccessChain
            | Op::PtrAccessChain
            | Op::InBoundsPtrAccessChain
            | Op::UntypedAccessChainKHR
            | Op::UntypedInBoundsAccessChainKHR
            | Op::UntypedPtrAccessChainKHR
            | Op::UntypedInBoundsPtrAccessChainKHR
            | Op::RawAccessChainNV
            | Op::ImageTexelPointer
            | Op::SampledImage
            | Op::Image
            | Op::ConvertUToAccelerationStructureKHR
            | Op::ConvertUToPtr
            | Op::Bitcast
            | Op::CompositeExtract
            | Op::CopyObject
            | Op::Select
            | Op::Undef => true,
            _ => false,
        }
    }

    /// Loads `value` from its variable, which is made, and filled in node `home`, on first need.
    fn carry(&mut self, value: Id, home: NodeId, code: &mut Vec<u32>) -> Result<Id> {
        let slot = match self.slots.get(&value) {
            Some(&slot) => slot,
            None => {
                let slot = self.new_slot(value)?;
                let mut store_code = std::mem::take(&mut self.store_code);
                let start = store_code.len();
                self.store(slot, value, &mut store_code);
                self.stores.push((home, start..store_code.len()));
                self.store_code = store_code;
                *self.slots.entry(value).or_insert(slot)
            }
        };
        let copy = self.globals.new_id();
        let kept = [Decoration::RelaxedPrecision, Decoration::NonUniform];
        self.globals.copy_decorations(value, copy, Some(&kept));
        self.load(slot, copy, code);
        Ok(copy)
    }

    /// A variable for values like this one.
    pub fn new_slot(&mut self, value: Id) -> Result<Slot> {
        let Some(declaration) = self.module.type_of(value) else {
            bail!("%{value} is not a value of a known type");
        };
        let value_type = declaration.word(1);
        ensure!(
            !self.globals.is_opaque(value_type) && !declaration.is(Op::TypeVoid),
            "%{value} would have to pass through a merge, but can be neither stored nor computed again"
        );
        let widening = self.widening(declaration);
        let pointer = (self.globals).local_pointer_type(widening.map_or(value_type, |it| it.1));
        let variable = self.globals.new_id();
        put(
            &mut self.variables,
            Op::Variable,
            &[pointer, variable, StorageClass::Function as u32],
        );
        (self.globals).copy_decorations(value, variable, Some(&[Decoration::RelaxedPrecision]));
        if self.holds_device_address(declaration) {
            self.globals.decorate(variable, Decoration::AliasedPointer);
        }
        Ok(Slot {
            variable,
            value_type,
            widening,
        })
    }

    fn holds_device_address(&self, mut declaration: Instruction<'m>) -> bool {
        while declaration.is(Op::TypeArray)
            && let Some(element) = self.module.definition(declaration.word(2))
            && element.offset < declaration.offset
        {
            declaration = element;
        }
        declaration.is(Op::TypePointer)
            && declaration.word(2) == StorageClass::PhysicalStorageBuffer as u32
    }

    fn widening(&mut self, declaration: Instruction<'m>) -> Option<(Op, Id)> {
        let is_vector = declaration.is(Op::TypeVector);
        let scalar = match is_vector {
            true => self.module.definition(declaration.word(2))?,
            false => declaration,
        };
        let (conversion, wide) = match (scalar.op(), scalar.word(2)) {
            (Op::TypeInt, 8) if !self.globals.has(Capability::Int8) => {
                (Op::SConvert, self.globals.unsigned_type())
            }
            (Op::TypeInt, 16) if !self.globals.has(Capability::Int16) => {
                (Op::SConvert, self.globals.unsigned_type())
            }
            (Op::TypeFloat, 16) if !self.globals.has(Capability::Float16) => {
                (Op::FConvert, self.globals.declare(Op::TypeFloat, &[32]))
            }
            _ => return None,
        };
        let vector =
            is_vector.then(|| (self.globals).declare(Op::TypeVector, &[wide, declaration.word(3)]));
        Some((conversion, vector.unwrap_or(wide)))
    }

    pub fn store(&mut self, slot: Slot, mut value: Id, code: &mut Vec<u32>) {
        if let Some((conversion, wide)) = slot.widening {
            value = self.compute(conversion, wide, &[value], code);
        }
        put(code, Op::Store, &[slot.variable, value]);
    }

    pub fn load(&mut self, slot: Slot, result: Id, code: &mut Vec<u32>) {
        match slot.widening {
            None => put(code, Op::Load, &[slot.value_type, result, slot.variable]),
            Some((conversion, wide)) => {
                let loaded = self.compute(Op::Load, wide, &[slot.variable], code);
                put(code, conversion, &[slot.value_type, result, loaded]);
            }
        }
    }

    /// Appends an instruction with a new result.
    pub fn compute(&mut self, op: Op, type_id: Id, operands: &[Id], code: &mut Vec<u32>) -> Id {
        let result = self.globals.new_id();
        code.extend([first_word(op, operands.len() + 2), type_id, result]);
        code.extend(operands);
        result
    }
}
