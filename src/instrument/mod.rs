//! Writes a copy of a program that counts its own edges and indirect calls.
//!
//! It is the optimizer's pipeline with a pass that adds code. It takes every function, so each graph is dropped as
//! soon as it is assembled.

mod edges;
mod initializer;
mod probes;
mod runtime_data;

use std::path::Path;

use rayon::iter::Either;
use rayon::prelude::*;

use self::probes::Probing;
use crate::elf::PAGE_SIZE;
use crate::elf::write::{NewSection, first_free_address};
use crate::emit::{self, Object, Setting};
use crate::error::{Error, Result};
use crate::input::{Input, create_output, finish_output, with_input};
use crate::lift::Reason;
use crate::options::matching_functions;
use crate::profile::plan::{FunctionPlan, Plan};
use crate::rules::Rule;
use crate::select::{lift_unless_skipped, no_functions};
use crate::unwind::NewFde;
use crate::verify::verify_as;
use crate::x86::probe::Sharing;
use crate::x86::runtime::{self, named_file::Naming};

/// Far more pairs of site and target than a run of Clang has.
const TABLE_BITS: std::ops::RangeInclusive<u32> = 12..=19;

pub struct Instrumented {
    pub functions: usize,
    pub probes: u64,
    pub left_alone: Vec<Reason>,
}

/// The instrumented program writes its counts to `folder`.
pub fn instrument(
    input: &Path,
    output: &Path,
    folder: &Path,
    skip_functions: &[String],
    verifies: bool,
) -> Result<Instrumented> {
    let folder = std::path::absolute(folder).map_err(|error| Error::io("use it", folder, error))?;
    instrument_named(
        input,
        output,
        &folder,
        Naming::InFolder,
        skip_functions,
        verifies,
    )
}

/// The instrumented program makes the names of its files from `place`.
pub fn instrument_named(
    input: &Path,
    output: &Path,
    place: &Path,
    naming: Naming,
    skip_functions: &[String],
    verifies: bool,
) -> Result<Instrumented> {
    let file = create_output(output)?;
    let summary = with_input(input, |input| {
        let (program, binary) = (input.program, input.program.binary);
        let sharing = if naming == Naming::InFolder
            && binary.is_executable()
            && (!program.needs_spare_segment() || Rule::SpareSegment.is_off())
        {
            Sharing::PerThread
        } else {
            Sharing::Atomic
        };
        // The run-time code comes first and the zero-filled data last, so probes know where to call.
        let probing = Probing {
            program,
            sharing,
            runtime: first_free_address(binary),
            watches_forks: sharing == Sharing::PerThread || naming == Naming::WithProcessId,
        };
        let (objects, functions, left_alone) =
            instrument_functions(input, &probing, skip_functions)?;

        let transfers: u64 = functions
            .iter()
            .map(|function| function.expected_transfers)
            .sum();
        let table_bits = (2 * transfers)
            .next_power_of_two()
            .ilog2()
            .clamp(*TABLE_BITS.start(), *TABLE_BITS.end());
        let mut plan = Plan::new(binary, table_bits, functions);
        let order: Vec<_> = (0..objects.len() as u32).map(|index| (index, 0)).collect();
        let link = |plan: &Plan, base: u64, frame_program: &[u8]| {
            let counters: Vec<_> = plan
                .functions
                .iter()
                .map(|function| base + plan.counter_offset(function.first_counter))
                .collect();
            emit::link(
                program,
                &objects,
                &Setting {
                    start: probing.runtime + runtime::SIZE + initializer::SIZE,
                    order: &order,
                    margin: 0,
                    frozen: &[],
                    padding_price: f32::INFINITY,
                    counters: Some(&counters),
                    runtime_frame: Some(NewFde {
                        start: probing.runtime,
                        size: runtime::SIZE as u32,
                        lead: 0,
                        program: frame_program,
                        personality: None,
                        lsda: None,
                    }),
                },
            )
        };
        let draft = link(&plan, probing.runtime, &[0; runtime::FRAME_PROGRAM_SIZE])?;
        plan.locate(&draft.map);
        let data_start = draft.end();
        drop(draft);
        let data = runtime_data::RuntimeData::new(&plan, sharing, input.path, place)
            .named(naming, input, place);
        // A build id may yet be added, and the loader's tables moved, after the read-only data.
        let movable: u64 = binary
            .sections
            .iter()
            .filter(|section| section.is_loaded() && section.kind != object::elf::SHT_PROGBITS)
            .map(|section| section.data.len() as u64 + PAGE_SIZE)
            .sum();
        let state = (data_start + data.size() + movable + PAGE_SIZE).next_multiple_of(PAGE_SIZE);
        let (code, zeroed) = data.runtime(data_start, &probing, &plan, state)?;
        // The probes hold their counters' addresses, which are only now known. No size changes.
        let frame_program = runtime::frame_program(&code, program.frames.new_rows());
        let mut linked = link(&plan, state + runtime::STATE_SIZE, &frame_program)?;
        initializer::add(binary, probing.runtime, &mut linked);
        let code = NewSection::code(emit::RUNTIME_SECTION, probing.runtime, code);
        linked.sections.insert(0, code);
        linked.sections.extend([
            data.into_section(data_start),
            NewSection::zeroed(emit::COUNTER_SECTION, state, zeroed),
        ]);
        let summary = Instrumented {
            functions: objects.len(),
            probes: plan.counter_count,
            left_alone,
        };
        drop(objects);
        let stale_link = binary
            .sections
            .iter()
            .position(|section| section.is(".gnu_debuglink"))
            .map(|index| (index, None));
        input.write(
            &input.plan(linked, stale_link.into_iter().collect())?,
            &file,
            output,
        )?;
        Ok(summary)
    })?;
    if verifies {
        verify_as(input, file.temporary_path(), output)?;
    }
    finish_output(file, output)?;
    Ok(summary)
}

type Functions<'a> = (Vec<Object<'a>>, Vec<FunctionPlan>, Vec<Reason>);

fn instrument_functions<'a>(
    input: &Input<'a>,
    probing: &Probing<'a>,
    skip_functions: &[String],
) -> Result<Functions<'a>> {
    let program = input.program;
    program.are_flags_dead_at_calls();
    let skipped = matching_functions(skip_functions, program, &input.names)?;
    let ((objects, plans), left_alone): ((Vec<_>, _), _) =
        program.functions().partition_map(|function| {
            match lift_unless_skipped(program, function, &skipped) {
                Ok(cfg) if cfg.rows.as_ref().is_some_and(|rows| !rows.can_be_lowered()) => {
                    Either::Right(Reason::UnwindTable)
                }
                Ok(cfg) => Either::Left(probing.instrument(cfg, &input.names)),
                Err(reason) => Either::Right(reason),
            }
        });
    if objects.is_empty() {
        return Err(no_functions());
    }
    Ok((objects, plans, left_alone))
}
