//! Where in a run of code a timer is likely to find the program.
//!
//! An interrupt waits for the oldest unfinished instruction, and reports the next one. So an address gets the samples
//! for the time of the instruction before it, and most of that time goes in waiting for memory.

use iced_x86::{Decoder, DecoderOptions, FlowControl, Mnemonic, OpKind};
use rbolt_profile::cpu::counts::Snapshot;

use super::X86_64;
use super::emulator::Machine;
use super::encode::{EQUAL, NEGATIVE};
use crate::arch::{Emulator, Memory, Sampling};
use crate::ir::Condition;

/// The time of an instruction that reads memory, a call, and any other, in average instructions.
const LOAD_TIME: f64 = 2.5;
const CALL_TIME: f64 = 1.2;
const PLAIN_TIME: f64 = 0.7;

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

    /// Things are more often different than equal, and seldom negative.
    fn chance(&self, condition: Condition) -> f64 {
        match (condition, condition.inverse()) {
            (EQUAL, _) => 0.4,
            (_, EQUAL) => 0.6,
            (NEGATIVE, _) => 0.16,
            (_, NEGATIVE) => 0.84,
            _ => 0.5,
        }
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
