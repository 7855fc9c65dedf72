//! Lays the report out for people.

use std::collections::{BTreeMap, BTreeSet};

use rbolt_profile::rocm::Location;

use super::Report;
use super::samples::Tally;
use super::spm::SpmMap;
use rbolt_common::page::number::{count, counted, duration, percent, quantity};
use rbolt_common::page::{Cell, Column, Page, Part, Section, Table};

/// More rows than this would slow a browser down; the JSON has them all.
const MOST_INSTRUCTIONS: usize = 2_000;
const NORMAL_OVERLAP_NS: u64 = 1_000;

impl Report {
    pub fn page(&self) -> Page {
        let sections = [
            self.kernel_section(),
            self.activity.section(self.traced),
            self.counter_section(),
            self.health_section(),
            self.spm_section(),
            self.sample_section(),
            self.code
                .as_ref()
                .map(|code| code.section(&self.pc_samples)),
        ];
        Page {
            title: "GPU profile".to_owned(),
            subject: first_few(self.files.iter().cloned()),
            facts: self.facts(),
            sections: sections.into_iter().flatten().collect(),
        }
    }

    fn facts(&self) -> Vec<(String, String)> {
        let agents = self.processes.iter().flat_map(|process| &process.agents);
        let gpus: BTreeSet<_> = agents
            .filter(|agent| !agent.target.is_empty())
            .map(|agent| {
                format!("{} {}", agent.target, agent.product)
                    .trim_end()
                    .to_owned()
            })
            .collect();
        let programs: BTreeSet<_> = self
            .processes
            .iter()
            .map(|process| process.program.clone())
            .collect();
        let unless_zero = |number: u64| {
            if number == 0 {
                String::new()
            } else {
                count(number)
            }
        };
        let facts = [
            (
                "Kernel time",
                if self.total_ns == 0 {
                    String::new()
                } else {
                    duration(self.total_ns as f64)
                },
            ),
            ("Dispatches", unless_zero(self.dispatches)),
            ("Kernels", unless_zero(self.kernels.len() as u64)),
            ("Queues", unless_zero(self.queues as u64)),
            ("PC samples", unless_zero(self.pc_samples.all.total)),
            ("Limited to", self.selection.to_string()),
            ("GPU", first_few(gpus)),
            (
                "Program",
                first_few(programs.into_iter().filter(|program| !program.is_empty())),
            ),
        ];
        let known = facts.into_iter().filter(|(_, value)| !value.is_empty());
        known
            .map(|(label, value)| (label.to_owned(), value))
            .collect()
    }

    fn kernel_section(&self) -> Option<Section> {
        if self.kernels.is_empty() {
            return None;
        }
        let mut columns = kernel_columns();
        columns.extend(["Share", "Time", "Calls", "Median"].map(Column::number));
        let details = ["Min", "Max", "VGPRs", "SGPRs", "LDS bytes", "Scratch bytes"];
        columns.extend(details.map(|title| Column::number(title).html_only()));
        let time =
            |time: Option<i64>| time.map_or_else(Cell::absent, |time| Cell::duration(time as f64));
        let mut table = Table::new("kernels", columns).ranked();
        for (rank, kernel) in (1..).zip(&self.kernels) {
            table.rows.push(vec![
                Cell::count(rank),
                kernel_name(&kernel.name),
                Cell::share(kernel.total_ns as f64, self.total_ns as f64),
                match kernel.median_ns.is_some() || kernel.total_ns != 0 {
                    true => Cell::duration(kernel.total_ns as f64),
                    false => Cell::absent(),
                },
                Cell::count(kernel.dispatches),
                time(kernel.median_ns),
                time(kernel.min_ns),
                time(kernel.max_ns),
                kernel.vgprs.map_or_else(Cell::absent, Cell::count),
                kernel.sgprs.map_or_else(Cell::absent, Cell::count),
                Cell::count(kernel.lds_bytes),
                Cell::count(kernel.scratch_bytes),
            ]);
        }
        let mut section = Section::new("Kernels by time");
        if self.repeated_processes > 0 {
            section.add(Part::Warning(
                "A process is in more than one of the files, so its kernels count twice."
                    .to_owned(),
            ));
        }
        if self.health.untimed == self.dispatches {
            section.add(Part::Text(
                "This run took no dispatch times, so kernels are ranked by calls.".to_owned(),
            ));
        } else if self.timed_under_counters {
            section.add(Part::Warning(
                "These times were taken while collecting counters, which slows kernels down. Add a \
                 kernel trace for truer ones.".to_owned(),
            ));
        } else if self.counter_only_dispatches > 0 {
            let others = counted(self.counter_only_dispatches, "dispatch", "dispatches");
            section.add(Part::Text(format!(
                "Times are the kernel trace's; {others} of counter runs give only counters."
            )));
        }
        section.add(Part::Table(table));
        Some(section)
    }

