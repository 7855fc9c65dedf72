//! What an output says of how it was made.

use std::fmt;
use std::path::Path;

use rbolt_common::page::number::{count, counted};
use rbolt_common::text::printable;
use serde::Serialize;

use crate::arch;
use crate::base::bytes::hex;
use crate::base::error::{Error, Result};
use crate::elf::{HUGE_HEAP_SECTION, HUGE_PAGE_SECTION, MappedFile, RBOLT_NOTE, RUNTIME_SECTION};
use crate::ir::address_map::AddressMap;
use crate::ir::origin::{Origin, ProfileFacts};

const SCHEMA_VERSION: u32 = 1;

#[derive(Serialize)]
pub struct Info {
    schema_version: u32,
    file: String,
    made_by: String,
    /// `optimized`, `shuffled` or `instrumented`; or `rewritten`, if an earlier rbolt didn't say.
    kind: &'static str,
    build_id: String,
    /// Or for an input without one, the hash of its code.
    input_build_id: String,
    functions: usize,
    profile: Option<Profile>,
    shuffle_seed: Option<u64>,
    huge_pages: bool,
    huge_heap: bool,
    search_path: Option<String>,
}

#[derive(Serialize)]
struct Profile {
    fingerprint: String,
    branches: u64,
    samples: u64,
    from_other_build: bool,
}

pub fn fingerprint(facts: &ProfileFacts) -> String {
    format!("{:016x}", facts.fingerprint)
}

impl Info {
    pub fn read(path: &Path) -> Result<Self> {
        Self::of(path, &MappedFile::open(path)?).map_err(|error| error.in_file(path))
    }

    fn of(path: &Path, file: &MappedFile) -> Result<Self> {
        let binary = arch::parse(&file.bytes)?;
        let Some(note) = binary.section(RBOLT_NOTE) else {
            let maker = binary
                .section(".note.bolt_info")
                .or(binary.section(".bolt.org.text"));
            let but = maker.map_or("", |_| ", but llvm-bolt did");
            return Err(Error::unsupported(format!(
                "rbolt did not make it{but}; its build id is {}",
                hex(&binary.identity())
            )));
        };
        let map = AddressMap::from_note(note.data)?;
        let (writer, origin) = (
            AddressMap::makers(note).unwrap_or_default().0,
            Origin::from_notes(note),
        );
        let (kind, facts, shuffle_seed) = match origin {
            Some(Origin::Optimized(facts)) => ("optimized", Some(facts), None),
            Some(Origin::Shuffled { seed }) => ("shuffled", None, Some(seed)),
            _ if binary.section(RUNTIME_SECTION).is_some() => ("instrumented", None, None),
            _ => ("rewritten", None, None),
        };
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        Ok(Self {
            schema_version: SCHEMA_VERSION,
            file: path.display().to_string(),
            made_by: text(writer),
            kind,
            build_id: hex(&binary.identity()),
            input_build_id: hex(&map.input_identity),
            functions: map.functions.len(),
            profile: facts
                .filter(|it| *it != ProfileFacts::default())
                .map(|facts| Profile {
                    fingerprint: fingerprint(&facts),
                    branches: facts.transfers,
                    samples: facts.samples,
                    from_other_build: facts.is_carried_over,
                }),
            shuffle_seed,
            huge_pages: binary.section(HUGE_PAGE_SECTION).is_some(),
            huge_heap: binary.section(HUGE_HEAP_SECTION).is_some(),
            search_path: binary.search_path().map(text),
        })
    }
}

impl fmt::Display for Info {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        writeln!(
            out,
            "{}: {} by {}",
            printable(&self.file),
            self.kind,
            printable(&self.made_by)
        )?;
        let mut line = |label: &str, text: &str| writeln!(out, "  {label:<12}{}", printable(text));
        line("build id", &self.build_id)?;
        line("input", &format!("build id {}", self.input_build_id))?;
        if let Some(Profile {
            fingerprint,
            branches,
            samples,
            from_other_build,
        }) = &self.profile
        {
            let parts = [
                Some(format!("fingerprint {fingerprint}")),
                (*branches != 0)
                    .then(|| counted(*branches, "branch or call", "branches and calls")),
                (*samples != 0).then(|| counted(*samples, "timer sample", "timer samples")),
                from_other_build.then(|| "from another build".to_owned()),
            ];
            line(
                "profile",
                &Vec::from_iter(parts.into_iter().flatten()).join(", "),
            )?;
        }
        self.shuffle_seed
            .iter()
            .try_for_each(|seed| line("seed", &seed.to_string()))?;
        line(
            "functions",
            &format!("{} have new code", count(self.functions as u64)),
        )?;
        if self.huge_pages {
            line(
                "huge pages",
                "it asks for them for its hot code as it is loaded",
            )?;
        }
        if self.huge_heap {
            line("huge heap", "it asks for huge pages for its heap")?;
        }
        self.search_path
            .iter()
            .try_for_each(|path| line("libraries", &format!("sought in {path}")))
    }
}
