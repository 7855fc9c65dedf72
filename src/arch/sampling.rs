//! What timer samples say of how often code runs. Nothing but speed rests on it.

use rbolt_profile::cpu::counts::Snapshot;

use crate::ir::Condition;
use crate::unwind::Frame;

/// The time of an instruction that reads memory, a call, and any other, in average instructions.
pub(super) const LOAD_TIME: f64 = 2.5;
pub(super) const CALL_TIME: f64 = 1.2;
pub(super) const PLAIN_TIME: f64 = 0.7;
/// Things are more often different than equal, and seldom negative.
pub(super) const EQUAL_CHANCE: f64 = 0.4;
pub(super) const NEGATIVE_CHANCE: f64 = 0.16;

/// Gives what a number of bytes at an address held when the sample was taken.
pub type Memory<'m> = &'m dyn Fn(u64, usize) -> Option<u64>;

pub trait Sampling {
    /// Calls `visit` with each instruction's address, and the time, in average instructions, for which a timer reports
    /// that address. For the first, that is `arrival`.
    fn reported_times(
        &self,
        code: &[u8],
        address: u64,
        arrival: f64,
        visit: &mut dyn FnMut(u64, f64),
    );

    /// That `condition` holds, if nothing else is known.
    fn chance(&self, condition: Condition) -> f64;

    fn has_emulator(&self) -> bool {
        false
    }

    /// Without one, a sample's registers and stack go unused.
    fn emulator<'m>(
        &self,
        _snapshot: &Snapshot,
        _memory: Memory<'m>,
    ) -> Option<Box<dyn Emulator + 'm>> {
        None
    }
}

/// Runs code from a sample's state, for as long as that state decides where control goes.
pub trait Emulator {
    /// Of the next instruction.
    fn address(&self) -> u64;

    /// Runs the instruction that `code` starts with.
    fn step(&mut self, code: &[u8]) -> Step;

    /// Follows the call that was just stepped.
    fn enter(&mut self, callee: u64);

    /// Forgets what a call that isn't followed may have changed.
    fn skip_call(&mut self);

    /// Skips the rest of the innermost call that was followed. `None` if there is none.
    fn abandon_call(&mut self) -> Option<()>;

    /// Runs a return instruction. `None` if the return address is unknown.
    fn return_now(&mut self) -> Option<()>;

    /// Skips the rest of the function, whose frame this is. `None` if the return address is unknown.
    fn unwind(&mut self, frame: &Frame) -> Option<()>;
}

/// What one instruction did.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    Next,
    /// A direct jump.
    Jump,
    /// A conditional branch or an indirect jump, whose way was known.
    Choice,
    /// A call, and its target if that is known. Control is now at the return address; see [`Emulator::enter`].
    Call(Option<u64>),
    /// Control has not moved; see [`Emulator::return_now`].
    Return,
    /// An instruction after which the way is unknown. Control has not moved.
    Stop,
}