    fn counter_section(&self) -> Option<Section> {
        let names: BTreeSet<_> = self
            .kernels
            .iter()
            .flat_map(|kernel| kernel.counters.keys())
            .collect();
        names.first()?;
        let mut columns = kernel_columns();
        columns.extend(names.iter().map(|name| Column::number(name)));
        let mut table = Table::new("kernels", columns).ranked();
        for (rank, kernel) in (1..)
            .zip(&self.kernels)
            .filter(|(_, kernel)| !kernel.counters.is_empty())
        {
            let mean = |name: &&String| {
                kernel
                    .counters
                    .get(*name)
                    .map_or_else(Cell::absent, |counter| Cell::quantity(counter.mean))
            };
            let first = [Cell::count(rank), kernel_name(&kernel.name)];
            table
                .rows
                .push(first.into_iter().chain(names.iter().map(mean)).collect());
        }
        let mut section = Section::new("Counters");
        section.add(Part::Text(
            "The mean for a dispatch, of the sum over hardware instances.".to_owned(),
        ));
        section.add(Part::Table(table));
        Some(section)
    }

    fn health_section(&self) -> Option<Section> {
        if self.dispatches == self.summarized_dispatches {
            return None;
        }
        let health = &self.health;
        let missing = counted(health.missing_ids, "id is", "ids are");
        let longest = duration(health.longest_overlap_ns as f64);
        let overlaps = match health.longest_overlap_ns {
            ..NORMAL_OVERLAP_NS => format!("{longest} at most; under 1 µs is normal"),
            _ => format!("up to {longest}; kernels ran together, or their times are wrong"),
        };
        let checks = [
            (
                "Duplicate ids",
                health.duplicate_ids,
                "some dispatches are counted twice".to_owned(),
            ),
            (
                "Gaps in ids",
                health.id_gaps,
                format!("{missing} missing: filtered out, or lost"),
            ),
            ("Overlaps on a queue", health.overlaps, overlaps),
            (
                "Ties on a queue",
                health.ties,
                "one starts exactly as another ends, which is normal".to_owned(),
            ),
            (
                "Non-positive durations",
                health.non_positive_durations,
                "damaged times; they are summed as they are".to_owned(),
            ),
            (
                "Without times",
                health.untimed,
                "normal for a run that took only counters".to_owned(),
            ),
        ];
        let columns = vec![
            Column::text("Check"),
            Column::number("Found"),
            Column::text("Meaning"),
        ];
        let mut table = Table::new("checks", columns);
        for (check, found, meaning) in checks {
            let meaning = if found == 0 { String::new() } else { meaning };
            table.rows.push(vec![
                Cell::text(check),
                Cell::count(found),
                Cell::text(meaning),
            ]);
        }
        let mut section = Section::new("Trace health");
        let long_overlaps =
            health.overlaps * u64::from(health.longest_overlap_ns >= NORMAL_OVERLAP_NS);
        let faults = [
            (health.duplicate_ids, "duplicate id", "duplicate ids"),
            (health.missing_ids, "missing id", "missing ids"),
            (long_overlaps, "overlap on a queue", "overlaps on a queue"),
            (
                health.non_positive_durations,
                "non-positive duration",
                "non-positive durations",
            ),
        ];
        let faults: Vec<_> = (faults.into_iter().filter(|fault| fault.0 != 0))
            .map(|(found, one, many)| counted(found, one, many))
            .collect();
        if !faults.is_empty() {
            section.add(Part::Warning(format!(
                "The trace has {}. Its times and counts may be off.",
                faults.join(", ")
            )));
        }
        section.add(Part::Table(table));
        if let Some(floor) = &health.floor {
            section.add(Part::Warning(format!(
                "Small kernels have a floor at {}: {} of dispatches, of {} different kernels, take about \
                 that long, and hardly any take less. That suggests the cost of dispatching and tracing, \
                 not their own work.",
                duration(floor.duration_ns as f64),
                percent(floor.dispatches as f64 / self.dispatches as f64),
                floor.kernels,
            )));
        }
        Some(section)
    }

