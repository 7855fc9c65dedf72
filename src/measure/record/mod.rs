//! Samples a command or running processes, with their threads and children, into a perf.data file.

mod forecast;
mod memory;
mod ring;
mod running;
mod sampler;
mod signals;
mod survey;

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Seek, Write};
use std::path::Path;
use std::process::{Command, ExitStatus};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use object::read::elf::{FileHeader, ProgramHeader};
use object::{LittleEndian, ReadCache, elf};
use rbolt_profile::cpu::perf::{self, Recording, Trigger, Writer};

use forecast::Forecaster;
use rbolt_common::cleanup::Family;
use rbolt_common::cleanup::processes::is_running;
use rbolt_common::output_file::OutputFile;
use sampler::Sampler;
pub use survey::Survey;

/// Samples a second, for each thread that runs.
const DEFAULT_FREQUENCY: u64 = 10_000;

pub struct Request<'r> {
    /// A program and its arguments, or nothing. With `processes` it is not sampled, and only sets the time.
    pub command: &'r [OsString],
    pub processes: &'r [i32],
    pub duration: Option<Duration>,
    pub frequency: Option<u64>,
    /// Whether timer samples have registers, stack and a forecast.
    pub with_state: bool,
    pub output: &'r Path,
}

pub struct Outcome {
    /// `None` if there was no command, or its time ran out.
    pub status: Option<ExitStatus>,
    /// Whether the command left processes running, whose further work is not recorded.
    pub left_daemons: bool,
    pub trigger: Trigger,
    pub frequency: u64,
    /// What the file holds.
    pub recording: Recording,
}

/// Writes the file however the command ends.
pub fn record(request: &Request) -> Result<Outcome> {
    let Request {
        frequency,
        with_state,
        output,
        ..
    } = *request;
    let cannot_write = || format!("cannot write {}", output.display());
    let mut file = OutputFile::create(output).with_context(cannot_write)?;
    let limit = sampler::highest_frequency().unwrap_or(u64::MAX);
    let actual_frequency = frequency.unwrap_or(DEFAULT_FREQUENCY).min(limit);
    let attached = running::with_descendants(request.processes)?;
    let with_state = with_state && crate::arch::host().is_some_and(|it| it.has_emulator());
    let mut sampler = Sampler::open(actual_frequency, with_state, request.processes.is_empty())?;
    if with_state && sampler.trigger == Trigger::Timer {
        // They hold the program's data.
        file.make_private().with_context(cannot_write)?;
    }
    let mut writer = Writer::new(file.file(), sampler.attributes).with_context(cannot_write)?;
    signals::catch();
    for &process in &attached {
        sampler.attach(process)?;
        for mapping in running::mappings(process)? {
            writer.append_mapping(&mapping).with_context(cannot_write)?;
        }
    }

    let start = |(program, arguments): (&OsString, &[OsString])| {
        Family::spawn(Command::new(program).args(arguments))
            .with_context(|| format!("cannot run {}", program.display()))
    };
    let mut family = request.command.split_first().map(start).transpose()?;
    let deadline = request
        .duration
        .and_then(|it| Instant::now().checked_add(it));
    let goes_on = || {
        let has_subject = attached.is_empty() || attached.iter().any(|&it| is_running(it));
        let is_wanted = match &mut family {
            Some(family) => match family.status() {
                None => {
                    signals::forward(family.head());
                    true
                }
                Some(_) => {
                    request.duration.is_some() && !family.heads().is_empty() && !signals::has_come()
                }
            },
            None => has_subject && !signals::has_come(),
        };
        is_wanted && deadline.is_none_or(|deadline| Instant::now() < deadline)
    };
    let mut forecaster = Forecaster::new();
    let followed = follow(goes_on, &mut sampler, &mut forecaster, &mut writer);
    let status = family.as_mut().and_then(Family::status);
    let stops = followed.is_err() || request.duration.is_some();
    let left_daemons = !stops && family.as_mut().is_some_and(|it| !it.heads().is_empty());
    family.filter(|_| stops).map(Family::stop);
    followed.with_context(cannot_write)?;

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
        left_daemons,
        trigger: sampler.trigger,
        frequency: actual_frequency,
        recording,
    })
}

fn follow(
    mut goes_on: impl FnMut() -> bool,
    sampler: &mut Sampler,
    forecaster: &mut Forecaster,
    writer: &mut Writer<impl Write + Seek>,
) -> io::Result<()> {
    loop {
        sampler.wait();
        let (is_last, is_behind) = (!goes_on(), sampler.is_behind());
        // An empty round still tells the reader that nothing earlier is to come.
        writer.append(&sampler.drain(), |process, state| {
            forecaster.branches(process, state, is_behind)
        })?;
        writer.end_round()?;
        if is_last {
            return Ok(());
        }
    }
}

fn build_id(path: &Path) -> Option<Vec<u8>> {
    let file = (path.is_absolute() && path.is_file()).then(|| File::open(path).ok())??;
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
