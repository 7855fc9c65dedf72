use std::collections::BTreeMap;

use rbolt_profile::cpu::{self, Content, fdata, perf, yaml};

use crate::{Folder, Program};

const BOLT: &str = "PATH=/usr/lib/llvm-22/bin:$PATH";

/// Counts by a pair of file offsets.
type Pairs = BTreeMap<(u64, u64), u64>;

#[test]
#[ignore = "reads ../shared/data"]
fn real_branch_stacks_are_those_that_perf_script_prints() {
    let (file, folder) = (
        crate::common::shared_data("perf/lbr32.perf.data"),
        Folder::new(),
    );
    std::fs::copy(&file, folder.path("perf.data")).unwrap();
    let recording = perf::read(&file).unwrap();
    assert_eq!(
        (recording.sample_count, recording.warnings.len()),
        (3740, 0)
    );
    let program = &recording.objects[0];
    let short_id = 0x572a_c724_87ae_1966_u64.to_be_bytes();
    assert_eq!(program.has_build_id(&short_id), Some(true));
    assert_eq!(program.has_build_id(&short_id[1..]), Some(false));

    // The program's code is one page, mapped from offset 0.
    let offset = |text: &str| {
        let address = u64::from_str_radix(&text[2..], 16).unwrap();
        (address >> 12 == 0x5_629e_c742).then_some(address & 0xfff)
    };
    let (mut branches, mut runs) = (BTreeMap::new(), Pairs::new());
    for line in folder.shell("perf script -F brstack").lines() {
        let mut next_source = None;
        for entry in line.split_whitespace().filter(|e| !e.contains("0xffff")) {
            let fields: Vec<&str> = entry.split('/').collect();
            let (from, to) = (offset(fields[0]), offset(fields[1]));
            let sums: &mut (u64, u64) = branches.entry((from, to)).or_default();
            *sums = (sums.0 + 1, sums.1 + u64::from(fields[2] == "M"));
            if let Some(run) = to.zip(next_source).filter(|(start, end)| start <= end) {
                *runs.entry(run).or_default() += 1;
            }
            next_source = from;
        }
    }
    branches.remove(&(None, None));
    let found = program.counts.branches.iter();
    let found = found.map(|b| ((b.from, b.to), (b.count, b.mispredictions)));
    assert_eq!(BTreeMap::from_iter(found), branches);
    let mut found = Pairs::new();
    for run in &program.counts.runs {
        *found.entry((run.start, run.end)).or_default() += run.count;
    }
    assert_eq!(found, runs);
    assert!(runs.values().sum::<u64>() > 100_000);
}

#[test]
fn every_form_that_perf_records_is_read_as_perf_reads_it() {
    let folder = Folder::new();
    // lld puts code and data in the same pages of the file, at addresses unlike their offsets.
    let lld = "-B/usr/lib/llvm-22/bin -fuse-ld=lld";
    for (flags, options) in [
        ("", "-o out"),
        ("-no-pie", "-g -d --sample-cpu -o out"),
        (lld, "-z --buildid-mmap -o out"),
        ("", "--buildid-mmap -o - >out"),
        ("", "-e dummy:u -z --buildid-mmap -o - >out"),
    ] {
        let work = folder.compile("tests/measure/work.c", "work", flags);
        let command = "sh -c './work 4000000 family >/dev/null'";
        folder.shell(&format!(
            "perf record -e cpu-clock:u {options} -- {command}"
        ));
        let recording = perf::read(&folder.path("out")).unwrap();
        assert_eq!(recording.warnings, [""; 0], "{options}");
        work.assert_same_as_perf(&folder, "out", &recording);

        folder.shell("rm -f fifo; mkfifo fifo");
        let mut gzip = folder.command("sh", &["-c", "gzip <out >fifo"]);
        let mut gzip = gzip.spawn().unwrap();
        let piped = cpu::read(&folder.path("fifo")).unwrap();
        assert!(matches!(piped, Content::Perf(piped) if piped == recording));
        gzip.wait().unwrap();
    }
}

/// The records between the traced functions, by file offset.
fn between_functions(data: &fdata::Fdata, work: &Program) -> Pairs {
    let offset = |location: fdata::Location| {
        let name = str::from_utf8(&data.names[location.name? as usize]).ok()?;
        (["in_main", "step"].contains(&name)).then(|| work.offsets(name).start + location.offset)
    };
    (data.branches.iter())
        .filter_map(|branch| Some(((offset(branch.from)?, offset(branch.to)?), branch.count)))
        .collect()
}

