//! Reads the journals that the traced processes left into one profile.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{BufReader, ErrorKind};
use std::path::Path;

use anyhow::{Context, Result, bail};
use rbolt_profile::rocm::*;

use rbolt_common::page::number::{count, counted};
use rbolt_common::text::demangle;
use rbolt_tracer::hsa::DEVICE_GPU;
use rbolt_tracer::journal::{self, Record};

pub struct Found {
    pub profile: Profile,
    /// Why some process could not be traced.
    pub refusal: Option<String>,
    device_signals: u64,
}

impl Found {
    pub fn summary(&self) -> String {
        let dispatches = counted(
            self.profile.dispatches.len() as u64,
            "dispatch",
            "dispatches",
        );
        // A process that starts the runtime again is listed again.
        let pids: BTreeSet<_> = self
            .profile
            .processes
            .iter()
            .map(|process| process.pid)
            .collect();
        let processes = counted(pids.len() as u64, "process", "processes");
        match self.device_signals {
            0 => format!("{dispatches} from {processes}"),
            used => format!(
                "{dispatches} from {processes}, {} with device signals",
                count(used)
            ),
        }
    }
}

pub fn read(folder: &Path, warnings: &mut Vec<String>) -> Result<Found> {
    let mut paths = Vec::new();
    for entry in folder.read_dir()? {
        paths.push(entry?.path());
    }
    paths.retain(|path| {
        path.extension()
            .is_some_and(|extension| extension == journal::EXTENSION)
    });
    paths.sort();
    let mut reader = Reader {
        builder: Builder::default(),
        warnings,
        refusal: None,
        device_signals: 0,
    };
    for path in paths {
        reader
            .read(&path)
            .with_context(|| format!("can't read the trace in {}", path.display()))?;
    }
    Ok(Found {
        profile: reader.builder.finish(),
        refusal: reader.refusal,
        device_signals: reader.device_signals,
    })
}

fn this_machine() -> Machine {
    let read = |path: &str| {
        std::fs::read_to_string(path)
            .unwrap_or_default()
            .trim()
            .to_owned()
    };
    let kernel = |name: &str| read(&format!("/proc/sys/kernel/{name}"));
    Machine {
        machine_id: read("/etc/machine-id"),
        system_name: kernel("ostype"),
        hostname: kernel("hostname"),
        release: kernel("osrelease"),
        version: kernel("version"),
        hardware_name: std::env::consts::ARCH.to_owned(),
        domain_name: kernel("domainname"),
    }
}

struct Reader<'a> {
    builder: Builder,
    warnings: &'a mut Vec<String>,
    refusal: Option<String>,
    device_signals: u64,
}