    fn spm_section(&self) -> Option<Section> {
        self.spm.first()?;
        let mut section = Section::new("SPM counters by location");
        section.add(Part::Text(
            "Each cell is the sum over time at one place on the chip.".to_owned(),
        ));
        for map in &self.spm {
            let mut agent = format!("agent {} {}", map.agent, map.target)
                .trim_end()
                .to_owned();
            if self.processes.len() > 1 {
                agent += &format!(" of process {}", map.pid);
            }
            section.add(Part::Heading(format!(
                "{} on {agent}: {} in all",
                map.counter,
                quantity(map.sum)
            )));
            if map.invalid_values > 0 {
                let values = counted(map.invalid_values, "invalid value is", "invalid values are");
                section.add(Part::Warning(format!("{values} left out.")));
            }
            section.add(Part::Table(location_grid(map)));
        }
        Some(section)
    }

    fn sample_section(&self) -> Option<Section> {
        let samples = &self.pc_samples;
        samples.instructions.first()?;
        let (total, stochastic) = (samples.all.total, samples.stochastic > 0);
        let mut section = Section::new("PC samples");
        if samples.stochastic < total {
            section.add(Part::Text(
                "Host-trap samples may be up to two instructions off, and don't tell of stalls."
                    .to_owned(),
            ));
        }
        let mut kernels = Table::new(
            "kernels",
            [kernel_columns(), tally_columns(stochastic)].concat(),
        )
        .ranked();
        let mut sampled: Vec<_> = (1..)
            .zip(&self.kernels)
            .filter(|(_, kernel)| kernel.samples.total > 0)
            .collect();
        sampled.sort_by_key(|(_, kernel)| std::cmp::Reverse(kernel.samples.total));
        for (rank, kernel) in sampled {
            let first = vec![Cell::count(rank), kernel_name(&kernel.name)];
            kernels
                .rows
                .push([first, tally_cells(kernel.samples, total, stochastic)].concat());
        }
        section.add_table("By kernel", kernels);

        let columns = vec![
            Column::text("Reason"),
            Column::number("Share"),
            Column::number("Samples"),
        ];
        let mut reasons = Table::new("reasons", columns);
        let mut stalls: Vec<_> = samples.stall_reasons.iter().collect();
        stalls.sort_by_key(|(_, found)| std::cmp::Reverse(**found));
        for (reason, &found) in stalls {
            let share = Cell::share(found as f64, samples.stochastic as f64);
            reasons
                .rows
                .push(vec![Cell::text(*reason), share, Cell::count(found)]);
        }
        section.add_table("Why waves stalled", reasons);

        let first = vec![
            Column::name("Instruction"),
            Column::name("Kernel"),
            Column::number("Address"),
        ];
        let has_sources = samples.instructions.iter().any(|it| !it.source.is_empty());
        let last = Vec::from_iter(has_sources.then(|| Column::name("Source")));
        let mut instructions = Table::new(
            "instructions",
            [first, tally_columns(stochastic), last].concat(),
        )
        .ranked();
        for instruction in samples.instructions.iter().take(MOST_INSTRUCTIONS) {
            let first = vec![
                Cell::text(&instruction.text),
                instruction
                    .kernel
                    .as_deref()
                    .map_or_else(Cell::absent, kernel_name),
                instruction.address.map_or_else(Cell::absent, Cell::address),
            ];
            let file_and_line = instruction.source.rsplit('/').next().unwrap_or_default();
            let source = Cell::text(file_and_line).with_full_text(&instruction.source);
            let last = Vec::from_iter(has_sources.then_some(source));
            instructions.rows.push(
                [
                    first,
                    tally_cells(instruction.samples, total, stochastic),
                    last,
                ]
                .concat(),
            );
        }
        section.add_table("Most sampled instructions", instructions);
        Some(section)
    }
}

pub(super) fn first_few(items: impl IntoIterator<Item = String>) -> String {
    let items: Vec<_> = items.into_iter().collect();
    match items.split_at_checked(3) {
        Some((first, rest)) if !rest.is_empty() => {
            format!("{} and {} more", first.join(", "), rest.len())
        }
        _ => items.join(", "),
    }
}

fn kernel_columns() -> Vec<Column> {
    vec![Column::number("#"), Column::name("Kernel")]
}

pub(super) fn tally_columns(stochastic: bool) -> Vec<Column> {
    let titles = ["Share", "Samples", "Stalled", "No instruction"];
    titles[..if stochastic { 4 } else { 2 }]
        .iter()
        .map(|title| Column::number(title))
        .collect()
}

