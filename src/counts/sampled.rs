//! What samplers saw: perf's recordings and BOLT's pre-aggregated form, of the program or of an optimized copy.

use std::path::Path;

use rayon::prelude::*;
use rbolt_profile::cpu::counts::{Arrival, Branch, Counts};
use rbolt_profile::cpu::{perf, pre_aggregated};

use super::load::Loaded;
use super::native::other_architecture;
use super::observed::Walker;
use super::records::{OUTSIDE, Profile, Transfer};
use super::sources::Sources;
use crate::arch;
use crate::base::bytes::hex;
use crate::base::error::{Error, Result};
use crate::elf::{Binary, MappedFile, RBOLT_NOTE};
use crate::ir::Flow;
use crate::ir::FunctionId;
use crate::ir::address_map::{AddressMap, Span};
use crate::lift::Input;
use crate::lift::{Program, lift_function};

/// No real run of straight-line code is this long; such a pair of branches is a recording error.
const RUN_LIMIT: u64 = 1 << 16;
/// A table's load and its jump lie within this many instructions.
const DISPATCH_LIMIT: usize = 64;

/// The file that was sampled.
struct Sampled<'s> {
    binary: &'s Binary<'s>,
    /// For an optimized copy: each span of new code after its address, ascending.
    spans: Vec<(u64, Span)>,
}

impl Sampled<'_> {
    /// The address in the original that `address` stands for.
    fn origin(&self, address: u64) -> u64 {
        let span = self.spans[..self.spans.partition_point(|&(start, _)| start <= address)].last();
        span.filter(|(start, span)| address - start < span.size())
            .map_or(address, |(start, span)| span.origin_at(address - start))
    }

    /// Between old addresses. A copy's test for a usual case stands for its table's load, and the input took that way
    /// by the jump after it.
    fn transfer(&self, program: &Program, from: u64, to: u64, count: u64) -> Transfer {
        let first = (!self.spans.is_empty()).then(|| program.instruction_at(from));
        let in_line = std::iter::successors(first.flatten(), |it| {
            program.instruction_at(Some(it.end()).filter(|_| it.flow == Flow::Next)?)
        });
        let jump = (in_line
            .take(DISPATCH_LIMIT)
            .find(|it| it.flow == Flow::IndirectJump))
        .filter(|jump| !(from..=jump.address).contains(&to));
        let from = jump.map_or(from, |jump| jump.address);
        Transfer { from, to, count }
    }

    /// `address_of` turns the positions in `counts` into this file's addresses.
    fn import(
        &self,
        counts: &Counts,
        address_of: impl Fn(u64) -> Option<u64> + Sync,
        program: &Program,
        profile: &mut Profile,
    ) {
        let origin = |position: Option<u64>| {
            position
                .and_then(&address_of)
                .map_or(OUTSIDE, |address| self.origin(address))
        };
        // A jump that rbolt added leads from an address to itself, or from a promoted call on within its function.
        let is_real = |&Transfer { from, to, .. }: &Transfer| {
            let is_at_call = || {
                program
                    .instruction_at(from)
                    .is_some_and(|it| match it.flow {
                        Flow::Call(stub) => program.imports.slot_of_stub(stub).is_some(),
                        flow => flow == Flow::IndirectCall,
                    })
            };
            let stays = || {
                program.function_at(from) == program.function_at(to)
                    && program.function_entered_at(to).is_none()
            };
            self.spans.is_empty() || (from != to && !(stays() && is_at_call()))
        };
        let transfer = |branch: &Branch| {
            self.transfer(
                program,
                origin(branch.from),
                origin(branch.to),
                branch.count,
            )
        };
        if counts.branches.is_empty() && counts.runs.is_empty() {
            profile.samples.extend(
                counts
                    .samples
                    .iter()
                    .map(|sample| (origin(Some(sample.at)), sample.count)),
            );
            let forecasts = counts.forecasts.iter().map(transfer).filter(is_real);
            profile
                .observed_branches
                .extend(forecasts.map(|forecast| Transfer {
                    to: program.past_linkage_table(forecast.to),
                    ..forecast
                }));
            let walker = Walker {
                program,
                binary: self.binary,
                origin: |address| self.origin(address),
                is_copy: !self.spans.is_empty(),
            };
            profile
                .observed_branches
                .extend(walker.observed_branches(&counts.snapshots, address_of));
            return;
        }
        for branch in &counts.branches {
            if let Some(transfer) = Some(transfer(branch)).filter(is_real) {
                profile.add_branch(program, transfer, branch.mispredictions);
            }
        }

        let mut runs: Vec<_> = counts
            .runs
            .iter()
            .filter_map(|run| {
                let (start, end) = (address_of(run.start)?, address_of(run.end)?);
                let is_return = match run.arrival {
                    Arrival::From(from) => address_of(from)
                        .is_some_and(|from| self.flow_at(from) == Some(Flow::Return)),
                    arrival => arrival != Arrival::Unknown,
                };
                (end.checked_sub(start)? < RUN_LIMIT).then_some((
                    program.function_at(start),
                    start,
                    end,
                    is_return,
                    run.count,
                ))
            })
            .collect();
        runs.sort_unstable();
        let passed: Vec<Vec<Transfer>> = runs
            .par_chunk_by(|a, b| a.0 == b.0)
            .map(|runs| {
                let borders = runs[0]
                    .0
                    .map(|function| block_borders(program, function))
                    .unwrap_or_default();
                runs.iter()
                    .flat_map(|&(_, start, end, is_return, count)| {
                        self.edges_of_run(start..end, is_return, &borders)
                            .into_iter()
                            .map(move |(from, to)| {
                                self.transfer(program, self.origin(from), self.origin(to), count)
                            })
                    })
                    .collect()
            })
            .collect();
        profile
            .jumps
            .extend(passed.into_iter().flatten().filter(is_real));
    }

    fn flow_at(&self, address: u64) -> Option<Flow> {
        Some(
            arch::of(self.binary)
                .decode_one(self.binary.cursor(address)?.rest(), address)
                .flow,
        )
    }

    /// The edges that control passed without a jump. None, if the code shows that it can't have run so.
    fn edges_of_run(
        &self,
        run: std::ops::Range<u64>,
        is_return: bool,
        borders: &[Border],
    ) -> Vec<(u64, u64)> {
        let (mut edges, mut is_possible) = (Vec::new(), true);
        arch::of(self.binary).decode(
            self.binary
                .read(run.start, run.end - run.start)
                .unwrap_or_default(),
            run.start,
            &(0..0),
            &mut |instruction| match instruction.flow {
                Flow::Branch(..) => edges.push((instruction.address, instruction.end())),
                Flow::Jump(_) | Flow::IndirectJump | Flow::Return | Flow::Invalid => {
                    is_possible = false
                }
                _ => {}
            },
        );
        // A run that starts with a return also stands for the way on from the call before it.
        let first =
            borders.partition_point(|border| border.end < run.start + u64::from(!is_return));
        edges.extend(
            borders[first..]
                .iter()
                .take_while(|border| border.next <= run.end)
                .map(|border| (border.last, border.next)),
        );
        if is_possible { edges } else { Vec::new() }
    }
}

