//! Reports the branches of a stretch of old code, and the addresses that its operands name.

use iced_x86::{Decoder, FlowControl, Instruction, Mnemonic, OpKind, Register};

use super::decode::{Reader, decoder, extent, stack_move, uses_gs, wide_immediate};
use crate::verify::census::{Ending, Operand, ReferenceKind, Sweep};

/// `nopl 0(%rax,%rax)`, which has a jump's size. Programs and tracers replace it by a jump or a call.
const PATCH_SITE: &[u8] = &[0x0f, 0x1f, 0x44, 0, 0];
/// A `nop` that ends at a multiple of this may be there to align what follows.
const LEAST_ALIGNMENT: u64 = 8;

pub fn sweep(code: &[u8], address: u64, sweep: &mut Sweep) -> Ending {
    let (is_function, is_fixed) = (sweep.is_function, !sweep.absolute.is_empty());
    let mut decoder = decoder(code, address);
    let (mut instruction, mut ending) = (Instruction::default(), Ending::Blank);
    while decoder.can_decode() {
        let position = decoder.position();
        sweep.note_instruction(position);
        decoder.decode_out(&mut instruction);
        match instruction.mnemonic() {
            Mnemonic::Nop => {
                if is_function && is_patch_site(&code[position..], instruction.next_ip(), sweep) {
                    sweep.note_patch_site(instruction.ip());
                }
                continue;
            }
            Mnemonic::Call => sweep.note_any_call(position),
            Mnemonic::Int3 if !is_function => continue,
            _ => {}
        }
        let flow = instruction.flow_control();
        let goes_on = matches!(flow, FlowControl::Next | FlowControl::ConditionalBranch)
            && instruction.mnemonic() != Mnemonic::Hlt;
        ending = match goes_on || !is_function {
            true => Ending::Open,
            false => Ending::Closed,
        };
        if instruction.op0_kind() == OpKind::NearBranch64 {
            match instruction.is_call_near() {
                true => sweep.note_call(extent(&instruction), instruction.near_branch64()),
                false => sweep.note_branch(instruction.near_branch64()),
            }
            continue;
        }
        let names_address = (instruction.memory_base() == Register::RIP || is_fixed)
            && note_operands(&decoder, &instruction, sweep);
        if flow == FlowControl::Next
            && !names_address
            && decoder.can_decode()
            && !needs_a_look(&instruction)
        {
            let flags = || instruction.rflags_read() | instruction.rflags_modified();
            sweep.note_plain(position, sweep.wants_flagless && flags() == 0);
        }
    }
    ending
}

/// Whether the walk has a rule for it, though it only goes on to the next: it counts from `eip`, or concerns probes.
#[inline]
fn needs_a_look(instruction: &Instruction) -> bool {
    instruction.memory_base() == Register::EIP
        || uses_gs(instruction)
        || stack_move(instruction).is_some()
}

/// `rest` starts with a `nop` that ends at `end`.
fn is_patch_site(rest: &[u8], end: u64, sweep: &Sweep) -> bool {
    !end.is_multiple_of(LEAST_ALIGNMENT)
        && rest.len() > PATCH_SITE.len()
        && rest.starts_with(PATCH_SITE)
        && Reader::new(sweep.old).decode(end).mnemonic() != Mnemonic::Nop
}

/// Gives whether it has any.
fn note_operands(decoder: &Decoder, instruction: &Instruction, sweep: &mut Sweep) -> bool {
    let (address, displacement) = (instruction.ip(), instruction.memory_displacement64());
    let is_relative = instruction.memory_base() == Register::RIP;
    let offsets = || decoder.get_constant_offsets(instruction);
    let has_displacement = is_relative
        || (instruction.memory_displ_size() >= 4 && sweep.absolute.contains(&displacement));
    if has_displacement {
        let is_taken = matches!(
            instruction.mnemonic(),
            Mnemonic::Lea | Mnemonic::Prefetchit0 | Mnemonic::Prefetchit1
        );
        sweep.note_operand(Operand {
            instruction: address,
            place: address + offsets().displacement_offset() as u64,
            target: displacement,
            kind: match is_taken {
                true => ReferenceKind::Operand,
                false => ReferenceKind::Access,
            },
            is_relative,
        });
        if is_relative && is_taken {
            sweep.note_table(displacement);
        } else if is_relative
            && instruction.memory_size().size() == 8
            && instruction.flow_control() == FlowControl::Next
        {
            sweep.note_load(address, displacement);
        }
    }
    let immediate = wide_immediate(instruction).filter(|it| sweep.absolute.contains(it));
    if let Some(target) = immediate {
        sweep.note_operand(Operand {
            instruction: address,
            place: address + offsets().immediate_offset() as u64,
            target,
            kind: ReferenceKind::Operand,
            is_relative: false,
        });
    }
    has_displacement || immediate.is_some()
}
