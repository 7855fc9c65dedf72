//! A module's words, indexed in place, so that what is not rewritten is copied exactly.

use std::ops::Range;

use anyhow::{Result, bail, ensure};
use rbolt_passes::graph::BlockId;
use rspirv::spirv::{Capability, MAGIC_NUMBER, Op};
use rustc_hash::FxHashMap;

use super::grammar::{self, Grammar};

pub type Id = u32;

pub const HEADER_WORDS: usize = 5;
pub const BOUND_INDEX: usize = 3;

#[derive(Clone, Copy)]
pub struct Instruction<'a> {
    /// In words from the start of the module.
    pub offset: usize,
    pub words: &'a [u32],
}

impl Instruction<'_> {
    pub fn grammar(self) -> Option<&'static Grammar> {
        grammar::look_up(self.words[0] as u16)
    }

    /// An unknown opcode reads as `OpNop`.
    pub fn op(self) -> Op {
        self.grammar().map_or(Op::Nop, |it| it.syntax.opcode)
    }

    pub fn is(self, op: Op) -> bool {
        self.words[0] & 0xffff == op as u32
    }

    /// A word past the end reads as 0, which is no id.
    pub fn word(self, index: usize) -> u32 {
        self.words.get(index).copied().unwrap_or(0)
    }

    pub fn result(self) -> Option<Id> {
        let index = self.grammar()?.result_index;
        (index > 0).then(|| self.word(index))
    }

    pub fn end(self) -> usize {
        self.offset + self.words.len()
    }

    pub fn string(self, index: usize) -> String {
        let bytes = self
            .words
            .iter()
            .skip(index)
            .flat_map(|word| word.to_le_bytes());
        let bytes: Vec<u8> = bytes.take_while(|&byte| byte != 0).collect();
        String::from_utf8_lossy(&bytes).into_owned()
    }

    /// Where the instruction is, for a message.
    pub fn place(self) -> String {
        format!("offset {:#x}", 4 * self.offset)
    }
}

pub fn first_word(op: Op, operand_count: usize) -> u32 {
    (operand_count as u32 + 1) << 16 | op as u32
}

/// Appends an instruction.
pub fn put(code: &mut Vec<u32>, op: Op, operands: &[u32]) {
    code.push(first_word(op, operands.len()));
    code.extend_from_slice(operands);
}

#[derive(Clone, Copy, Default)]
struct Definition {
    /// 0 if the id is not defined.
    offset: u32,
    /// How many of its function's labels there are up to it.
    labels: u32,
}

pub struct Module<'a> {
    pub words: &'a [u32],
    /// From each `OpFunction` to its `OpFunctionEnd`, inclusive.
    pub functions: Vec<Range<usize>>,
    /// Where the names and decorations end, and the types start.
    pub annotations_end: usize,
    pub extended_sets: FxHashMap<Id, String>,
    /// Whether some ids may be defined by instructions that rbolt doesn't know.
    pub has_unknown_opcodes: bool,
    /// By id.
    definitions: Vec<Definition>,
    /// How many blocks the function being indexed has so far.
    block_count: u32,
    /// For each id with a name, the offset of the instruction that gives it.
    names: FxHashMap<Id, usize>,
}

impl<'a> Module<'a> {
    pub fn parse(words: &'a [u32]) -> Result<Self> {
        ensure!(
            words.first() == Some(&MAGIC_NUMBER),
            "it is not a SPIR-V module"
        );
        ensure!(
            words.len() > HEADER_WORDS,
            "the module is cut off in or after its header"
        );
        ensure!(words.len() < 1 << 28, "the module is larger than 1 GiB");
        // SPIR-V's own limit is 2^22, which very large generated modules pass.
        let bound = words[BOUND_INDEX] as usize;
        ensure!(
            bound <= words.len().max(1 << 22),
            "its header gives an id bound of {bound}, beyond SPIR-V's limit"
        );
        let mut module = Self {
            words,
            functions: Vec::new(),
            annotations_end: HEADER_WORDS,
            extended_sets: FxHashMap::default(),
            has_unknown_opcodes: false,
            definitions: vec![Definition::default(); bound],
            block_count: 0,
            names: FxHashMap::default(),
        };
        let mut open_function = None;
        let mut offset = HEADER_WORDS;
        while offset < words.len() {
            match module.index(offset, &mut open_function) {
                Ok(end) => offset = end,
                Err(error) => return Err(module.locate(error, offset, open_function)),
            }
        }
        if open_function.is_some() {
            let error = anyhow::anyhow!("the module ends before OpFunctionEnd");
            return Err(module.locate(error, offset, open_function));
        }
        ensure!(
            !module.functions.is_empty() || module.needs_no_function(),
            "the module has no function; it may be cut off"
        );
        Ok(module)
    }

    /// A library may hold only data, and a module for Arm's graph engine only graphs.
    fn needs_no_function(&self) -> bool {
        let has = |op| self.preamble().any(|it| it.is(op));
        let is_library = (self.preamble())
            .any(|it| it.is(Op::Capability) && it.word(1) == Capability::Linkage as u32);
        has(Op::MemoryModel) && !has(Op::EntryPoint) && (is_library || has(Op::GraphEndARM))
    }