/// Where a block runs into the next without a branch.
struct Border {
    last: u64,
    end: u64,
    next: u64,
}

fn block_borders(program: &Program, function: FunctionId) -> Vec<Border> {
    let Ok(cfg) = lift_function(program, function) else {
        return Vec::new();
    };
    let border = |pair: &[crate::ir::Block]| {
        let (block, next) = (&pair[0], &pair[1]);
        let code = program
            .binary
            .read(block.start(), block.origin.end - block.start())?;
        let last = block.origin.end - u64::from(program.arch.fingerprint(code).last_size);
        (block.exit_origin == next.start() && block.origin.end == next.origin.start).then_some(
            Border {
                last,
                end: block.origin.end,
                next: next.start(),
            },
        )
    };
    let mut borders: Vec<_> = cfg.blocks.windows(2).filter_map(border).collect();
    borders.sort_by_key(|border| border.end);
    borders
}

pub fn import_pre_aggregated(
    objects: &[pre_aggregated::Object],
    input: &Input,
    loaded: &mut Loaded,
) {
    let binary = input.program.binary;
    let base = if binary.is_position_independent() {
        binary.image().start
    } else {
        0
    };
    let is_ours = |object: &&pre_aggregated::Object| {
        object
            .build_id
            .as_ref()
            .is_none_or(|id| id.eq_ignore_ascii_case(&hex(&binary.identity())))
    };
    for object in objects.iter().filter(is_ours) {
        Sampled {
            binary,
            spans: Vec::new(),
        }
        .import(
            &object.counts,
            |position| position.checked_add(base),
            input.program,
            &mut loaded.profile,
        );
    }
}

