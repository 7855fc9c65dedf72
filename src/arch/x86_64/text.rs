//! Instructions as text, in Intel's syntax.

use iced_x86::{Decoder, DecoderOptions, Formatter, Instruction, IntelFormatter, OpKind};

use crate::arch::AssemblyLine;
use crate::ir::Condition;

pub fn disassemble(code: &[u8], address: u64) -> Vec<AssemblyLine> {
    let mut formatter = IntelFormatter::new();
    let options = formatter.options_mut();
    options.set_hex_prefix("0x");
    options.set_hex_suffix("");
    options.set_uppercase_hex(false);
    options.set_branch_leading_zeros(false);
    options.set_show_branch_size(false);
    options.set_space_after_operand_separator(true);
    let line = |raw: Instruction| {
        let mut text = String::with_capacity(32);
        formatter.format(&raw, &mut text);
        let target = match raw.op0_kind() {
            OpKind::NearBranch64 => Some(raw.near_branch64()),
            _ => raw
                .is_ip_rel_memory_operand()
                .then(|| raw.ip_rel_memory_address()),
        };
        AssemblyLine {
            address: raw.ip(),
            text,
            target,
        }
    };
    Decoder::with_ip(64, code, address, DecoderOptions::NONE)
        .into_iter()
        .map(line)
        .collect()
}

pub fn mnemonic(condition: Option<Condition>) -> &'static str {
    const BRANCHES: [&str; 16] = [
        "jo", "jno", "jb", "jae", "je", "jne", "jbe", "ja", "js", "jns", "jp", "jnp", "jl", "jge",
        "jle", "jg",
    ];
    condition.map_or("jmp", |condition| BRANCHES[usize::from(condition.0)])
}
