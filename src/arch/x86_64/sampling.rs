//! Where in a run of code a timer is likely to find the program.
//!
//! An interrupt waits for the oldest unfinished instruction, and reports the next one. So an address gets the samples
//! for the time of the instruction before it, and most of that time goes in waiting for memory.

use iced_x86::{Decoder, DecoderOptions, FlowControl, Mnemonic, OpKind};
use rbolt_profile::cpu::counts::Snapshot;

use super::X86_64;
use super::emulator::Machine;
use super::encode::{EQUAL, NEGATIVE};
use crate::arch::sampling::{CALL_TIME, EQUAL_CHANCE, LOAD_TIME, NEGATIVE_CHANCE, PLAIN_TIME};
use crate::arch::{Emulator, Memory, Sampling};
use crate::ir::Condition;

impl Sampling for X86_64 {
    fn reported_times(
        &self,
        code: &[u8],
        address: u64,
        arrival: f64,
        visit: &mut dyn FnMut(u64, f64),
    ) {
        let mut decoder = Decoder::with_ip(64, code, address, DecoderOptions::NONE);
        let mut raw = iced_x86::Instruction::default();
        let mut time = arrival;
        while decoder.can_decode() {
            decoder.decode_out(&mut raw);
            visit(raw.ip(), time);
            let has_memory = raw.op_kinds().any(|kind| kind == OpKind::Memory)
                && !matches!(raw.mnemonic(), Mnemonic::Lea | Mnemonic::Nop);
            let is_store = raw.op0_kind() == OpKind::Memory
                && matches!(
                    raw.mnemonic(),
                    Mnemonic::Mov
                        | Mnemonic::Movq
                        | Mnemonic::Movsd
                        | Mnemonic::Movaps
                        | Mnemonic::Movups
                        | Mnemonic::Movdqa
                        | Mnemonic::Movdqu
                        | Mnemonic::Vmovups
                        | Mnemonic::Vmovdqu
                );
            time = match raw.flow_control() {
                FlowControl::Call | FlowControl::IndirectCall => CALL_TIME,
                _ if has_memory && !is_store => LOAD_TIME,
                _ => PLAIN_TIME,
            };
        }
    }

    fn chance(&self, condition: Condition) -> f64 {
        match (condition, condition.inverse()) {
            (EQUAL, _) => EQUAL_CHANCE,
            (_, EQUAL) => 1.0 - EQUAL_CHANCE,
            (NEGATIVE, _) => NEGATIVE_CHANCE,
            (_, NEGATIVE) => 1.0 - NEGATIVE_CHANCE,
            _ => 0.5,
        }
    }

    fn has_emulator(&self) -> bool {
        true
    }

    fn emulator<'m>(
        &self,
        snapshot: &Snapshot,
        memory: Memory<'m>,
    ) -> Option<Box<dyn Emulator + 'm>> {
        Some(Box::new(Machine::new(
            snapshot.address,
            snapshot.registers,
            snapshot.flags,
            memory,
        )))
    }
}
