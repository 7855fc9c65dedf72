//! Samples a command, with its threads and children, into a perf.data file.

mod forecast;
mod memory;
mod ring;
mod sampler;
mod signals;

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Seek, Write};
use std::path::Path;
use std::process::{Child, Command, ExitStatus};

use anyhow::{Context, Result};
use object::read::elf::{FileHeader, ProgramHeader};
use object::{LittleEndian, ReadCache, elf};
use rbolt_profile::cpu::perf::{self, Recording, Trigger, Writer};

use forecast::Forecaster;
use rbolt_common::cleanup::Watch;
use rbolt_common::output_file::OutputFile;
use sampler::Sampler;

/// Samples a second, for each thread that runs.
const DEFAULT_FREQUENCY: u64 = 10_000;

pub struct Outcome {
    pub status: ExitStatus,
    pub trigger: Trigger,
    pub frequency: u64,
    /// What the file holds.
    pub recording: Recording,
}

/// Runs `program` until it ends, whether well or not, and writes `output`. Timer samples `with_state` have registers,
/// stack and a forecast.
pub fn record(
    program: &OsString,
    arguments: &[OsString],
    frequency: Option<u64>,
    with_state: bool,
    output: &Path,
) -> Result<Outcome> {
    let cannot_write = || format!("cannot write {}", output.display());
    let mut file = OutputFile::create(output).with_context(cannot_write)?;
    let limit = sampler::highest_frequency().unwrap_or(u64::MAX);
    let actual_frequency = frequency.unwrap_or(DEFAULT_FREQUENCY).min(limit);
    let mut sampler = Sampler::open(actual_frequency, with_state)?;
    if with_state && sampler.trigger == Trigger::Timer {
        // They hold the program's data.
        file.make_private().with_context(cannot_write)?;
    }
    let mut writer = Writer::new(file.file(), sampler.attributes).with_context(cannot_write)?;

    signals::catch();
    let mut child = (Command::new(program).args(arguments).spawn())
        .with_context(|| format!("cannot run {}", program.display()))?;
    let watch = Watch::workload(child.id());
    let mut forecaster = Forecaster::new();
    let status = follow(&mut child, &mut sampler, &mut forecaster, &mut writer).inspect_err(|_| {
        // The first error is the one to report.
        let _ = child.kill().and_then(|()| child.wait());
    });
    drop(watch);
    let status = status.with_context(cannot_write)?;

    writer.finish(&[]).with_context(cannot_write)?;
    let mut recording = perf::read(file.temporary_path())?;
    recording.objects.retain(|object| !object.counts.is_empty());
    for object in &mut recording.objects {
        // Kernels before 5.12 give no build ids, and later ones only if the note is in memory.
        object.build_id = object.build_id.take().or_else(|| build_id(&object.path));
    }
    (writer.finish(&recording.objects)).with_context(cannot_write)?;
    drop(writer);
    file.finish().with_context(cannot_write)?;
    if frequency.is_some_and(|asked| asked > limit) {
        recording.warnings.push(format!(
            "the setting kernel.perf_event_max_sample_rate lowered the frequency to {limit}"
        ));
    }
    recording.warnings.extend(forecaster.warning());
    Ok(Outcome {
        status,
        trigger: sampler.trigger,
        frequency: actual_frequency,
        recording,
    })
}

fn follow(
    child: &mut Child,
    sampler: &mut Sampler,
    forecaster: &mut Forecaster,
    writer: &mut Writer<impl Write + Seek>,
) -> io::Result<ExitStatus> {
    loop {
        sampler.wait();
        signals::forward(child);
        let status = child.try_wait()?;
        let is_behind = sampler.is_behind();
        // An empty round still tells the reader that nothing earlier is to come.
        writer.append(&sampler.drain(), |process, state| {
            forecaster.branches(process, state, is_behind)
        })?;
        writer.end_round()?;
        if let Some(status) = status {
            return Ok(status);
        }
    }
}

fn build_id(path: &Path) -> Option<Vec<u8>> {
    let file = path.is_absolute().then(|| File::open(path).ok())??;
    let data = &ReadCache::new(file);
    let header = elf::FileHeader64::<LittleEndian>::parse(data).ok()?;
    for segment in header.program_headers(LittleEndian, data).ok()? {
        for note in segment
            .notes(LittleEndian, data)
            .ok()?
            .into_iter()
            .flatten()
        {
            let note = note.ok()?;
            if note.name() == elf::ELF_NOTE_GNU && note.n_type(LittleEndian) == elf::NT_GNU_BUILD_ID
            {
                return Some(note.desc().to_owned());
            }
        }
    }
    None
}
