//! The run-time code's constants: the plan, and the names of its files.

use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use super::probes::Probing;
use crate::arch::{Naming, Runtime, Sharing, Text};
use crate::base::error::{Error, Result};
use crate::counts::plan::{self, Plan};
use crate::counts::standalone::Tail;
use crate::ir::counter_file;
use crate::ir::counter_file::snapshots::Snapshots;
use crate::lift::Input;
use crate::write::NewSection;
use rbolt_common::text::printable;

/// Leaves room in a file name for the plan's id and a number.
const NAME_LIMIT: usize = 100;

pub struct RuntimeData {
    /// In the order of [`RuntimeData::runtime`].
    texts: [Vec<u8>; 9],
    number_offset: u64,
    naming: Naming,
    snapshots: Option<Snapshots>,
}

impl RuntimeData {
    /// It starts with what [`Plan::encode`] gave.
    pub fn new(
        (id, bytes): (u64, Vec<u8>),
        sharing: Sharing,
        snapshots: Option<Snapshots>,
        program: &Path,
        folder: &Path,
    ) -> Self {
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
            plan::counter_header(id, sharing, snapshots.is_some()),
            bytes,
            warning.into_bytes(),
            [folder.as_os_str().as_bytes(), b"\0"].concat(),
            [&stem, plan::PLAN_EXTENSION.as_bytes(), b"\0"].concat(),
            [&stem[..], b"0000.counts\0"].concat(),
            b"/proc/self/environ\0".to_vec(),
            format!("{}=", plan::FOLDER_VARIABLE).into_bytes(),
            b"/proc/self/auxv\0".to_vec(),
        ];
        Self {
            texts,
            number_offset: stem.len() as u64,
            naming: Naming::InFolder,
            snapshots,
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

    pub fn into_section(self, start: u64) -> NewSection {
        NewSection::constant(".rodata.rbolt.plan", start, 1, self.texts.concat())
    }

    /// The code that uses these constants, which lie at `start`; and the size of its zero-filled data, at `state`.
    pub fn runtime(
        &self,
        start: u64,
        probing: &Probing,
        plan: &Plan,
        state: u64,
    ) -> Result<(Vec<u8>, u64)> {
        let mut next = start;
        let [
            header,
            plan_text,
            warning,
            folder,
            plan_name,
            counter_name,
            environment_path,
            variable,
            features_path,
        ] = self.texts.each_ref().map(|text| {
            next += text.len() as u64;
            Text {
                address: next - text.len() as u64,
                size: text.len() as u64,
            }
        });
        let (set_count, set_size) = match probing.sharing {
            Sharing::PerThread | Sharing::Striped => {
                (counter_file::set_count(plan.set_size()), plan.set_size())
            }
            Sharing::Atomic => (1, plan.file_size()),
        };
        let runtime = Runtime {
            sharing: probing.sharing,
            naming: self.naming,
            address: probing.runtime,
            state,
            image: plan.image_start..start,
            table_bits: plan.table_bits,
            set_count,
            set_size,
            snapshots: self.snapshots,
            header,
            plan: plan_text,
            warning,
            folder,
            plan_name,
            counter_name,
            number_offset: self.number_offset,
            environment_path,
            variable,
            features_path,
        };
        let code = probing.code.runtime(&runtime).ok_or_else(|| {
            Error::unsupported(format!(
                "instrumented, it would span more than the {} that its code can reach",
                probing.program.binary.abi.reach
            ))
        })?;
        // A striped counter's offset, and one in the snapshots, is known only to be below a power of two.
        let slack = u64::from(probing.sharing == Sharing::Striped) * set_size;
        let reach = (self.snapshots).map_or(runtime.file_size() + slack, Snapshots::reach);
        let size = reach.next_multiple_of(probing.program.binary.page_size);
        Ok((code, probing.code.layout().state_size + size))
    }
}
