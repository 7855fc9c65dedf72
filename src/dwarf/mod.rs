//! Debug information.

use crate::elf::Binary;

/// What becomes of the sections that aren't loaded.
#[derive(Default)]
pub struct DebugChanges {
    /// New contents by section index. `None` drops the section.
    pub replaced: Vec<(usize, Option<Vec<u8>>)>,
    pub warnings: Vec<String>,
}

pub fn update(binary: &Binary) -> DebugChanges {
    let mut changes = DebugChanges::default();
    if binary
        .sections
        .iter()
        .any(|section| section.is(".debug_info") || section.is(".zdebug_info"))
    {
        changes
            .warnings
            .push("debug information describes only the old code".to_owned());
    }
    if let Some(index) = binary
        .sections
        .iter()
        .position(|section| section.is(".gnu_debuglink"))
    {
        changes.replaced.push((index, None));
        changes.warnings.push("the link to the separate debug file is dropped, as that file describes only the old code".to_owned());
    }
    changes
}