pub(super) fn tally_cells(tally: Tally, whole: u64, stochastic: bool) -> Vec<Cell> {
    let mut cells = vec![
        Cell::share(tally.total as f64, whole as f64),
        Cell::count(tally.total),
    ];
    if stochastic {
        cells.extend([tally.stalled, tally.no_instruction].map(Cell::count));
    }
    cells
}

/// A C++ name without its return type and parameters, which can run to thousands of characters.
pub(super) fn short_name(name: &str) -> String {
    let name = name.trim_end_matches(" [clone .kd]");
    let name = name.strip_prefix("void ").unwrap_or(name);
    let mut depth = 0;
    let parameters = name.strip_suffix(')').and_then(|inside| {
        inside.rfind(|c| {
            depth += i32::from(c == ')') - i32::from(c == '(');
            depth < 0
        })
    });
    name[..parameters.filter(|&start| start > 0).unwrap_or(name.len())]
        .replace("(anonymous namespace)::", "")
}

pub(super) fn kernel_name(name: &str) -> Cell {
    // A kernel's descriptor has its name with this ending, and must get the same label.
    let name = name
        .trim_end_matches(" [clone .kd]")
        .trim_end_matches(".kd");
    Cell::text(short_name(name)).with_full_text(name)
}

/// Rows for the outer dimensions, and columns for the inner ones.
fn location_grid(map: &SpmMap) -> Table {
    const NAMES: [&str; 5] = ["XCC", "SE", "SA", "WGP", "Instance"];
    let indices = |at: Location| {
        [
            at.xcc,
            at.shader_engine,
            at.shader_array,
            at.wgp,
            at.instance,
        ]
    };
    let places = || map.locations.iter().map(|place| indices(place.location));
    // Every location has an instance, so one that is always 0 says nothing.
    let is_shown = |&dimension: &usize| {
        places().any(|at| at[dimension].is_some_and(|index| dimension < 4 || index > 0))
    };
    let shown: Vec<usize> = (0..NAMES.len()).filter(is_shown).collect();
    let distinct = |dimensions: &[usize]| -> BTreeSet<Vec<Option<u32>>> {
        places()
            .map(|at| dimensions.iter().map(|&dimension| at[dimension]).collect())
            .collect()
    };
    // Scattered locations would make a huge, empty grid; then every dimension goes to the rows.
    let is_compact = |&split: &usize| {
        let (rows, columns) = (
            distinct(&shown[..split]).len(),
            distinct(&shown[split..]).len(),
        );
        columns <= 32 && rows * columns <= 8 * map.locations.len()
    };
    let split = (shown.len() / 2..shown.len())
        .find(is_compact)
        .unwrap_or(shown.len());
    let (outer, inner) = shown.split_at(split);
    let label = |dimensions: &[usize], key: &[Option<u32>]| {
        let parts = dimensions
            .iter()
            .zip(key)
            .filter_map(|(&dimension, index)| Some(format!("{} {}", NAMES[dimension], (*index)?)));
        Some(parts.collect::<Vec<_>>().join(" "))
            .filter(|label| !label.is_empty())
            .unwrap_or("All".to_owned())
    };
    let mut sums: BTreeMap<Vec<Option<u32>>, f64> = BTreeMap::new();
    for (at, place) in places()
        .zip(&map.locations)
        .filter(|(_, place)| place.values > 0)
    {
        *sums
            .entry(shown.iter().map(|&dimension| at[dimension]).collect())
            .or_default() += place.sum;
    }
    let greatest = sums.values().copied().fold(0.0, f64::max);
    let columns = distinct(inner);
    let titles = columns.iter().map(|key| Column::number(&label(inner, key)));
    let mut table = Table::new(
        "locations",
        [Column::text("Location")]
            .into_iter()
            .chain(titles)
            .collect(),
    );
    for row in distinct(outer) {
        let cell = |column: &Vec<_>| match sums.get(&[&row[..], column].concat()) {
            Some(&sum) => Cell::quantity(sum).with_shade(sum / greatest),
            None => Cell::absent(),
        };
        table.rows.push(
            [Cell::text(label(outer, &row))]
                .into_iter()
                .chain(columns.iter().map(cell))
                .collect(),
        );
    }
    table
}

#[cfg(test)]
mod tests {
    use super::short_name;

    #[test]
    fn short_names() {
        assert_eq!(
            short_name("void a::(anonymous namespace)::k<f(int)>(int (*)(), b)"),
            "a::k<f(int)>"
        );
        assert_eq!(short_name("k(float*) [clone .kd]"), "k");
        assert_eq!(short_name("(odd)"), "(odd)");
        assert_eq!(short_name("plain"), "plain");
    }
}
