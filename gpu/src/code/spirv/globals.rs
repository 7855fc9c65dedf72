//! The ids, types, constants and decorations that rewritten functions add to a module.

use rspirv::spirv::{Capability, Decoration, Op, StorageClass};
use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::SmallVec;

use super::module::{BOUND_INDEX, HEADER_WORDS, Id, Instruction, Module, put};

/// An opcode and its operands, without the result.
type Key = (Op, SmallVec<[u32; 4]>);

pub struct Globals<'a> {
    module: &'a Module<'a>,
    bound: Id,
    declared: FxHashMap<Key, Id>,
    declarations: Vec<u32>,
    decorations: Vec<u32>,
    decorations_of: FxHashMap<Id, SmallVec<[Instruction<'a>; 1]>>,
    capabilities: FxHashSet<u32>,
    /// The types that no variable may have: images, samplers and the like.
    opaque: FxHashSet<Id>,
    /// The ids of unreachable code, whose names and decorations go with it.
    pub dropped: FxHashSet<Id>,
}

impl<'a> Globals<'a> {
    pub fn new(module: &'a Module<'a>) -> Self {
        let mut globals = Self {
            module,
            bound: module.words[BOUND_INDEX],
            declared: FxHashMap::default(),
            declarations: Vec::new(),
            decorations: Vec::new(),
            decorations_of: FxHashMap::default(),
            capabilities: FxHashSet::default(),
            opaque: FxHashSet::default(),
            dropped: FxHashSet::default(),
        };
        module.preamble().for_each(|it| globals.take_note(it));
        globals
    }

    fn take_note(&mut self, instruction: Instruction<'a>) {
        let (op, words) = (instruction.op(), instruction.words);
        match op {
            Op::Capability => drop(self.capabilities.insert(words[1])),
            Op::Decorate | Op::DecorateId | Op::DecorateString => {
                (self.decorations_of.entry(words[1]).or_default()).push(instruction);
            }
            Op::GroupDecorate => {
                for &target in &words[2..] {
                    (self.decorations_of.entry(target).or_default()).push(instruction);
                }
            }
            Op::TypeBool | Op::TypeInt | Op::TypeFloat | Op::TypeVector | Op::TypePointer => {
                self.declared
                    .entry((op, words[2..].into()))
                    .or_insert(words[1]);
            }
            Op::TypeArray | Op::TypeStruct
                if words[2..].iter().any(|it| self.opaque.contains(it)) =>
            {
                self.opaque.insert(words[1]);
            }
            Op::TypeImage
            | Op::TypeSampler
            | Op::TypeSampledImage
            | Op::TypeAccelerationStructureKHR => {
                self.opaque.insert(words[1]);
            }
            _ => {}
        }
    }

    pub fn new_id(&mut self) -> Id {
        self.bound += 1;
        self.bound - 1
    }

    pub fn has(&self, capability: Capability) -> bool {
        self.capabilities.contains(&(capability as u32))
    }

    pub fn is_opaque(&self, type_id: Id) -> bool {
        self.opaque.contains(&type_id)
    }

    /// Finds or adds a type, or adds a constant once.
    pub fn declare(&mut self, op: Op, operands: &[u32]) -> Id {
        let key = (op, SmallVec::from_slice(operands));
        if let Some(&id) = self.declared.get(&key) {
            return id;
        }
        let (id, mut words) = (self.new_id(), key.1.clone());
        words.insert(usize::from(op == Op::Constant), id);
        put(&mut self.declarations, op, &words);
        self.declared.insert(key, id);
        id
    }

    pub fn unsigned_type(&mut self) -> Id {
        self.declare(Op::TypeInt, &[32, 0])
    }

    pub fn unsigned(&mut self, value: u32) -> Id {
        let type_id = self.unsigned_type();
        self.declare(Op::Constant, &[type_id, value])
    }

    pub fn local_pointer_type(&mut self, pointee: Id) -> Id {
        self.declare(Op::TypePointer, &[StorageClass::Function as u32, pointee])
    }

    pub fn decorate(&mut self, target: Id, decoration: Decoration) {
        put(
            &mut self.decorations,
            Op::Decorate,
            &[target, decoration as u32],
        );
    }

    /// Gives `copy` the decorations of `original`: all of them, or `only` some.
    pub fn copy_decorations(&mut self, original: Id, copy: Id, only: Option<&[Decoration]>) {
        let of = |id| self.decorations_of.get(&id).into_iter().flatten();
        let direct = of(original).flat_map(|instruction| {
            let group = instruction
                .is(Op::GroupDecorate)
                .then(|| instruction.word(1));
            [instruction].into_iter().chain(of(group.unwrap_or(0)))
        });
        for instruction in direct.filter(|it| !it.is(Op::GroupDecorate)) {
            if only.is_none_or(|only| only.iter().any(|&it| it as u32 == instruction.word(2))) {
                self.decorations.extend([instruction.words[0], copy]);
                self.decorations.extend(&instruction.words[2..]);
            }
        }
    }

    /// The module's words up to its first function, with the additions.
    pub fn preamble(&self) -> Vec<u32> {
        let module = self.module;
        let mut words = module.words[..HEADER_WORDS].to_vec();
        words[BOUND_INDEX] = self.bound;
        for instruction in module.instructions(HEADER_WORDS..module.annotations_end) {
            let is_kept = |id: &u32| !self.dropped.contains(id);
            match instruction.op() {
                Op::Name | Op::Decorate | Op::DecorateId | Op::DecorateString
                    if !is_kept(&instruction.word(1)) => {}
                Op::GroupDecorate => {
                    let operands = instruction.words[1..].iter().copied().filter(is_kept);
                    put(&mut words, Op::GroupDecorate, &operands.collect::<Vec<_>>());
                }
                _ => words.extend(instruction.words),
            }
        }
        words.extend(&self.decorations);
        words.extend(&module.words[module.annotations_end..module.preamble_end()]);
        words.extend(&self.declarations);
        words
    }
}
