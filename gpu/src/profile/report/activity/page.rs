//! The report's section on where the time went.

use rbolt_common::page::{Cell, Column, Part, Section, Table};

use super::{Activity, Split};

/// More rows than this would slow a browser down; the JSON has them all.
const MOST_MARKERS: usize = 2_000;

impl Split {
    fn whole(self) -> f64 {
        (self.kernels_ns + self.copies_ns + self.idle_ns) as f64
    }
}

impl Activity {
    pub fn section(&self, is_traced: bool) -> Option<Section> {
        // In a run that took only counters, the gaps are the profiler's.
        if self.gpus.is_empty() || !(is_traced || self.has_copies || !self.markers.is_empty()) {
            return None;
        }
        let mut section = Section::new("GPU activity");
        section.add(Part::Text(
            match self.has_copies {
                true => "From each process's first record to its last. A copy that ran beside a kernel counts as the kernel's time.",
                false => "From each process's first record to its last. The profile has no copies, so their time \
                    counts as idle; rocprofv3 records them with --memory-copy-trace.",
            }
            .to_owned(),
        ));
        section.add(Part::Table(self.gpu_table()));
        section.add_table("While each marker was open", self.marker_table());
        Some(section)
    }

    fn split_columns(&self) -> impl Iterator<Item = Column> {
        let titles = ["Kernels", "Copies", "Idle"].into_iter();
        (titles.filter(|&title| title != "Copies" || self.has_copies)).map(Column::number)
    }

    fn split_cells(&self, split: Split) -> impl Iterator<Item = Cell> {
        let copies = self.has_copies.then_some(split.copies_ns);
        let parts = [Some(split.kernels_ns), copies, Some(split.idle_ns)];
        (parts.into_iter().flatten()).map(move |part| Cell::share(part as f64, split.whole()))
    }

    fn gpu_table(&self) -> Table {
        let first = [Column::text("GPU"), Column::number("Time")];
        let last = self
            .has_copies
            .then(|| Column::number("Copies beside kernels"));
        let mut table = Table::new(
            "GPUs",
            first
                .into_iter()
                .chain(self.split_columns())
                .chain(last)
                .collect(),
        );
        let has_one_process = self.gpus.iter().all(|gpu| gpu.pid == self.gpus[0].pid);
        for gpu in &self.gpus {
            let name = match has_one_process {
                true => format!("Agent {}", gpu.agent),
                false => format!("Agent {}, process {}", gpu.agent, gpu.pid),
            };
            let first = [Cell::text(name), Cell::duration(gpu.split.whole())];
            let last = self
                .has_copies
                .then(|| Cell::duration(gpu.hidden_copies_ns as f64));
            (table.rows).push(
                first
                    .into_iter()
                    .chain(self.split_cells(gpu.split))
                    .chain(last)
                    .collect(),
            );
        }
        table
    }

    fn marker_table(&self) -> Table {
        let first = [
            Column::name("Marker"),
            Column::number("Ranges"),
            Column::number("Time"),
        ];
        let mut table = Table::new(
            "markers",
            first.into_iter().chain(self.split_columns()).collect(),
        )
        .ranked();
        for marker in self.markers.iter().take(MOST_MARKERS) {
            let first = [
                Cell::text(&marker.name),
                Cell::count(marker.ranges),
                Cell::duration(marker.total_ns as f64),
            ];
            (table.rows).push(
                first
                    .into_iter()
                    .chain(self.split_cells(marker.split))
                    .collect(),
            );
        }
        table
    }
}
