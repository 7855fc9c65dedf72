//! The instructions that instrumentation adds to a function.

use iced_x86::{Code, Decoder, DecoderOptions, Encoder, Register};

use super::decode::Field;

/// The bytes below the stack pointer that a function may use without moving it.
pub const RED_ZONE: i32 = 128;

pub const SKIP_RED_ZONE: &[u8] = &[0x48, 0x8d, 0x64, 0x24, 0x80];
pub const RETURN_OVER_RED_ZONE: &[u8] = &[0x48, 0x8d, 0xa4, 0x24, 0x80, 0, 0, 0];
pub const PUSH_FLAGS: &[u8] = &[0x9c];
pub const POP_FLAGS: &[u8] = &[0x9d];
pub const BRANCH_MARK: &[u8] = &[0xf3, 0x0f, 0x1e, 0xfa];

/// How threads are kept from losing each other's counts.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Sharing {
    /// Each thread has counters of its own, at the base of the `gs` segment. Only one module of a process can do so.
    PerThread,
    /// All threads add to the same counters, with locked instructions.
    Atomic,
}

/// An instruction of a probe, with how far the probe has lowered the stack pointer when it runs.
pub struct Step {
    pub bytes: &'static [u8],
    pub depth: i32,
    /// How its last four bytes address the counter, if they do.
    pub counter: Option<Field>,
}

/// Adds one to a counter.
pub fn increment(sharing: Sharing, keeps_flags: bool) -> &'static [Step] {
    const fn plain(bytes: &'static [u8], depth: i32) -> Step {
        Step {
            bytes,
            depth,
            counter: None,
        }
    }
    const fn own(bytes: &'static [u8], depth: i32) -> Step {
        Step {
            bytes,
            depth,
            counter: Some(Field::Absolute32),
        }
    }
    const fn locked(depth: i32) -> Step {
        Step {
            bytes: &[0xf0, 0x48, 0xff, 0x05, 0, 0, 0, 0],
            depth,
            counter: Some(Field::Relative(0)),
        }
    }
    const SAVED: i32 = RED_ZONE + 8;
    match (sharing, keeps_flags) {
        // incq %gs:counter
        (Sharing::PerThread, false) => {
            const { &[own(&[0x65, 0x48, 0xff, 0x04, 0x25, 0, 0, 0, 0], 0)] }
        }
        // push %rax; mov %gs:counter, %rax; lea 1(%rax), %rax; mov %rax, %gs:counter; pop %rax
        (Sharing::PerThread, true) => {
            const {
                &[
                    plain(SKIP_RED_ZONE, 0),
                    plain(&[0x50], RED_ZONE),
                    own(&[0x65, 0x48, 0x8b, 0x04, 0x25, 0, 0, 0, 0], SAVED),
                    own(
                        &[
                            0x48, 0x8d, 0x40, 0x01, 0x65, 0x48, 0x89, 0x04, 0x25, 0, 0, 0, 0,
                        ],
                        SAVED,
                    ),
                    plain(&[0x58], SAVED),
                    plain(RETURN_OVER_RED_ZONE, RED_ZONE),
                ]
            }
        }
        // lock incq counter(%rip)
        (Sharing::Atomic, false) => const { &[locked(0)] },
        (Sharing::Atomic, true) => {
            const {
                &[
                    plain(SKIP_RED_ZONE, 0),
                    plain(PUSH_FLAGS, RED_ZONE),
                    locked(SAVED),
                    plain(POP_FLAGS, SAVED),
                    plain(RETURN_OVER_RED_ZONE, RED_ZONE),
                ]
            }
        }
    }
}

pub fn push_number(number: u32) -> [u8; 5] {
    let [a, b, c, d] = number.to_le_bytes();
    [0x68, a, b, c, d]
}

/// Pushes the target of the indirect call or jump in `bytes`, once the red zone has been skipped. A displacement
/// that ended the instruction also ends the result.
pub fn push_target(bytes: &[u8]) -> Option<Vec<u8>> {
    let mut raw = Decoder::new(64, bytes, DecoderOptions::NONE).decode();
    raw.set_code(Code::Push_rm64);
    raw.set_has_repne_prefix(false);
    if raw.memory_base() == Register::RSP {
        raw.set_memory_displacement64(raw.memory_displacement64().wrapping_add(RED_ZONE as u64));
        raw.set_memory_displ_size(8);
    }
    let mut encoder = Encoder::new(64);
    encoder.encode(&raw, 0).ok()?;
    Some(encoder.take_buffer())
}
