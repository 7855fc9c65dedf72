//! Has the counters set up as the file is loaded. A library's first call may come after its program has forbidden
//! itself the system calls that this takes.

use object::elf::{DT_INIT, PT_DYNAMIC};

use crate::elf::Binary;
use crate::elf::write::{NewSection, Patch};
use crate::emit::{INITIALIZER_SECTION, Linked};
use crate::x86::probe::{BRANCH_MARK, SKIP_RED_ZONE};
use crate::x86::{Field, encode, runtime};

/// The room that the code takes, after the run-time code.
pub const SIZE: u64 = 0x40;

/// Points `DT_INIT` at code that runs the check and goes on to the old initializer. `None` if there is none.
pub fn add(binary: &Binary, runtime: u64, linked: &mut Linked) -> Option<()> {
    let index = binary
        .dynamic
        .iter()
        .rposition(|&(tag, _)| tag == DT_INIT)?;
    let start = runtime + runtime::SIZE;
    let mut code = [BRANCH_MARK, SKIP_RED_ZONE].concat();
    let (check, old) = (runtime + runtime::CHECK, binary.dynamic[index].1);
    for ([opcode, ..], target) in [(encode::CALL, check), (encode::JUMP, old)] {
        code.push(opcode);
        code.extend(&Field::Relative(0).encode(start + code.len() as u64, target)?[..4]);
    }
    let address = binary.segment(PT_DYNAMIC)?.address + 16 * index as u64 + 8;
    let position = linked
        .patches
        .partition_point(|patch| patch.address < address);
    let bytes = start.to_le_bytes();
    linked.patches.insert(
        position,
        Patch {
            address,
            size: 8,
            bytes,
        },
    );
    linked
        .sections
        .insert(0, NewSection::code(INITIALIZER_SECTION, start, code));
    Some(())
}
