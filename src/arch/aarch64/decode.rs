//! From words to rbolt's instructions.

use std::ops::Range;

use super::make::{NOP, SVC};
use super::pages::{page_of, partners};
use super::word::{SIZE, Word, words};
use super::{AArch64, text};
use crate::arch::{
    AssemblyLine, Decode, FarBranch, Fingerprint, Idiom, PossibleReference, Skimmed,
};
use crate::elf::Binary;
use crate::ir::{Condition, Field, Flow, Instruction, Operand};

/// What lld fills gaps in code with.
const FILLER: u32 = 0xd4d4_d4d4;
/// `mov x8, #139; svc #0`
const SIGNAL_RETURN: [Word; 2] = [Word(0xd280_1168), Word(SVC)];
/// An entry of a PLT jumps within this many instructions of its start.
const STUB_LENGTH: usize = 6;

/// With the operand that a copy must fix, if it has one.
pub fn instruction(word: Word, address: u64) -> Instruction {
    let operand = word.named_address(address).map(|target| Operand {
        target,
        offset: 0,
        field: if word.is_adrp() {
            Field::Page
        } else {
            Field::Near
        },
        is_access: !word.is_adr(),
    });
    // A copy widens a near operand in the register that it loads, so that must be a general one.
    let can_be_copied = !(word.is_adr() || word.is_literal()) || word.uses().replaces != 0;
    let flow = word.flow(address);
    let is_known = flow != Flow::Next || disarm64::decoder::decode(word.0).is_some();
    Instruction {
        address,
        size: SIZE as u8,
        flow: if is_known && can_be_copied {
            flow
        } else {
            Flow::Invalid
        },
        operands: [operand, None],
    }
}

/// For bytes at which no instruction can start.
pub fn misaligned(code: &[u8], address: u64) -> Option<Instruction> {
    let size = code.len().min(SIZE as usize) as u8;
    (!address.is_multiple_of(SIZE) || size < SIZE as u8).then_some(Instruction {
        address,
        size,
        flow: Flow::Invalid,
        operands: [None; 2],
    })
}

/// Whether `words` start with an `adr` of the base that a jump table's entry is added to. That is no label.
fn is_table_base(words: &[Word]) -> bool {
    let adds = |it: &Word| it.is_register_sum() && it.rn() == words[0].rd();
    matches!(words, [base, load, sum, ..] if base.is_adr() && load.is_indexed_access() && adds(sum))
        || matches!(words, [base, sum, ..] if base.is_adr() && adds(sum) && sum.has(21) && sum.bits(10, 3) == 2)
}

/// Each instruction, with the addresses that it completes for operands.
fn decode_all(code: &[u8], start: u64, mut visit: impl FnMut(Instruction)) {
    // Decoding a gap may start at any byte.
    let skipped = code.len().min((start.wrapping_neg() % SIZE) as usize);
    misaligned(&code[..skipped], start)
        .filter(|_| skipped != 0)
        .into_iter()
        .for_each(&mut visit);
    let (code, start) = (&code[skipped..], start + skipped as u64);
    let words: Vec<_> = words(code).collect();
    let mut partners = partners(&words, start).into_iter().peekable();
    for (index, &word) in words.iter().enumerate() {
        let mut instruction = instruction(word, start + SIZE * index as u64);
        if instruction.operands[0].is_some()
            && (page_of(word, instruction.address).is_some() || is_table_base(&words[index..]))
        {
            instruction.operands[0] = None;
        }
        while let Some(partner) = partners.next_if(|it| it.index == index) {
            if instruction.operands[1].is_some() {
                visit(Instruction {
                    flow: Flow::Next,
                    ..instruction
                });
            }
            let operand = Operand {
                target: partner.target,
                offset: 0,
                field: Field::Offset,
                is_access: partner.is_access,
            };
            instruction.operands = [Some(operand), instruction.operands[0]];
        }
        visit(instruction);
    }
    let rest = &code[size_of_val(&words[..])..];
    misaligned(rest, start + (code.len() - rest.len()) as u64)
        .filter(|_| !rest.is_empty())
        .into_iter()
        .for_each(visit);
}

impl Decode for AArch64 {
    fn longest_instruction(&self) -> u64 {
        SIZE
    }

