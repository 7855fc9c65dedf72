//! Makes a copy of a program that counts its own edges and indirect calls.
//!
//! It lifts and emits as the optimizer does, with a pass between that adds code. It takes every function, so each graph
//! is dropped as soon as it is assembled.

mod edges;
mod initializer;
mod probes;
mod runtime_data;

use std::path::Path;

use rayon::prelude::*;

use self::probes::Probing;
use self::runtime_data::RuntimeData;
use crate::arch::{Keeping, Naming, Sharing};
use crate::base::FUNCTIONS_PER_JOB;
use crate::base::error::{Error, Result};
use crate::base::rules::Rule;
use crate::counts::plan::{PackedFunction, Plan};
use crate::counts::select::{lift_unless_skipped, no_functions};
use crate::elf::{COUNTER_SECTION, RUNTIME_SECTION};
use crate::emit::{self, CounterUses, Linked, Object, Planned, Setting};
use crate::improve::Reach;
use crate::ir::FunctionId;
use crate::ir::origin::Origin;
use crate::lift::{Input, Program, Purpose, Reason};
use crate::unwind::NewFde;
use crate::write::{NewSection, address_after_additions, first_free_address};

/// Far more pairs of site and target than a run of Clang has.
const TABLE_BITS: std::ops::RangeInclusive<u32> = 12..=19;

pub struct Instrumented {
    pub functions: usize,
    pub probes: u64,
    pub left_alone: Vec<Reason>,
}

pub struct Settings<'s> {
    /// The instrumented program makes the names of its files from this.
    pub place: &'s Path,
    pub naming: Naming,
    pub skip_functions: &'s [String],
    /// Whether threads may run a library at once. If not, it gets quicker probes.
    pub expects_threads: bool,
    pub search_path: Option<&'s [u8]>,
    pub verifies: bool,
}

impl<'s> Settings<'s> {
    pub fn new(place: &'s Path, skip_functions: &'s [String]) -> Self {
        Self {
            place,
            naming: Naming::InFolder,
            skip_functions,
            expects_threads: true,
            search_path: None,
            verifies: true,
        }
    }
}

pub fn add_probes(
    input: &Input,
    settings: &Settings,
    reach: &mut Reach,
) -> Result<(Planned, Instrumented)> {
    let (program, binary) = (input.program, input.program.binary);
    let Settings {
        place,
        naming,
        skip_functions,
        ..
    } = *settings;
    let probing = probing(program, settings)?;
    let (code, layout) = (probing.code, probing.code.layout());
    let (mut objects, uses, mut functions, left_alone) =
        instrument_functions(input, &probing, skip_functions, reach)?;
    let transfers: u64 = functions
        .iter()
        .map(|function| function.expected_transfers)
        .sum();
    let table_bits = (2 * transfers)
        .next_power_of_two()
        .ilog2()
        .clamp(*TABLE_BITS.start(), *TABLE_BITS.end());
    let plan = Plan::new(binary, table_bits, &mut functions);

    // The counters lie past all the rest, so their addresses and the run-time code are filled in after linking.
    let offsets: Vec<_> = (functions
        .iter()
        .map(|it| plan.counter_offset(it.first_counter)))
    .collect();
    let blank_program = vec![u8::MAX; layout.frame_program_size];
    let mut linked = link(&probing, &mut objects, &blank_program)
        .inspect_err(|_| reach.note_failure(program))?;
    objects.into_par_iter().for_each(drop);
    for (function, mapped) in functions.iter_mut().zip(&linked.map.functions) {
        function.locate(mapped.new_entry());
    }
    let encoded = plan.encode(&functions);
    functions.into_par_iter().for_each(drop);
    let data_start = linked.end();
    let has_snapshots = layout.record_with_clock.is_some() && naming == Naming::InFolder;
    let snapshots = Some(plan.snapshots()).filter(|it| has_snapshots && it.are_worthwhile());
    let data = RuntimeData::new(encoded, probing.sharing, snapshots, input.path, place)
        .named(naming, input, place);
    let state = address_after_additions(binary, data_start + data.size());
    let (runtime, zeroed) = data.runtime(data_start, &probing, &plan, state)?;
    let frame_program = code.frame_program(&runtime, program.frames.new_rows());
    linked.replace_frame_program(&blank_program, &frame_program);
    linked.fill_in_counters(binary, &uses, |index| {
        state + layout.state_size + offsets[index]
    })?;

    initializer::add(binary, &probing, &mut linked);
    linked.sections.insert(
        0,
        NewSection::code(RUNTIME_SECTION, probing.runtime, runtime),
    );
    linked.sections.extend([
        data.into_section(data_start),
        NewSection::zeroed(COUNTER_SECTION, state, binary.page_size, zeroed),
    ]);
    let summary = Instrumented {
        functions: uses.len(),
        probes: plan.counter_count,
        left_alone,
    };
    let stale_link = binary
        .sections
        .iter()
        .position(|section| section.is(".gnu_debuglink"))
        .map(|index| (index, None));
    Ok((
        Planned::new(
            program,
            linked,
            stale_link.into_iter().collect(),
            settings.search_path,
            false,
        )?,
        summary,
    ))
}

