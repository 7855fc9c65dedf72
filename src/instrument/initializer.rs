//! Has the counters set up as the file is loaded. A library's first call may come after its program has forbidden
//! itself the system calls that this takes.

use object::elf::DT_INIT;

use super::probes::Probing;
use crate::elf::{Binary, INITIALIZER_SECTION};
use crate::emit::{Linked, replace_initializer};
use crate::write::NewSection;

/// Points `DT_INIT` at code that runs the check and goes on to the old initializer. `None` if there is none.
pub fn add(binary: &Binary, probing: &Probing, linked: &mut Linked) -> Option<()> {
    let old = binary.tag(DT_INIT)?;
    let layout = probing.code.layout();
    let (start, check) = (
        probing.runtime + layout.code_size,
        probing.runtime + layout.check,
    );
    let code = probing.code.initializer(binary, start, check, old)?;
    debug_assert!(code.len() as u64 <= layout.initializer_size);
    replace_initializer(binary, start, linked)?;
    linked
        .sections
        .insert(0, NewSection::code(INITIALIZER_SECTION, start, code));
    Some(())
}
