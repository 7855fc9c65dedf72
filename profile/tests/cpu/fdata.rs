use std::io::Write;

use rbolt_profile::cpu::fdata::{self, Branch, Fdata, Location, Sample};

const BRANCHES: &str = r"0 [unknown] 0 1 walk 0 0 7
1 a\ b\\c/file.c/2 0 1 walk 0 0 1
1 walk 1c 1 walk 1e 0 100
1 walk 1c 1 walk 40 3 900
1 walk 45 1 visit/1 0 0 900
1 walk 50 1 walker 0 0 2
1 walk 60 0 [unknown] 0 0 5
";

fn parse(text: &str) -> Fdata {
    fdata::parse(text.as_bytes()).unwrap()
}

fn text(data: &Fdata) -> String {
    let mut bytes = Vec::new();
    fdata::write(data, &mut bytes).unwrap();
    String::from_utf8(bytes).unwrap()
}

fn at(name: u32, offset: u64) -> Location {
    let name = Some(name);
    Location { name, offset }
}

#[test]
fn branches_are_read_and_written_back() {
    let data = parse(BRANCHES);
    let names: [&[u8]; 4] = [br"a b\c/file.c/2", b"visit/1", b"walk", b"walker"];
    assert_eq!(data.names, names);
    let taken = Branch {
        from: at(2, 0x1c),
        to: at(2, 0x40),
        mispredictions: 3,
        count: 900,
    };
    assert_eq!(data.branches[3], taken);
    assert_eq!(data.branches[0].from.name, None);
    assert_eq!(text(&data), BRANCHES);
}

#[test]
fn the_spelling_of_a_file_changes_nothing() {
    let reversed: Vec<&str> = BRANCHES.lines().rev().collect();
    for variant in [
        BRANCHES.replace('\n', "\r\n"),
        BRANCHES.replace('\n', " \n\n  \n"),
        BRANCHES.replace(" 1 ", "\t2  "),
        BRANCHES.replace("3 900", "1 400\n1 walk 1C 1 walk 0x40 2 500"),
        format!("\u{feff}{BRANCHES}"),
        format!("{BRANCHES}4 walk 22 4 table 18 40\n"),
        reversed.join("\n"),
    ] {
        assert_eq!(parse(&variant), parse(BRANCHES), "{variant}");
    }
}

#[test]
fn headers_may_stand_anywhere() {
    let expected = "no_lbr cycles\nboltedcollection\n1 walk 22 57\n";
    for variant in [
        expected,
        "boltedcollection\nno_lbr cycles:u: instructions\n1 walk 22 57\n",
        "1 walk 22 50\n1 walk 22 7\nboltedcollection\nno_lbr",
    ] {
        let data = parse(variant);
        let (at, count) = (at(0, 0x22), 57);
        assert_eq!(data.samples, [Sample { at, count }]);
        assert_eq!(text(&data), expected);
    }
}

#[test]
fn counts_saturate_and_are_written_as_llvm_bolt_can_read_them() {
    let data = parse(&"1 f 0 1 f 2 0 18446744073709551615\n".repeat(2));
    assert_eq!(data.branches[0].count, u64::MAX);
    assert_eq!(text(&data), "1 f 0 1 f 2 0 9223372036854775807\n");
}

#[test]
fn a_bad_line_is_named_with_its_fault() {
    for (line, fault) in [
        ("1 f 0 1 f 2 0", "ends where the count"),
        ("1 f 0 1", "cut short"),
        ("no_lbr\r1 f 0 1", "bare CR"),
        ("1 f 0 1 f 2 0 -5", "the count is \"-5\""),
        ("1 f 0 1 f 2 0 18446744073709551616", "64-bit"),
        ("1 f g 1 f 2 0 5", "an offset is \"g\""),
        ("1 f 0 1 f 2 0 5 6", "\"6\" follows"),
        ("\x1b[2J", "\"\\x1b[2J\""),
        ("4 walk 22 4 table", "the data's offset"),
    ] {
        let error = fdata::parse(format!("{BRANCHES}\n{line}\n").as_bytes()).unwrap_err();
        let message = error.to_string();
        assert!(message.starts_with("line 9: "), "{message}");
        assert!(message.contains(fault), "{message}");
    }
    assert!(fdata::parse(format!("no_lbr\n{BRANCHES}").as_bytes()).is_err());
}

#[test]
fn what_the_format_cannot_hold_is_not_written() {
    let mut mixed = parse(BRANCHES);
    mixed.samples = parse("no_lbr\n1 f 0 1").samples;
    assert!(fdata::write(&mixed, Vec::new()).is_err());
    let mut broken = parse(BRANCHES);
    broken.names[0] = b"f 0 1 g 0 0 1\n1 h".to_vec();
    assert!(fdata::write(&broken, Vec::new()).is_err());
}

#[test]
fn compressed_files_are_read_and_errors_name_the_file() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("profile");
    let mut gzip = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    gzip.write_all(BRANCHES.as_bytes()).unwrap();
    let zstd = zstd::encode_all(BRANCHES.as_bytes(), 1).unwrap();
    for bytes in [gzip.finish().unwrap(), zstd] {
        std::fs::write(&path, &bytes).unwrap();
        assert_eq!(fdata::read(&path).unwrap(), parse(BRANCHES));
        std::fs::write(&path, &bytes[..bytes.len() - 9]).unwrap();
        let message = fdata::read(&path).unwrap_err().to_string();
        assert!(message.starts_with(path.to_str().unwrap()), "{message}");
    }
}

#[test]
fn damaged_text_is_refused_or_survives_a_round_trip() {
    crate::mutate(BRANCHES.as_bytes(), 5000, |bytes| {
        let Ok(data) = fdata::parse(bytes) else {
            return false;
        };
        let mut written = Vec::new();
        fdata::write(&data, &mut written).unwrap();
        assert_eq!(fdata::parse(&written[..]).unwrap(), data);
        true
    });
}
