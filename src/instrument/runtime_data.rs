//! The run-time code's constants: the plan, and the names of its files.

use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use super::probes::Probing;
use crate::elf::write::NewSection;
use crate::emit::{Linked, RUNTIME_SECTION};
use crate::error::{Error, Result};
use crate::input::Input;
use crate::profile::plan::{self, Plan};
use crate::profile::standalone::Tail;
use crate::text::printable;
use crate::x86::runtime::named_file::Naming;
use crate::x86::runtime::{Runtime, Text};

/// Leaves room in a file name for the plan's id and a number.
const NAME_LIMIT: usize = 100;

pub struct RuntimeData {
    /// In the order of [`RuntimeData::add_to`].
    texts: [Vec<u8>; 8],
    number_offset: u64,
    naming: Naming,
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
            naming: Naming::InFolder,
        }
    }

    /// `path` is what was given as the folder.
    pub fn named(mut self, naming: Naming, input: &Input, path: &Path) -> Self {
        if naming != Naming::InFolder {
            let [_, plan, warning, ..] = &mut self.texts;
            Tail::append_to(plan, input);
            let path = printable(&path.to_string_lossy()).into_owned();
            *warning = format!(
                "rbolt: warning: can't write a profile to {path}; the program runs on without one\n"
            )
            .into();
        }
        Self { naming, ..self }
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
            naming: self.naming,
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
