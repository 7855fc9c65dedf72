//! Decodes the input's code in a straight line, starting afresh at each function and each gap between two.

use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;

use iced_x86::{Decoder, DecoderOptions, FlowControl, Instruction, Mnemonic, OpKind, Register};
use rayon::prelude::*;
use rustc_hash::FxHashSet;

use super::{Census, Kind, Reference};

const STRETCHES_PER_TASK: usize = 512;

struct Stretch {
    code: Range<u64>,
    is_function: bool,
}

/// What a stretch leaves before the code that follows it.
#[derive(Clone, Copy, PartialEq)]
enum Ending {
    /// It holds nothing but padding.
    Blank,
    /// An instruction that control doesn't pass, or needn't; and perhaps padding.
    Closed,
    Open,
}

struct Sweeper<'s> {
    census: &'s Census<'s>,
    /// The places of the numbers that are addresses of code, if relocations tell.
    addresses: Option<&'s FxHashSet<u64>>,
    /// The numbers that could be addresses.
    absolute: Range<u64>,
    found: Found,
}

#[derive(Default)]
struct Found {
    references: Vec<Reference>,
    anchors: Vec<u64>,
    tables: Vec<u64>,
    takers: Vec<(u64, u64)>,
    patch_sites: Vec<u64>,
    stray_calls: Vec<Range<u64>>,
    endings: Vec<Ending>,
}

impl Census<'_> {
    /// Gives the addresses of data that functions take with `lea`, any of which may be a jump table.
    pub(super) fn sweep(
        &mut self,
        addresses: Option<&FxHashSet<u64>>,
        release_pages: &(dyn Fn() + Sync),
    ) -> Vec<u64> {
        let stretches = self.stretches();
        let loads = self.old.loads.iter().map(|load| load.vm_range());
        let absolute = loads
            .reduce(|all, next| all.start.min(next.start)..all.end.max(next.end))
            .filter(|_| self.old.is_fixed())
            .map_or(0..0, |all| all.start as u64..all.end as u64);
        let sweep_some = |(number, stretches): (usize, &[Stretch])| {
            if number % 64 == 63 {
                release_pages();
            }
            let mut sweeper = Sweeper {
                census: self,
                addresses,
                absolute: absolute.clone(),
                found: Found::default(),
            };
            for stretch in stretches {
                let ending = sweeper.stretch(stretch);
                sweeper.found.endings.push(ending);
            }
            sweeper.found
        };
        let tasks: Vec<_> = (stretches.par_chunks(STRETCHES_PER_TASK))
            .enumerate()
            .map(sweep_some)
            .collect();
        let (mut tables, mut endings) = (Vec::new(), Vec::new());
        for mut found in tasks {
            self.references.append(&mut found.references);
            self.anchors.append(&mut found.anchors);
            self.takers.append(&mut found.takers);
            self.patch_sites.append(&mut found.patch_sites);
            self.stray_calls.append(&mut found.stray_calls);
            tables.append(&mut found.tables);
            endings.append(&mut found.endings);
        }
        let (mut open_at, mut sections) = (None, self.old.own_code().peekable());
        for (stretch, ending) in stretches.iter().zip(endings) {
            while sections
                .next_if(|it| it.start <= stretch.code.start)
                .is_some()
            {
                open_at = None;
            }
            let is_crowded = open_at == Some(stretch.code.start);
            self.crowded
                .extend(is_crowded.then_some(stretch.code.start));
            let is_open = ending == Ending::Open || (ending == Ending::Blank && is_crowded);
            open_at = is_open.then_some(stretch.code.end);
        }
        tables
    }

    fn stretches(&self) -> Vec<Stretch> {
        let mut stretches = Vec::new();
        let mut add = |code: Range<u64>, is_function| {
            stretches.extend((!code.is_empty()).then_some(Stretch { code, is_function }));
        };
        for section in self.old.own_code() {
            let before = |end| self.functions.partition_point(|code| code.start < end);
            let mut next = section.start;
            for code in &self.functions[before(section.start)..before(section.end)] {
                add(next..code.start, false);
                add(code.clone(), true);
                next = code.end;
            }
            add(next..section.end, false);
        }
        stretches
    }
}

