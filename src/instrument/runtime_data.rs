//! The run-time code's constants: the plan, and the names of its files.

use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use super::probes::Probing;
use crate::elf::write::NewSection;
use crate::emit::{Linked, RUNTIME_SECTION};
use crate::error::{Error, Result};
use crate::profile::plan::{self, Plan};
use crate::text::printable;
use crate::x86::runtime::{Runtime, Text};

/// Leaves room in a file name for the plan's id and a number.
const NAME_LIMIT: usize = 100;

pub struct RuntimeData {
    /// In the order of [`RuntimeData::add_to`].
    texts: [Vec<u8>; 8],
    number_offset: u64,
}

impl RuntimeData {
    pub fn new(plan: &Plan, program: &Path, folder: &Path) -> Self {
        let (id, bytes) = plan.encode();
        let name = program.file_name().unwrap_or_default().as_bytes();
        let stem = [
            &name[..name.len().min(NAME_LIMIT)],
            format!(".{id:016x}.").as_bytes(),
        ]
        .concat();
        let warning = format!(
            "rbolt: warning: can't write a profile of {} to ${} or {}; it runs on without one\n",
            printable(&String::from_utf8_lossy(name)),
            plan::FOLDER_VARIABLE,
            printable(&folder.to_string_lossy())
        );
        let texts = [
            plan::counter_header(id),
            bytes,
            warning.into_bytes(),
            [folder.as_os_str().as_bytes(), b"\0"].concat(),
            [&stem, plan::PLAN_EXTENSION.as_bytes(), b"\0"].concat(),
            [&stem[..], b"0000.counts\0"].concat(),
            b"/proc/self/environ\0".to_vec(),
            format!("{}=", plan::FOLDER_VARIABLE).into_bytes(),
        ];
        Self {
            texts,
            number_offset: stem.len() as u64,
        }
    }

    pub fn size(&self) -> u64 {
        self.texts.iter().map(|text| text.len() as u64).sum()
    }

    /// Adds these constants, and the code that uses them. `state` is the address of its zero-filled data.
    pub fn add_to(
        self,
        linked: &mut Linked,
        probing: &Probing,
        plan: &Plan,
        state: u64,
    ) -> Result<()> {
        let (start, mut next) = (linked.end(), linked.end());
        let [
            header,
            plan_text,
            warning,
            folder,
            plan_name,
            counter_name,
            environment_path,
            variable,
        ] = self.texts.each_ref().map(|text| {
            next += text.len() as u64;
            Text {
                address: next - text.len() as u64,
                size: text.len() as u64,
            }
        });
        let runtime = Runtime {
            sharing: probing.sharing,
            address: probing.runtime,
            state,
            image: plan.image_start..start,
            table_bits: plan.table_bits,
            file_size: plan.file_size(),
            header,
            plan: plan_text,
            warning,
            folder,
            plan_name,
            counter_name,
            number_offset: self.number_offset,
            environment_path,
            variable,
        };
        let code = runtime.assemble().map_err(|_| {
            Error::unsupported(
                "instrumented, it would span more than the 2 GiB that its code can reach",
            )
        })?;
        linked
            .sections
            .insert(0, NewSection::code(RUNTIME_SECTION, probing.runtime, code));
        linked.sections.push(NewSection::constant(
            ".rodata.rbolt.plan",
            start,
            1,
            self.texts.concat(),
        ));
        Ok(())
    }
}