#[test]
fn a_trace_of_a_real_run_gives_the_counts_of_perf2bolt() {
    let folder = Folder::new();
    folder.compile("bench-binaries/perf-trace.c", "perf-trace", "");
    let work = folder.compile("tests/measure/work.c", "work", "-static -Wl,-q");
    folder.shell("./perf-trace -o perf.data ./work 500");
    let recording = perf::read(&folder.path("perf.data")).unwrap();
    let counts = &work.within(&recording).counts;
    let (caller, step) = (work.offsets("in_main"), work.offsets("step"));
    let calls = counts.branches.iter().filter(|b| b.to == Some(step.start));
    assert_eq!(calls.map(|call| call.count).sum::<u64>(), 500);

    folder.shell(&format!(
        "{BOLT} perf2bolt work -p perf.data -o fdata -w yaml"
    ));
    let data = fdata::read(&folder.path("fdata")).unwrap();
    let records = between_functions(&data, &work);
    let (mut taken, mut fallen) = (0, 0);
    for (&(from, to), &count) in &records {
        let ends = (Some(from), Some(to));
        if let Some(branch) = counts.branches.iter().find(|b| (b.from, b.to) == ends) {
            assert_eq!(branch.count, count);
            taken += 1;
        } else {
            let through = counts
                .runs
                .iter()
                .filter(|r| r.start <= from && to <= r.end);
            assert_eq!(through.map(|run| run.count).sum::<u64>(), count);
            fallen += 1;
        }
    }
    assert!(taken >= 4 && fallen >= 3, "{records:x?}");
    for branch in &counts.branches {
        let ends = branch.from.zip(branch.to).unwrap();
        let is_inner = caller.contains(&ends.0) && caller.contains(&ends.1);
        assert!(!is_inner || records.contains_key(&ends));
    }

    // The YAML has the same edges, but from the starts of their blocks.
    let by_target = |records: &Pairs| {
        let mut sums = BTreeMap::new();
        for (&(_, to), count) in records {
            *sums.entry(to).or_insert(0) += count;
        }
        sums
    };
    let from_yaml = yaml::read(&folder.path("yaml")).unwrap().to_fdata();
    let from_yaml = between_functions(&from_yaml, &work);
    assert_eq!(by_target(&from_yaml), by_target(&records));

    let rewritten = std::fs::File::create(folder.path("ours")).unwrap();
    fdata::write(&data, rewritten).unwrap();
    let merged = |file| folder.shell(&format!("{BOLT} merge-fdata {file} | sort"));
    assert_eq!(merged("ours"), merged("fdata"));
}

/// Such a profile leaves out the blocks that only return, though edges lead to them.
#[test]
fn yaml_that_was_translated_from_bolts_output_has_the_counts_of_its_fdata() {
    let folder = Folder::new();
    folder.compile("bench-binaries/perf-trace.c", "perf-trace", "");
    folder.compile("tests/measure/work.c", "work", "-static -Wl,-q");
    folder.shell(&format!(
        "{BOLT}; llvm-bolt work -o bolted -enable-bat -funcs=in_main,step -reorder-blocks=reverse
        ./perf-trace -o perf.data ./bolted 500; perf2bolt bolted -p perf.data -o fdata -w yaml"
    ));
    assert!(
        !yaml::read(&folder.path("yaml"))
            .unwrap()
            .open_blocks()
            .is_empty()
    );
    let counts = |profile: &str| -> Vec<_> {
        folder.shell(&format!(
            "{} work --data {profile} --dry-run --report=report.json",
            crate::RBOLT
        ));
        let report = std::fs::read(folder.path("report.json")).unwrap();
        let report: serde_json::Value = serde_json::from_slice(&report).unwrap();
        let functions = report["functions"].as_array().unwrap().iter();
        let traced = functions.filter(|it| it["name"] == "in_main" || it["name"] == "step");
        let blocks = traced.flat_map(|it| it["code"]["blocks"].as_array().unwrap());
        let mut counts =
            Vec::from_iter(blocks.map(|it| (it["old"]["address"].as_u64(), it["count"].as_u64())));
        counts.sort_unstable();
        counts
    };
    assert!(counts("fdata").len() > 4);
    assert_eq!(counts("yaml"), counts("fdata"));
}

#[test]
fn mispredictions_reach_the_fdata() {
    let folder = Folder::new();
    let work = folder.compile("tests/measure/work.c", "work", "-no-pie");
    let call = folder.shell("objdump -d work --disassemble=in_main | awk '/call.*<step>/ { print $1, $(NF - 1); exit }' | tr -d :");
    std::fs::write(folder.path("counts"), format!("B {} 50 7\n", call.trim())).unwrap();
    folder.shell(&format!(
        "{} profile convert counts counts --binary work -o out.fdata",
        crate::RBOLT
    ));
    let data = fdata::read(&folder.path("out.fdata")).unwrap();
    let sums: Vec<_> = data
        .branches
        .iter()
        .map(|it| (it.count, it.mispredictions))
        .collect();
    assert_eq!(sums, [(100, 14)], "{}", work.path.display());
}