fn probing<'a>(program: &'a Program<'a>, settings: &Settings) -> Result<Probing<'a>> {
    let (binary, naming) = (program.binary, settings.naming);
    let code = program.arch.probes().ok_or_else(|| {
        Error::unsupported(format!(
            "rbolt can't instrument {} code; use `rbolt record`",
            binary.abi.name
        ))
    })?;
    let has_sets = naming == Naming::InFolder && code.has_sets();
    let is_per_thread = has_sets
        && binary.is_executable()
        && (!program.needs_counter_base(code) || Rule::CounterBase.is_off());
    let sharing = if is_per_thread {
        Sharing::PerThread
    } else if has_sets && settings.expects_threads {
        Sharing::Striped
    } else {
        Sharing::Atomic
    };
    Ok(Probing {
        program,
        code,
        sharing,
        usual_increment: code.increment(sharing, Keeping::Nothing, 0),
        // The run-time code comes first and the zero-filled data last, so probes know where to call.
        runtime: first_free_address(binary),
        watches_forks: is_per_thread || naming == Naming::WithProcessId,
    })
}

fn link<'a>(
    probing: &Probing<'a>,
    objects: &mut [Object<'a>],
    frame_program: &[u8],
) -> Result<Linked> {
    let layout = probing.code.layout();
    let order: Vec<_> = (0..objects.len() as u32).map(|index| (index, 0)).collect();
    let setting = Setting {
        start: probing.runtime + layout.code_size + layout.initializer_size,
        order: &order,
        margin: 0,
        frozen: &[],
        padding_price: f32::INFINITY,
        origin: Origin::Instrumented,
        is_compact: false,
        runtime_frame: Some(NewFde {
            start: probing.runtime,
            size: layout.code_size as u32,
            program: frame_program,
            personality: None,
            lsda: None,
        }),
    };
    emit::link(probing.program, objects, &setting)
}

type Functions<'a> = (
    Vec<Object<'a>>,
    Vec<CounterUses>,
    Vec<PackedFunction>,
    Vec<Reason>,
);

fn instrument_functions<'a>(
    input: &Input<'a>,
    probing: &Probing<'a>,
    skip_functions: &[String],
    reach: &mut Reach,
) -> Result<Functions<'a>> {
    let program = input.program;
    rayon::join(
        || program.are_flags_dead_at_calls(),
        || input.names.prepare(),
    );
    let skipped = input.names.matching(skip_functions)?;
    reach.foresee(program);
    let has_copy = |address| {
        (program.function_entered_at(address)).is_some_and(|it| reach.reason(it).is_none())
    };
    let instrument = |function| {
        let lift = || lift_unless_skipped(Purpose::Counting, program, function, &skipped);
        let cfg = reach.reason(function).map_or_else(lift, Err)?;
        probing.instrument(cfg, &input.names, reach.far(), &has_copy)
    };
    let results: Vec<_> = (program
        .functions()
        .with_max_len(FUNCTIONS_PER_JOB)
        .map(instrument))
    .collect();
    let (mut objects, mut plans) = (
        Vec::with_capacity(results.len()),
        Vec::with_capacity(results.len()),
    );
    let (mut uses, mut left_alone) = (Vec::with_capacity(results.len()), Vec::new());
    for (function, result) in (0..).map(FunctionId).zip(results) {
        match result {
            Ok((object, own_uses, plan)) => {
                uses.push(own_uses);
                objects.push(object);
                plans.push(plan);
            }
            Err(reason) => left_alone.push((function, reason)),
        }
    }
    input.release_pages();
    let sizes = (objects.iter()).map(|it| (it.function, it.fragments[0].size().into()));
    reach.leave_alone(left_alone.iter().copied(), sizes)?;
    let left_alone = left_alone.into_iter().map(|(_, reason)| reason).collect();
    if program.function_count() == 0 {
        return Err(no_functions());
    } else if objects.is_empty() {
        return Err(Error::unsupported(
            "every function is left alone, so a run would have counted nothing; `--shuffle 1 --dry-run` gives the reasons",
        ));
    }
    Ok((objects, uses, plans, left_alone))
}
