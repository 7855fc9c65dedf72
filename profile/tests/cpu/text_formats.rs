//! The pre-aggregated form, YAML, and telling all the formats apart.

use rbolt_profile::cpu::counts::{Arrival, Branch, Run, Sample};
use rbolt_profile::cpu::{self, Content, Format, detect_bytes, fdata, pre_aggregated, yaml};

const AGGREGATED: &str = "E cycles
S 1a20 7
B 1a30 1b00 50 2
T 1a30 1b00 1b2c 5
T 1b2c AB12:40 ab12:48 3
T 1b2c 1a00 -1 1
F 1b00 1b2c 50
f 1c00 1c08 4
T -2 1c00 1c08 1
R X:0 1a35 1a50 9
r 1a35 1a50 1
E misses
S 1a20 100
";

const YAML: &str = "---
header:
  profile-version: 1
  binary-name: demo
  binary-build-id: 1234
  profile-flags: [ lbr ]
  dfs-order: false
functions:
  - name: 'walk/1(*2)'
    fid: 4
    hash: 0x1122334455667788
    exec: 7
    nblocks: 4
    blocks:
      - bid: 0
        hash: 0xAABBCCDDEEFF0000
        calls: [ { off: 0x6, fid: 9, cnt: 7 }, { off: 0xB, fid: 0, cnt: 2 } ]
        succ: [ { bid: 2, cnt: 6, mis: 1 }, { bid: 1, cnt: 0 } ]
      - bid: 2
        hash: 0x1A000
        events: 3
        succ: [ { bid: 3, cnt: 6 } ]
      - bid: 3
        hash: 0x10010
  - name: 'null'
    fid: 9
    exec: 8
...
";

fn as_fdata(text: &str) -> String {
    let mut bytes = Vec::new();
    let data = yaml::parse(text.as_bytes()).unwrap().to_fdata();
    fdata::write(&data, &mut bytes).unwrap();
    String::from_utf8(bytes).unwrap()
}

#[test]
fn every_pre_aggregated_record_is_read() {
    let objects = pre_aggregated::parse(AGGREGATED.as_bytes()).unwrap();
    let [main, library] = &objects[..] else {
        panic!("{objects:?}");
    };
    let branch = |from, to, count, mispredictions| Branch {
        from,
        to,
        count,
        mispredictions,
    };
    let run = |start, end, arrival, count| Run {
        start,
        end,
        arrival,
        count,
    };
    let (at, count) = (0x1a20, 7);
    assert_eq!(main.counts.samples, [Sample { at, count }]);
    let branches = [
        branch(None, Some(0x1a35), 9, 0),
        branch(Some(0x1a30), Some(0x1b00), 55, 2),
        branch(Some(0x1b2c), None, 3, 0),
        branch(Some(0x1b2c), Some(0x1a00), 1, 0),
    ];
    assert_eq!(main.counts.branches, branches);
    let runs = [
        run(0x1a35, 0x1a50, Arrival::Return, 10),
        run(0x1b00, 0x1b2c, Arrival::Unknown, 50),
        run(0x1b00, 0x1b2c, Arrival::From(0x1a30), 5),
        run(0x1c00, 0x1c08, Arrival::Outside, 5),
    ];
    assert_eq!(main.counts.runs, runs);
    assert_eq!(library.build_id.as_deref(), Some("ab12"));
    assert_eq!(library.counts.branches, [branch(None, Some(0x40), 3, 0)]);
    assert_eq!(library.counts.runs, [run(0x40, 0x48, Arrival::Outside, 3)]);
    let error = pre_aggregated::parse(&b"S 10 1\nB 10 20 5\n"[..]).unwrap_err();
    assert!(error.to_string().starts_with("line 2: the line ends"));
}

#[test]
fn yaml_counts_are_placed_by_the_offsets_in_their_hashes() {
    let expected = "0 [unknown] 0 1 null 0 0 1
0 [unknown] 0 1 walk/1 0 0 7
1 walk/1 0 1 walk/1 a000 1 6
1 walk/1 6 1 null 0 0 7
1 walk/1 b 0 [unknown] 0 0 2
1 walk/1 a000 1 walk/1 10010 0 6
";
    assert_eq!(as_fdata(YAML), expected);
    let from_windows = format!("\u{feff}{}", YAML.replace('\n', "\r\n"));
    assert_eq!(as_fdata(&from_windows), expected);
    let sampled = YAML.replace("lbr", "sample");
    assert_eq!(as_fdata(&sampled), "no_lbr cycles\n1 walk/1 a000 3\n");
    let header = yaml::parse(YAML.as_bytes()).unwrap().header;
    assert_eq!(header.build_id.as_deref(), Some("1234"));
}

#[test]
fn bad_yaml_gets_one_line() {
    for (old, new, fault) in [
        ("cnt: 6 }", "cnt: many }", "line 22"),
        ("hash: 0x10010", "insns: 1", "has no hash"),
        ("version: 1", "version: 2", "version 2"),
    ] {
        let error = yaml::parse(YAML.replace(old, new).as_bytes()).unwrap_err();
        let message = error.to_string();
        assert!(
            message.contains(fault) && !message.contains('\n'),
            "{message}"
        );
    }
}

#[test]
fn formats_are_known_by_their_content() {
    for (head, format) in [
        (" \r\n", Format::Empty),
        ("\u{feff}\r\n\n1 f 0 1 f 2 0 1", Format::Fdata),
        ("no_lbr\n", Format::Fdata),
        (AGGREGATED, Format::PreAggregated),
        (YAML, Format::Yaml),
        ("# by hand\nheader:\n", Format::Yaml),
        ("PERFILE2h", Format::Perf),
        ("RBOLTPRF\x01", Format::Native),
        ("RBOLTCNT", Format::Counters),
    ] {
        assert_eq!(detect_bytes(head.as_bytes()).unwrap(), format);
    }
    for (head, fault) in [
        (&b"\x7fELF\x02"[..], "ELF file"),
        (b"\x81rforpl\xff\x0a", "PGO"),
        (b"\xff\xfe1\0", "UTF-16"),
        (b"\nhello", "line 2: \"hello\""),
    ] {
        assert!(detect_bytes(head).unwrap_err().to_string().contains(fault));
    }
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, zstd::encode_all(YAML.as_bytes(), 1).unwrap()).unwrap();
    assert_eq!(cpu::detect(file.path()).unwrap(), Format::Yaml);
    assert!(matches!(cpu::read(file.path()), Ok(Content::Yaml(_))));
}

#[test]
fn damaged_text_never_panics() {
    crate::mutate(AGGREGATED.as_bytes(), 5000, |bytes| {
        detect_bytes(bytes).is_ok() & pre_aggregated::parse(bytes).is_ok()
    });
    crate::mutate(YAML.as_bytes(), 3000, |bytes| {
        yaml::parse(bytes).map(|yaml| yaml.to_fdata()).is_ok()
    });
}
