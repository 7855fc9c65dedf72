//! Writes a copy of a program that counts its own edges and indirect calls.
//!
//! It is the optimizer's pipeline with a pass that adds code. It takes every function, so each graph is dropped as
//! soon as it is assembled.

mod edges;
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
use crate::select::{lift_unless_skipped, no_functions};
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
) -> Result<Instrumented> {
    let folder = std::path::absolute(folder).map_err(|error| Error::io("use it", folder, error))?;
    instrument_named(input, output, &folder, Naming::InFolder, skip_functions)
}

/// The instrumented program makes the names of its files from `place`.
pub fn instrument_named(
    input: &Path,
    output: &Path,
    place: &Path,
    naming: Naming,
    skip_functions: &[String],
) -> Result<Instrumented> {
    let file = create_output(output)?;
    let summary = with_input(input, |input| {
        let (program, binary) = (input.program, input.program.binary);
        let sharing = if naming == Naming::InFolder
            && binary.is_executable()
            && !program.uses_spare_segment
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
        let link = |plan: &Plan, base: u64| {
            let counters: Vec<_> = plan
                .functions
                .iter()
                .map(|function| base + plan.counter_offset(function.first_counter))
                .collect();
            emit::link(
                program,
                &objects,
                &Setting {
                    start: probing.runtime + runtime::SIZE,
                    order: &order,
                    margin: 0,
                    frozen: &[],
                    padding_price: f32::INFINITY,
                    counters: Some(&counters),
                },
            )
        };
        let mut linked = link(&plan, 0)?;
        plan.locate(&linked.map);
        let data =
            runtime_data::RuntimeData::new(&plan, input.path, place).named(naming, input, place);
        // A build id may yet be added, and the loader's tables moved, after the read-only data.
        let movable: u64 = binary
            .sections
            .iter()
            .filter(|section| section.is_loaded() && section.kind != object::elf::SHT_PROGBITS)
            .map(|section| section.data.len() as u64 + PAGE_SIZE)
            .sum();
        let state = (linked.end() + data.size() + movable + PAGE_SIZE).next_multiple_of(PAGE_SIZE);
        let mut zeroed = runtime::STATE_SIZE;
        if sharing == Sharing::Atomic {
            // These probes hold their counters' addresses, which are only now known. No size changes.
            linked = link(&plan, state + runtime::STATE_SIZE)?;
            zeroed += plan.file_size().next_multiple_of(PAGE_SIZE);
        }
        data.add_to(&mut linked, &probing, &plan, state)?;
        linked
            .sections
            .push(NewSection::zeroed(".bss.rbolt", state, zeroed));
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
    let skipped = matching_functions(skip_functions, program, &input.names)?;
    let ((objects, plans), left_alone): ((Vec<_>, _), _) =
        program.functions().partition_map(|function| {
            match lift_unless_skipped(program, function, &skipped) {
                Ok(cfg) => Either::Left(probing.instrument(cfg, &input.names)),
                Err(reason) => Either::Right(reason),
            }
        });
    if objects.is_empty() {
        return Err(no_functions());
    }
    Ok((objects, plans, left_alone))
}
