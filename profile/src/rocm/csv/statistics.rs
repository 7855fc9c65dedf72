//! `kernel_stats.csv`: each kernel's calls and times, without the single dispatches.

use super::sheet::{Column, Sheet, names_total};
use crate::rocm::*;

pub struct StatisticsColumns {
    name: Column,
    calls: Column,
    total: Column,
    min: Column,
    max: Column,
    deviation: Column,
    /// The calls and the time of the rows so far.
    sums: [u64; 2],
}

impl StatisticsColumns {
    pub fn new(sheet: &Sheet) -> Result<Self, Problem> {
        // These follow from the others.
        sheet.column("AverageNs");
        sheet.column("Percentage");
        Ok(Self {
            name: sheet.required_column("Name Kernel_Name")?,
            calls: sheet.required_column("Calls")?,
            total: sheet.column("TotalDurationNs"),
            min: sheet.column("MinNs"),
            max: sheet.column("MaxNs"),
            deviation: sheet.column("StdDev"),
            sums: [0; 2],
        })
    }

    pub fn read(
        &mut self,
        sheet: &mut Sheet,
        process: ProcessId,
        builder: &mut Builder,
    ) -> Result<(), Problem> {
        let name = sheet.text(self.name).into_owned();
        // The longer number first, since it shows what the point in a `1.000` means.
        let total_ns = sheet.optional(self.total)?;
        let found = [sheet.optional(self.calls)?, total_ns];
        // A kernel may be called "sum", but then its figures are its own.
        let is_sum = |(found, sum): (&Option<u64>, u64)| found.is_none_or(|it| it == sum);
        if names_total(name.as_bytes()) && found.iter().zip(self.sums).all(is_sum) {
            return Ok(());
        }
        let (false, [Some(calls), Some(total_ns)]) = (name.is_empty(), found) else {
            let cells = [self.name, self.calls, self.total];
            let empty = cells.into_iter().find(|&it| sheet.text(it).is_empty());
            return Err(sheet.cell_fault(
                empty.unwrap_or(self.name),
                "is empty, so this row is not a record",
            ));
        };
        self.sums = [
            self.sums[0].saturating_add(calls),
            self.sums[1].saturating_add(total_ns),
        ];
        let has_deviation = !sheet.text(self.deviation).is_empty();
        let statistics = KernelStatistics {
            kernel: builder.named_kernel(process, 0, &name),
            calls,
            total_ns,
            min_ns: sheet.optional(self.min)?,
            max_ns: sheet.optional(self.max)?,
            deviation_ns: has_deviation
                .then(|| sheet.real(self.deviation))
                .transpose()?,
        };
        builder.statistics.push(statistics);
        Ok(())
    }
}