pub fn import_recording(
    recording: &perf::Recording,
    input: &Input,
    sources: &Sources,
    loaded: &mut Loaded,
) -> Result<()> {
    let (program, binary) = (input.program, input.program.binary);
    let mut known = arch::ALL.map(|it| it.abi()).into_iter();
    let theirs = known.find(|abi| recording.architecture.as_deref() == Some(abi.host_name));
    if let Some(theirs) = theirs.filter(|abi| abi.machine != binary.abi.machine) {
        return Err(other_architecture(theirs.name, binary));
    }
    let mut is_found = false;
    for object in recording
        .objects
        .iter()
        .filter(|object| !object.counts.is_empty())
    {
        let mut import = |binary: &Binary, spans| {
            Sampled { binary, spans }.import(
                &object.counts,
                |offset| binary.code_address_of(offset),
                program,
                &mut loaded.profile,
            );
            *loaded.own_samples.get_or_insert(0) += object_weight(&object.counts);
            is_found = true;
        };
        let beside_input = object
            .path
            .file_name()
            .map(|name| input.path.with_file_name(name));
        let mut candidates = sources
            .copies
            .iter()
            .chain([&object.path])
            .chain(&beside_input);
        let is_copy =
            candidates.any(|path| with_optimized_copy(path, object, binary, &mut import).is_some());
        let is_input = is_object(object, binary, input.path)
            || (sources.leniency.ignores_build_id && is_namesake(object, input.path));
        if !is_copy && is_input {
            import(binary, Vec::new());
        } else if !is_copy {
            loaded
                .elsewhere
                .push((object.path.clone(), object_weight(&object.counts)));
        }
    }
    if is_found {
        Ok(())
    } else {
        Err(mismatch(recording, input))
    }
}

/// Samples, or failing those branches.
pub fn object_weight(counts: &Counts) -> u64 {
    match counts.samples.is_empty() {
        true => counts
            .branches
            .iter()
            .map(|branch| branch.count)
            .fold(0, u64::saturating_add),
        false => counts
            .samples
            .iter()
            .map(|sample| sample.count)
            .fold(0, u64::saturating_add),
    }
}

fn is_namesake(object: &perf::Object, path: &Path) -> bool {
    let has_name = |path: &Path| path.file_name() == object.path.file_name();
    has_name(path) || path.canonicalize().is_ok_and(|path| has_name(&path))
}

fn is_object(object: &perf::Object, binary: &Binary, path: &Path) -> bool {
    let has_name = || is_namesake(object, path);
    match binary.build_id_note() {
        Some(note) => object.has_build_id(note.content).unwrap_or_else(has_name),
        None => object.build_id.is_none() && has_name(),
    }
}

/// Calls `import` if `path` is the sampled `object`, and rbolt made it from `original`.
fn with_optimized_copy(
    path: &Path,
    object: &perf::Object,
    original: &Binary,
    import: &mut impl FnMut(&Binary, Vec<(u64, Span)>),
) -> Option<()> {
    let file = MappedFile::open(path).ok()?;
    let copy = arch::parse(&file.bytes)
        .ok()
        .filter(|copy| is_object(object, copy, path))?;
    let map = AddressMap::from_note(copy.section(RBOLT_NOTE)?.data)
        .ok()
        .filter(|map| map.input_identity == original.identity())?;
    let mut spans: Vec<_> = map
        .functions
        .iter()
        .flat_map(|function| &function.fragments)
        .flat_map(|fragment| fragment.placed_spans())
        .collect();
    spans.sort_unstable_by_key(|&(address, _)| address);
    import(&copy, spans);
    Some(())
}

fn mismatch(recording: &perf::Recording, input: &Input) -> Error {
    let (name, identity) = (input.path.display(), hex(&input.program.binary.identity()));
    let sampled = || {
        recording
            .objects
            .iter()
            .filter(|object| !object.counts.is_empty())
    };
    let namesake = sampled().find(|object| object.path.file_name() == input.path.file_name());
    let Some(other) =
        namesake.or_else(|| sampled().max_by_key(|object| object_weight(&object.counts)))
    else {
        return Error::profile("the recording has no samples; record a longer run");
    };
    let other_id = other
        .build_id
        .as_deref()
        .map_or_else(|| "unknown".to_owned(), hex);
    Error::profile(format!(
        "the recording has no samples of {name} (build id {identity}), but of {} (build id {other_id}); record this build at work for longer, or if it ran as an output of rbolt, name that file with --sampled-binary",
        other.path.display()
    ))
}