impl Reader<'_> {
    fn warn(&mut self, warning: String) {
        if !self.warnings.contains(&warning) {
            self.warnings.push(warning);
        }
    }

    fn read(&mut self, path: &Path) -> Result<()> {
        let mut input = BufReader::new(File::open(path)?);
        let mut record = Record::default();
        let (mut pid, mut totals, mut description) = (0, None, None);
        let process = ProcessId::new(self.builder.processes.len());
        let (first_agent, first_dispatch) =
            (self.builder.agents.len(), self.builder.dispatches.len());
        loop {
            match record.read(&mut input) {
                Err(error) if error.kind() == ErrorKind::UnexpectedEof => break,
                result => result?,
            }
            match (record.kind, &record.numbers[..], &record.texts[..]) {
                (journal::PROCESS, &[journal::VERSION, id, parent], [command]) => {
                    pid = id;
                    description = Some(Process {
                        pid,
                        parent_pid: Some(parent),
                        command: command.clone(),
                        machine: this_machine(),
                        ..Process::default()
                    });
                }
                (journal::REFUSAL, [], [reason]) => {
                    self.refusal = Some(reason.clone());
                    return Ok(());
                }
                (journal::NOTE, [], [note]) => self.warn(note.clone()),
                (journal::END, &[submitted, used, set_aside], []) => {
                    totals = Some([submitted, used, set_aside])
                }
                _ => {
                    // A process is added once it has something to show.
                    description
                        .take()
                        .map(|description| self.builder.add_process(description));
                    if process.index() == self.builder.processes.len() {
                        bail!("it doesn't start with a process");
                    }
                    self.add(process, &record, first_agent, path)?;
                }
            }
        }
        let recorded = &mut self.builder.dispatches[first_dispatch..];
        recorded.sort_unstable_by_key(|dispatch| dispatch.id);
        let recorded = recorded.len() as u64;
        if path.with_extension(journal::FAILURE_EXTENSION).exists() {
            self.warn(format!("the trace of process {pid} is cut short: its records could not be written; is TMPDIR full?"));
        } else {
            self.check_totals(pid, recorded, totals);
        }
        Ok(())
    }

    fn check_totals(&mut self, pid: u64, recorded: u64, totals: Option<[u64; 3]>) {
        let Some([submitted, used, set_aside]) = totals else {
            return self.warn(format!(
                "process {pid} did not run its exit handlers, so dispatches that it had not waited for may be missing"
            ));
        };
        self.device_signals += used;
        if submitted > recorded {
            let missing = counted(submitted - recorded, "dispatch", "dispatches");
            self.warn(format!("{missing} of process {pid} had not finished when it ended; the trace leaves them out"));
        }
        if set_aside > 0 {
            let signals = counted(set_aside, "device signal", "device signals");
            self.warn(format!("{signals} of process {pid} held an unexpected value; those times come from the runtime"));
        }
    }

    fn add(
        &mut self,
        process: ProcessId,
        record: &Record,
        first_agent: usize,
        path: &Path,
    ) -> Result<()> {
        let builder = &mut self.builder;
        match (record.kind, &record.numbers[..], &record.texts[..]) {
            (journal::AGENT, &[handle, node, device], [name, product]) => {
                let kind = if device == u64::from(DEVICE_GPU) {
                    AgentKind::Gpu
                } else {
                    AgentKind::Cpu
                };
                let earlier = builder.agents[first_agent..]
                    .iter()
                    .filter(|agent| agent.kind == kind)
                    .count();
                let agent = builder.agent(process, handle);
                builder[agent] = Agent {
                    process,
                    kind,
                    node,
                    logical_index: node,
                    type_index: Some(earlier as u64),
                    name: name.clone(),
                    product_name: product.clone(),
                    ..Agent::default()
                };
            }
            (journal::CODE_OBJECT, &[id, agent, load_base, load_size, load_delta], [uri, copy]) => {
                let object = builder.code_object(process, id);
                builder[object] = CodeObject {
                    process,
                    id,
                    agent: (agent != 0).then(|| builder.agent(process, agent)),
                    uri: uri.clone(),
                    load_base,
                    load_size,
                    load_delta,
                    snapshot: (!copy.is_empty()).then(|| path.with_file_name(copy)),
                    details: String::new(),
                };
            }
            (
                journal::KERNEL,
                &[id, object, descriptor, size, alignment, group, private],
                [symbol],
            ) => {
                let kernel = builder.kernel(process, id);
                builder[kernel] = Kernel {
                    process,
                    id,
                    code_object: (object != 0).then(|| builder.code_object(process, object)),
                    symbol: symbol.clone(),
                    descriptor: Some(descriptor),
                    argument_size: Some(size),
                    argument_alignment: Some(alignment),
                    group_segment_size: Some(group),
                    private_segment_size: Some(private),
                    name: demangle(symbol.strip_suffix(".kd").unwrap_or(symbol)),
                    ..Kernel::default()
                };
            }
            (
                journal::DISPATCH,
                &[
                    id,
                    agent,
                    queue,
                    thread,
                    start,
                    end,
                    kernel,
                    private,
                    group,
                    wide,
                    high,
                    deep,
                    x,
                    y,
                    z,
                ],
                [],
            ) => {
                let launch = Launch {
                    process,
                    agent: builder.agent(process, agent),
                    kernel: builder.kernel(process, kernel),
                    queue,
                    thread,
                    private_segment_size: private,
                    group_segment_size: group,
                    workgroup: [wide, high, deep],
                    grid: [x, y, z],
                    ..Launch::default()
                };
                let launch = builder.launch(launch);
                builder.add_dispatch(Dispatch {
                    id,
                    correlation: id,
                    external_correlation: 0,
                    start,
                    end,
                    launch,
                    traced: true,
                    has_counters: false,
                });
            }
            (kind, ..) => bail!("it has a malformed record of kind {kind}"),
        }
        Ok(())
    }
}