    fn decode_one(&self, code: &[u8], address: u64) -> Instruction {
        misaligned(code, address).unwrap_or_else(|| Instruction {
            operands: [None; 2],
            ..instruction(Word::first_of(code), address)
        })
    }

    fn decode(
        &self,
        code: &[u8],
        address: u64,
        _: &Range<u64>,
        visit: &mut dyn FnMut(Instruction),
    ) {
        decode_all(code, address, visit);
    }

    fn skim(&self, code: &[u8], address: u64, _: &Range<u64>, found: &mut Skimmed) {
        found.reset(code.len());
        decode_all(code, address, |instruction| {
            found
                .starts
                .insert((instruction.address - address) as usize);
            if instruction.flow != Flow::Next || instruction.operands[0].is_some() {
                found.notable.push(instruction);
            }
        });
    }

    /// Decoding can't lose its footing.
    fn possible_references(&self, _: &[u8], _: u64, _: &mut dyn FnMut(PossibleReference)) {}

    fn is_far(&self, _: &Instruction, code: &[u8]) -> bool {
        Word::first_of(code).is(0x7c00_0000, 0x1400_0000)
    }

    fn far_branch_at(&self, binary: &Binary, place: u64) -> Option<FarBranch> {
        let word = Word::at(binary, place);
        (word.is(0x7c00_0000, 0x1400_0000)).then_some(if word.has(31) {
            FarBranch::Call
        } else {
            FarBranch::Jump
        })
    }

    fn is_padding(&self, bytes: &[u8]) -> bool {
        bytes
            .chunks(SIZE as usize)
            .all(|it| matches!(Word::first_of(it).0, 0 | NOP | FILLER))
    }

    fn is_code_padding(&self, bytes: &[u8]) -> bool {
        bytes
            .chunks(SIZE as usize)
            .all(|it| matches!(Word::first_of(it).0, NOP | FILLER))
    }

    fn starts_with(&self, idiom: Idiom, code: &[u8]) -> bool {
        match idiom {
            Idiom::Padding => matches!(Word::first_of(code).0, NOP | FILLER),
            Idiom::SignalReturn => words(code)
                .skip_while(|it| it.0 == NOP)
                .take(2)
                .eq(SIGNAL_RETURN),
            // These matter only where pointers move, or a patch covers several instructions.
            Idiom::JumpStub | Idiom::Thunk => false,
        }
    }

    fn patch_site(&self) -> &'static [u8] {
        &const { NOP.to_le_bytes() }
    }

    fn branch_mark<'c>(&self, code: &'c [u8]) -> Option<&'c [u8]> {
        Word::first_of(code)
            .is_bti()
            .then(|| &code[..SIZE as usize])
    }

    fn return_mark<'c>(&self, code: &'c [u8]) -> Option<&'c [u8]> {
        // Only `bti j` and `bti jc` take a jump. `bti c` starts the next function.
        self.branch_mark(code)
            .filter(|_| Word::first_of(code).has(7))
    }

    /// An entry is `adrp x16; ldr x17, [x16, #offset]; add x16; br x17`, perhaps with a mark and an authentication.
    fn stubs(&self, code: &[u8], address: u64) -> Vec<(u64, u64)> {
        let words: Vec<_> = words(code).collect();
        let stub = |index: usize| {
            let (here, load) = (
                address + SIZE * index as u64,
                words.get(index + 1)?.access()?,
            );
            let page = words[index]
                .named_address(here)
                .filter(|_| load.base == words[index].rd())?;
            let jump = words[index..]
                .iter()
                .take(STUB_LENGTH)
                .find(|it| it.flow(0) == Flow::IndirectJump)?;
            let is_marked = index != 0 && words[index - 1].is_bti();
            let slot = page.wrapping_add_signed(load.offset?);
            (jump.rn() == load.first).then_some((here - SIZE * u64::from(is_marked), slot))
        };
        (0..words.len()).filter_map(stub).collect()
    }

    fn fingerprint(&self, code: &[u8]) -> Fingerprint {
        text::fingerprint(code)
    }

    fn disassemble(&self, code: &[u8], address: u64) -> Vec<AssemblyLine> {
        text::disassemble(code, address)
    }

    fn mnemonic(&self, condition: Option<Condition>) -> &'static str {
        text::mnemonic(condition)
    }
}