    fn locate(
        &self,
        error: anyhow::Error,
        offset: usize,
        function: Option<usize>,
    ) -> anyhow::Error {
        let error = error.context(format!("offset {:#x}", 4 * offset));
        match function {
            Some(start) => error.context(format!("function {}", self.name(self.at(start).word(2)))),
            None => error,
        }
    }

    /// Takes note of one instruction, and returns its end.
    fn index(&mut self, offset: usize, open_function: &mut Option<usize>) -> Result<usize> {
        let length = (self.words[offset] >> 16) as usize;
        ensure!(length > 0, "an instruction has a length of 0");
        ensure!(
            offset + length <= self.words.len(),
            "an instruction runs past the end of the module"
        );
        let instruction = self.at(offset);
        let Some(grammar) = instruction.grammar() else {
            self.has_unknown_opcodes = true;
            return Ok(instruction.end());
        };
        ensure!(
            length > grammar.required_operands,
            "Op{} has too few operands",
            grammar.syntax.opname
        );
        let op = grammar.syntax.opcode;
        self.block_count = match op {
            Op::Label => self.block_count + 1,
            Op::FunctionEnd => 0,
            _ => self.block_count,
        };
        if let Some(id) = instruction.result() {
            let (offset, labels) = (offset as u32, self.block_count);
            match self.definitions.get_mut(id as usize).filter(|_| id > 0) {
                None => bail!("id %{id} is outside the header's bound"),
                Some(slot) if slot.offset == 0 => *slot = Definition { offset, labels },
                Some(_) => bail!("id %{id} is defined twice"),
            }
        }
        match (op, *open_function) {
            (Op::Function, None) => *open_function = Some(offset),
            (Op::FunctionEnd, Some(start)) => {
                self.functions.push(start..instruction.end());
                *open_function = None;
            }
            (Op::Function, Some(_)) => bail!("another function starts before OpFunctionEnd"),
            (Op::FunctionEnd | Op::Label, None) => bail!("Op{op:?} is outside any function"),
            (Op::ExtInstImport, _) => {
                (self.extended_sets).insert(instruction.word(1), instruction.string(2));
            }
            (Op::EntryPoint, _) => drop(self.names.insert(instruction.word(2), offset)),
            (Op::Name, _) => drop(self.names.insert(instruction.word(1), offset)),
            _ => {}
        }
        let is_header = matches!(
            op,
            Op::MemoryModel | Op::EntryPoint | Op::ExecutionMode | Op::ExecutionModeId
        );
        let is_debug = op.is_debug() && !matches!(op, Op::Line | Op::NoLine);
        let is_early = self.functions.is_empty() && open_function.is_none();
        if is_early && (is_header || is_debug || op.is_annotation()) {
            self.annotations_end = instruction.end();
        }
        Ok(instruction.end())
    }

    pub fn at(&self, offset: usize) -> Instruction<'a> {
        let words = &self.words[offset..][..(self.words[offset] >> 16) as usize];
        Instruction { offset, words }
    }

    pub fn instructions(&self, mut range: Range<usize>) -> impl Iterator<Item = Instruction<'a>> {
        std::iter::from_fn(move || {
            let instruction = self.at(range.next()?);
            range.start = instruction.end();
            Some(instruction)
        })
    }

    pub fn preamble_end(&self) -> usize {
        (self.functions.first()).map_or(self.words.len(), |first| first.start)
    }

    /// Everything before the first function.
    pub fn preamble(&self) -> impl Iterator<Item = Instruction<'a>> {
        self.instructions(HEADER_WORDS..self.preamble_end())
    }

    pub fn definition(&self, id: Id) -> Option<Instruction<'a>> {
        let offset = self.definitions.get(id as usize)?.offset;
        (offset > 0).then(|| self.at(offset as usize))
    }

    /// The block that defines `id`, if it is one of the function in `range`.
    pub fn block_defining(&self, id: Id, range: &Range<usize>) -> Option<BlockId> {
        let Definition { offset, labels } = *self.definitions.get(id as usize)?;
        let block = labels.checked_sub(1).map(BlockId);
        block.filter(|_| range.contains(&(offset as usize)))
    }

    pub fn type_of(&self, value: Id) -> Option<Instruction<'a>> {
        let definition = self.definition(value)?;
        let has_type = definition.grammar()?.result_index == 2;
        self.definition(definition.word(1)).filter(|_| has_type)
    }

    /// An id's debug or entry point name, or else its number.
    pub fn name(&self, id: Id) -> String {
        let instruction = self.names.get(&id).map(|&offset| self.at(offset));
        let name = instruction.map(|it| it.string(if it.is(Op::Name) { 2 } else { 3 }));
        (name.filter(|name| !name.is_empty())).unwrap_or_else(|| format!("%{id}"))
    }
}
