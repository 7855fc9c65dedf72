//! Instructions as text, in Intel's syntax.

use iced_x86::{Decoder, DecoderOptions, Formatter, IntelFormatter, OpKind};

use super::Condition;

pub const JUMP: &str = "jmp";

pub struct Disassembler(IntelFormatter);

pub struct Line {
    pub address: u64,
    pub text: String,
    /// Where it branches to, or the fixed address of its memory operand.
    pub target: Option<u64>,
}

impl Disassembler {
    pub fn new() -> Self {
        let mut formatter = IntelFormatter::new();
        let options = formatter.options_mut();
        options.set_hex_prefix("0x");
        options.set_hex_suffix("");
        options.set_uppercase_hex(false);
        options.set_branch_leading_zeros(false);
        options.set_show_branch_size(false);
        options.set_space_after_operand_separator(true);
        Self(formatter)
    }

    pub fn lines(&mut self, code: &[u8], address: u64) -> impl Iterator<Item = Line> {
        let decoder = Decoder::with_ip(64, code, address, DecoderOptions::NONE);
        decoder.into_iter().map(|instruction| {
            let mut text = String::with_capacity(32);
            self.0.format(&instruction, &mut text);
            let target = match instruction.op0_kind() {
                OpKind::NearBranch64 => Some(instruction.near_branch64()),
                _ => instruction
                    .is_ip_rel_memory_operand()
                    .then(|| instruction.ip_rel_memory_address()),
            };
            Line {
                address: instruction.ip(),
                text,
                target,
            }
        })
    }
}

impl Condition {
    /// Of the branch that is taken when it holds.
    pub fn mnemonic(self) -> &'static str {
        const MNEMONICS: [&str; 16] = [
            "jo", "jno", "jb", "jae", "je", "jne", "jbe", "ja", "js", "jns", "jp", "jnp", "jl",
            "jge", "jle", "jg",
        ];
        MNEMONICS[usize::from(self.0 & 0xf)]
    }
}
