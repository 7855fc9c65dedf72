//! Has the counters set up as the file is loaded. A library's first call may come after its program has forbidden
//! itself the system calls that this takes.

use object::elf::{DT_INIT, PT_DYNAMIC};

use super::probes::Probing;
use crate::elf::{Binary, INITIALIZER_SECTION};
use crate::emit::Linked;
use crate::write::{NewSection, Patch};

/// Points `DT_INIT` at code that runs the check and goes on to the old initializer. `None` if there is none.
pub fn add(binary: &Binary, probing: &Probing, linked: &mut Linked) -> Option<()> {
    let index = binary
        .dynamic
        .iter()
        .rposition(|&(tag, _)| tag == DT_INIT)?;
    let layout = probing.code.layout();
    let (start, check) = (
        probing.runtime + layout.code_size,
        probing.runtime + layout.check,
    );
    let code = probing
        .code
        .initializer(binary, start, check, binary.dynamic[index].1)?;
    debug_assert!(code.len() as u64 <= layout.initializer_size);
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