impl Sweeper<'_> {
    fn stretch(&mut self, stretch: &Stretch) -> Ending {
        let (census, start) = (self.census, stretch.code.start);
        let bytes = census.old.range(stretch.code.clone());
        let Some((bytes, first)) = bytes.zip(census.old.offset_of(start)) else {
            return Ending::Open;
        };
        if stretch.is_function {
            census.landings.set(first);
        }
        let mut decoder = Decoder::with_ip(64, bytes, start, DecoderOptions::NONE);
        let (mut instruction, mut ending) = (Instruction::default(), Ending::Blank);
        // Starts are gathered a word at a time, as an atomic step for each would cost as much as decoding.
        let (mut word, mut starts) = (first / 64, 0);
        while decoder.can_decode() {
            let offset = first + decoder.position() as u64;
            if offset / 64 != word {
                census.starts.0[word as usize].fetch_or(starts, Relaxed);
                (word, starts) = (offset / 64, 0);
            }
            starts |= 1 << (offset % 64);
            decoder.decode_out(&mut instruction);
            match instruction.mnemonic() {
                Mnemonic::Nop => {
                    let rest = &bytes[(instruction.ip() - start) as usize..];
                    let end = instruction.next_ip();
                    let is_site = stretch.is_function
                        && end % 8 != 0
                        && matches!(rest, [0x0f, 0x1f, 0x44, 0, 0, _, ..])
                        && census.old.decode(end).mnemonic() != Mnemonic::Nop;
                    self.found
                        .patch_sites
                        .extend(is_site.then_some(instruction.ip()));
                    continue;
                }
                Mnemonic::Int3 if !stretch.is_function => continue,
                _ => {}
            }
            let goes_on = matches!(
                instruction.flow_control(),
                FlowControl::Next | FlowControl::ConditionalBranch
            );
            let is_open =
                !stretch.is_function || (goes_on && instruction.mnemonic() != Mnemonic::Hlt);
            ending = if is_open {
                Ending::Open
            } else {
                Ending::Closed
            };
            if instruction.op0_kind() == OpKind::NearBranch64 {
                let target = instruction.near_branch_target();
                census.land(target);
                if !stretch.is_function
                    && instruction.is_call_near()
                    && census.is_function_start(target)
                {
                    self.found
                        .stray_calls
                        .push(instruction.ip()..instruction.next_ip() + 1);
                }
            } else if instruction.memory_base() == Register::RIP || !self.absolute.is_empty() {
                self.operands(&decoder, &instruction, stretch.is_function);
            }
        }
        census.starts.0[word as usize].fetch_or(starts, Relaxed);
        ending
    }

    fn operands(&mut self, decoder: &Decoder, instruction: &Instruction, is_function: bool) {
        let displacement = instruction.memory_displacement64();
        let is_relative = instruction.memory_base() == Register::RIP;
        let is_taken = matches!(
            instruction.mnemonic(),
            Mnemonic::Lea | Mnemonic::Prefetchit0 | Mnemonic::Prefetchit1
        );
        let offsets = || decoder.get_constant_offsets(instruction);
        if is_relative
            || (instruction.memory_displ_size() >= 4 && self.absolute.contains(&displacement))
        {
            let place = instruction.ip() + offsets().displacement_offset() as u64;
            let kind = if is_taken {
                Kind::Operand
            } else {
                Kind::Access
            };
            self.note(
                instruction,
                displacement,
                place,
                kind,
                is_relative,
                is_function,
            );
            if is_function && is_relative && is_taken {
                let is_data = self.census.function_at(displacement).is_none();
                self.found.tables.extend(is_data.then_some(displacement));
            } else if is_relative && !is_taken {
                self.note_slot(instruction, displacement);
            }
        }
        let last = instruction.op_count().saturating_sub(1);
        if matches!(
            instruction.op_kind(last),
            OpKind::Immediate32 | OpKind::Immediate32to64 | OpKind::Immediate64
        ) && self.absolute.contains(&instruction.immediate(last))
        {
            let place = instruction.ip() + offsets().immediate_offset() as u64;
            let number = instruction.immediate(last);
            self.note(
                instruction,
                number,
                place,
                Kind::Operand,
                false,
                is_function,
            );
        }
    }

    fn note(
        &mut self,
        instruction: &Instruction,
        target: u64,
        place: u64,
        kind: Kind,
        is_relative: bool,
        is_function: bool,
    ) {
        let Some(code) = self.census.function_at(target) else {
            return self.found.anchors.push(target);
        };
        let is_sure = match self.addresses {
            _ if is_relative || !is_function => is_function,
            Some(places) if places.contains(&place) => true,
            Some(_) => return,
            None => false,
        };
        if kind == Kind::Operand && code.start == target {
            self.found.takers.push((instruction.ip(), target));
        }
        self.found.references.push(Reference {
            target,
            place,
            kind: if is_sure { kind } else { Kind::Maybe },
        });
    }

    /// A load of a word that starts out as a function's address takes that address too.
    fn note_slot(&mut self, instruction: &Instruction, slot: u64) {
        if instruction.memory_size().size() != 8 || instruction.flow_control() != FlowControl::Next
        {
            return;
        }
        let stored = self.census.first_pointer(slot);
        if let Some(entry) = stored.filter(|&entry| self.census.is_function_start(entry)) {
            self.found.takers.push((instruction.ip(), entry));
        }
    }
}
