//! Debug information.

use std::path::Path;

use crate::address_map::AddressMap;
use crate::error::Result;
use crate::input::Input;

#[derive(Clone, Debug, Default, clap::Args)]
pub struct DebugOptions {
    /// Copy debug information unchanged, so that it describes only the old code
    #[arg(long = "no-debug-update")]
    pub(crate) no_update: bool,
}

/// What becomes of the sections that aren't loaded.
#[derive(Default)]
pub struct DebugChanges {
    /// New contents by section index. `None` drops the section.
    pub replaced: Vec<(usize, Option<Vec<u8>>)>,
    pub warnings: Vec<String>,
}

impl DebugChanges {
    /// Completes any files that go with the output, which is verified and lies at `written`.
    pub fn finish(self, _written: &Path) -> Result<()> {
        Ok(())
    }
}

/// `output` is `None` in a dry run.
pub fn update(
    input: &Input,
    _map: &AddressMap,
    _output: Option<&Path>,
    options: &DebugOptions,
) -> Result<DebugChanges> {
    let binary = input.program.binary;
    let mut changes = DebugChanges::default();
    if !options.no_update
        && binary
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
    Ok(changes)
}
