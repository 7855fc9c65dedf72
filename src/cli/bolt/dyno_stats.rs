//! `-dyno-stats`: the report's counts, in the layout that scripts read from llvm-bolt.

use std::io::{self, Write};

use serde::Deserialize;

use crate::report::Report;

#[derive(Deserialize)]
struct Figures {
    summary: Summary,
    functions: Vec<FunctionStats>,
}

#[derive(Deserialize)]
struct Summary {
    taken_branches: Change,
}

#[derive(Deserialize)]
struct Change {
    before: u64,
    after: u64,
}

#[derive(Deserialize)]
struct FunctionStats {
    calls: u64,
}

pub fn write(report: &Report, out: &mut impl Write) -> io::Result<()> {
    let mut json = Vec::new();
    report.write_json(&mut json)?;
    let Figures { summary, functions } = serde_json::from_slice(&json)?;
    let calls = (functions.iter().map(|function| function.calls)).fold(0, u64::saturating_add);
    let Change { before, after } = summary.taken_branches;
    let change = match before {
        _ if before == after => "=".to_owned(),
        0 => "new".to_owned(),
        _ => format!("{:+.1}%", 100.0 * (after as f64 / before as f64 - 1.0)),
    };
    writeln!(
        out,
        "BOLT-INFO: program-wide dynostats after all optimizations before SCTC and FOP:\n\n\
        {calls:>20} : all function calls\n{before:>20} : taken branches\n\n\
        {calls:>20} : all function calls (=)\n{after:>20} : taken branches ({change})\n"
    )
}
