//! Lays a comparison out for people.

use rbolt_common::page::number::{count, duration};
use rbolt_common::page::{Cell, Column, Page, Part, Section, Table};

use super::super::page::{first_few, kernel_name};
use super::{Comparison, KernelChange, Totals, Verdict};

/// Each verdict with its heading.
const GROUPS: [(Verdict, &str); 6] = [
    (Verdict::Slower, "Slower"),
    (Verdict::Faster, "Faster"),
    (Verdict::OnlyInA, "Only in A"),
    (Verdict::OnlyInB, "Only in B"),
    (Verdict::NoClearChange, "No clear change"),
    (Verdict::SpreadUnknown, "Spread unknown"),
];

fn signed_percent(change: f64) -> String {
    match change {
        ..9.0 => format!("{:+.1}%", 100.0 * change),
        ..999.0 => format!("{:.0}x", change + 1.0),
        _ => "over 1000x".to_owned(),
    }
}

impl Comparison {
    pub fn page(&self) -> Page {
        let (a, b) = (self.a.totals, self.b.totals);
        let files = [&self.a, &self.b].map(|run| first_few(run.files.iter().cloned()));
        let times = [a, b].map(|totals| duration(totals.total_ns as f64));
        let change = signed_percent(b.total_ns as f64 / a.total_ns as f64 - 1.0);
        let calls = [a, b].map(|totals| count(totals.dispatches as u64));
        let verdicts =
            [Verdict::Slower, Verdict::Faster].map(|it| count(self.with(it).count() as u64));
        let facts = [
            (
                "Kernel time",
                format!("{} in A, {} in B ({change})", times[0], times[1]),
            ),
            (
                "Dispatches",
                format!("{} in A, {} in B", calls[0], calls[1]),
            ),
            (
                "Kernels",
                format!(
                    "{} slower and {} faster, of {}",
                    verdicts[0],
                    verdicts[1],
                    count(self.kernels.len() as u64)
                ),
            ),
            ("Limited to", self.selection.to_string()),
        ];
        let known = facts.into_iter().filter(|(_, value)| !value.is_empty());

        let mut section = Section::new("Time for each call");
        for warning in &self.warnings {
            section.add(Part::Warning(warning.clone()));
        }
        section.add(Part::Text(format!(
            "The change compares calls on like grids, so it may differ from that of the means. A kernel \
             is slower or faster if its whole range lies beyond {}%. The ranges cover the \
             spread within these two runs, and not that from one run to the next.",
            (self.min_change * 1e8).round() / 1e6
        )));
        for (verdict, heading) in GROUPS {
            section.add_table(heading, table(self.with(verdict)));
        }
        Page {
            title: "GPU comparison".to_owned(),
            subject: format!("A is {}; B is {}", files[0], files[1]),
            facts: known
                .map(|(label, value)| (label.to_owned(), value))
                .collect(),
            sections: vec![section],
        }
    }

    fn with(&self, verdict: Verdict) -> impl Iterator<Item = &KernelChange> {
        self.kernels.iter().filter(move |it| it.verdict == verdict)
    }
}

fn table<'a>(kernels: impl Iterator<Item = &'a KernelChange>) -> Table {
    let kernels: Vec<_> = kernels.collect();
    let has_notes = kernels.iter().any(|kernel| kernel.grids_differ);
    let mut columns = vec![Column::name("Kernel")];
    columns.extend(
        [
            "Change",
            "Range",
            "Mean in A",
            "Mean in B",
            "Calls in A",
            "Calls in B",
        ]
        .map(Column::number),
    );
    columns.extend(["Time in A", "Time in B"].map(|title| Column::number(title).html_only()));
    columns.extend(has_notes.then(|| Column::text("Note")));
    let mut table = Table::new("kernels", columns).ranked();
    for kernel in kernels {
        let range = |(low, high): (f64, f64)| {
            Cell::number(
                high - low,
                format!("{} to {}", signed_percent(low), signed_percent(high)),
            )
        };
        let mut row = vec![
            kernel_name(&kernel.name),
            (kernel.change).map_or_else(Cell::absent, |it| Cell::number(it, signed_percent(it))),
            (kernel.change_low.zip(kernel.change_high)).map_or_else(Cell::absent, range),
        ];
        let sides: [Totals; 2] = [kernel.a, kernel.b];
        row.extend(sides.map(|it| it.mean().map_or_else(Cell::absent, Cell::duration)));
        row.extend(sides.map(|it| Cell::count(it.dispatches as u64)));
        row.extend(sides.map(|it| Cell::duration(it.total_ns as f64)));
        row.extend(has_notes.then(|| {
            Cell::text(if kernel.grids_differ {
                "other grids"
            } else {
                ""
            })
        }));
        table.rows.push(row);
    }
    table
}
