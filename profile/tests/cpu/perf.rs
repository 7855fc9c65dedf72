//! Recordings put together record by record, for what a real recorder seldom shows on demand.

use std::io::Cursor;

use rbolt_profile::cpu::counts::{Arrival, Branch, Run};
use rbolt_profile::cpu::perf::{self, Attributes, Object, Recording, Trigger, Writer};

const EXEC: u16 = 1 << 13;

fn attributes() -> Attributes {
    Attributes::for_children(Trigger::CyclesWithBranches, 1000, true)
}

fn bytes(words: &[u64]) -> Vec<u8> {
    words.iter().flat_map(|word| word.to_le_bytes()).collect()
}

fn record(kind: u64, misc: u16, body: &[u8]) -> Vec<u8> {
    let header = kind | u64::from(misc) << 32 | (8 + body.len() as u64) << 48;
    [&header.to_le_bytes(), body].concat()
}

/// A record of `fields` and a name, which ends with a process id and a time.
fn named(kind: u64, misc: u16, fields: &[u64], name: &str, time: u64) -> Vec<u8> {
    let mut body = [&bytes(fields), name.as_bytes()].concat();
    body.resize((body.len() + 1).next_multiple_of(8), 0);
    record(kind, misc, &[body, bytes(&[fields[0], time])].concat())
}

/// Maps 0x1000 bytes from offset 0x5000.
fn map(time: u64, process: u64, start: u64, path: &str) -> Vec<u8> {
    let fields = [process, start, 0x1000, 0x5000, 0, 0, 0, 5];
    named(10, 0, &fields, path, time)
}

fn fork(time: u64, parent: u64, child: u64) -> Vec<u8> {
    record(7, 0, &bytes(&[child | parent << 32, 0, time, child, time]))
}

/// `branches` are in the order in which they ran.
fn sample(time: u64, process: u64, address: u64, branches: &[(u64, u64)]) -> Vec<u8> {
    let mut words = vec![address, process, time, 1, branches.len() as u64];
    words.extend(branches.iter().rev().flat_map(|&(from, to)| [from, to, 1]));
    record(9, 2, &bytes(&words))
}

fn pipe_form(events: &[Vec<u64>], records: &[Vec<u8>]) -> Vec<u8> {
    let events = events.iter().flat_map(|event| record(64, 0, &bytes(event)));
    [
        b"PERFILE2".to_vec(),
        bytes(&[16]),
        events.collect(),
        records.concat(),
    ]
    .concat()
}

fn piped(records: &[Vec<u8>]) -> Vec<u8> {
    pipe_form(&[attributes().to_words().to_vec()], records)
}

fn file_form(records: &[Vec<u8>], is_finished: bool) -> Vec<u8> {
    let mut file = Cursor::new(Vec::new());
    let mut writer = Writer::new(&mut file, attributes()).unwrap();
    writer.append(&records.concat(), |_, _| Vec::new()).unwrap();
    let object = Object {
        path: "/app".into(),
        build_id: Some(vec![0xab; 8]),
        ..Object::default()
    };
    if is_finished {
        writer.finish(&[object]).unwrap();
    }
    drop(writer);
    file.into_inner()
}

/// Packs `records` into compressed ones whose borders fall anywhere, of both kinds in turn.
fn compressed(records: &[Vec<u8>]) -> Vec<Vec<u8>> {
    let stream = zstd::encode_all(&records.concat()[..], 1).unwrap();
    let pack = |(index, piece): (usize, &[u8])| match index % 2 {
        0 => record(81, 0, piece),
        _ => record(
            83,
            0,
            &[&bytes(&[piece.len() as u64]), piece, &[0; 3]].concat(),
        ),
    };
    stream.chunks(61).enumerate().map(pack).collect()
}

fn samples(recording: &Recording) -> Vec<(&str, u64, u64)> {
    let mut all = Vec::new();
    for object in &recording.objects {
        let path = object.path.to_str().unwrap();
        all.extend(object.counts.samples.iter().map(|s| (path, s.at, s.count)));
    }
    all
}

/// A timer sample whose registers hold perf's numbers for them, and whose stack has `filled` bytes of 7.
fn sample_with_state(time: u64, address: u64, filled: u64) -> Vec<u8> {
    let mut words = vec![address, 10, time, 1, 2];
    words.extend((0..8).chain([address, 0x246]).chain(16..24));
    words.extend([16, 7, 7, filled]);
    record(9, 2, &bytes(&words))
}

fn with_state(samples: impl Iterator<Item = Vec<u8>>) -> Recording {
    let event = Attributes::for_children(Trigger::Timer, 1000, true).with_state();
    let records: Vec<_> = [map(0, 10, 0x1000, "/app")]
        .into_iter()
        .chain(samples)
        .collect();
    perf::parse(&pipe_form(&[event.to_words().to_vec()], &records)).unwrap()
}

#[test]
fn registers_come_in_the_order_of_their_encodings_with_the_stack_that_was_filled() {
    let recording = with_state(
        [8, 17]
            .into_iter()
            .map(|filled| sample_with_state(filled, 0x1000 + filled, filled)),
    );
    let [first, overfilled] = &recording.objects[0].counts.snapshots[..] else {
        panic!("{recording:?}");
    };
    assert_eq!(
        (first.at, first.address, first.flags),
        (0x5008, 0x1008, 0x246)
    );
    assert_eq!(
        first.registers,
        [0, 2, 3, 1, 7, 6, 4, 5, 16, 17, 18, 19, 20, 21, 22, 23]
    );
    assert_eq!(first.stack[..], bytes(&[7]));
    assert!(overfilled.stack.is_empty());
}

/// As the recorder stores three samples, of which the last is of a 32-bit process.
fn with_forecasts() -> Vec<u8> {
    let event = Attributes::for_children(Trigger::Timer, 1000, true).with_state();
    let records = [
        map(0, 10, 0x1000, "/app"),
        map(0, 10, 0x7f00_0000_0000, "/library"),
        sample_with_state(1, 0x1040, 16),
        sample_with_state(2, 0x1080, 8),
        record(9, 2, &bytes(&[0x1090, 10, 3, 1, 1])),
    ];
    let mut file = Cursor::new(Vec::new());
    let mut writer = Writer::new(&mut file, event).unwrap();
    let branches = [
        (0x1050, 0x1010),
        (0x1020, 0x7f00_0000_0008),
        (0x7f00_0000_0010, 0x7f00_0000_0012),
    ];
    let appended = writer.append(&records.concat(), |process, state| {
        assert_eq!(process, 10);
        branches[..if state.address == 0x1040 { 3 } else { 1 }].to_vec()
    });
    appended.and_then(|()| writer.finish(&[])).unwrap();
    drop(writer);
    file.into_inner()
}

#[test]
fn forecasts_are_stored_beside_the_registers_and_add_up() {
    let file = with_forecasts();
    let stored = b"rbf1\x03\0\x10\x40\x10";
    assert!(file.windows(stored.len()).any(|bytes| bytes == stored));
    let recording = perf::parse(&file).unwrap();
    assert_eq!((recording.sample_count, recording.warnings.len()), (3, 0));
    let forecasts = |object: usize| -> Vec<_> {
        let all = recording.objects[object].counts.forecasts.iter();
        all.map(|branch| (branch.from.unwrap(), branch.to, branch.count))
            .collect()
    };
    assert_eq!(forecasts(0), [(0x5020, None, 1), (0x5050, Some(0x5010), 2)]);
    assert_eq!(forecasts(1), [(0x5010, Some(0x5012), 1)]);
    let snapshots = recording.objects[0].counts.snapshots.iter();
    let states: Vec<_> = snapshots
        .map(|kept| (kept.at, kept.flags, kept.stack.len()))
        .collect();
    assert_eq!(states, [(0x5040, 0x246, 16), (0x5080, 0x246, 8)]);
}

#[test]
fn a_long_recording_keeps_an_even_selection_of_registers() {
    let recording =
        with_state((1..=100_000).map(|time| sample_with_state(time, 0x1000 + time / 50_001, 8)));
    assert_eq!(
        samples(&recording),
        [("/app", 0x5000, 50_000), ("/app", 0x5001, 50_000)]
    );
    let snapshots = &recording.objects[0].counts.snapshots;
    let early = snapshots.iter().filter(|kept| kept.at == 0x5000).count();
    assert_eq!(snapshots.len(), 65_536);
    assert!((32_000..33_500).contains(&early), "{early}");
}

fn family() -> Vec<Vec<u8>> {
    vec![
        map(1, 10, 0x1000, "/app"),
        fork(2, 10, 11),
        fork(2, 10, 10),
        map(3, 10, 0x1800, "/plugin"),
        sample(4, 10, 0x1001, &[]),
        sample(4, 10, 0x1802, &[]),
        sample(4, 11, 0x1803, &[]),
        named(3, EXEC, &[11], "next", 5),
        sample(6, 11, 0x1004, &[]),
        map(7, 11, 0x1000, "/next (deleted)"),
        map(8, 11, 0x1000, "//anon"),
        sample(9, 11, 0x1005, &[(0x1000, 0x1004)]),
    ]
}

#[test]
fn mappings_follow_forks_and_execs_in_any_order_of_arrival() {
    let mut records = family();
    for _ in 0..2 {
        let recording = perf::parse(&piped(&records)).unwrap();
        let expected = [
            ("/app", 0x5001, 1),
            ("/app", 0x5803, 1),
            ("/next", 0x5005, 1),
            ("/plugin", 0x5002, 1),
        ];
        assert_eq!(samples(&recording), expected);
        assert_eq!(recording.sample_count, 5);
        records.reverse();
    }
}

#[test]
fn stacks_become_branches_and_runs_in_each_file() {
    let kernel = 0xffff_ffff_8100_0000;
    let stack = [
        (0x1010, 0x1020),
        (kernel, 0x1024),
        (0x1030, 0x8000),
        (0x8008, 0x1035),
    ];
    let recording = perf::parse(&piped(&[
        map(1, 7, 0x1000, "/app"),
        map(1, 7, 0x8000, "/lib"),
        sample(2, 7, kernel, &stack),
    ]));
    let objects = recording.unwrap().objects;
    let branch = |from, to| Branch {
        from,
        to,
        count: 1,
        mispredictions: 1,
    };
    let run = |start, end, arrival| Run {
        start,
        end,
        arrival,
        count: 1,
    };
    let (app, library) = (&objects[0].counts, &objects[1].counts);
    let inner = branch(Some(0x5010), Some(0x5020));
    let expected = [
        branch(None, Some(0x5035)),
        inner,
        branch(Some(0x5030), None),
    ];
    assert_eq!(app.branches, expected);
    assert_eq!(app.runs, [run(0x5020, 0x5030, Arrival::From(0x5010))]);
    let expected = [branch(None, Some(0x5000)), branch(Some(0x5008), None)];
    assert_eq!(library.branches, expected);
    assert_eq!(library.runs, [run(0x5000, 0x5008, Arrival::Outside)]);
}

#[test]
fn a_long_recording_waits_a_round_for_its_mappings() {
    let (mut records, round_end) = (Vec::new(), record(68, 0, &[]));
    for process in 1..=6 {
        let one = sample(2 * process, process, 0x1000, &[(0x1008, 0x1000); 32]);
        records.extend([one.repeat(12_000), round_end.clone()]);
        records.push(map(2 * process - 1, process, 0x1000, "/app"));
    }
    let recording = perf::parse(&piped(&records)).unwrap();
    assert_eq!(samples(&recording), [("/app", 0x5000, 72_000)]);
    assert_eq!(recording.objects[0].counts.runs[0].count, 31 * 72_000);
    assert!(perf::parse(&piped(&compressed(&records))).unwrap() == recording);
}

#[test]
fn each_event_has_its_own_fields_and_only_time_gives_plain_samples() {
    let event = |config, fields: u64, read_format, filter, id| {
        let mut words = attributes().to_words().to_vec();
        (words[1], words[3], words[4]) = (config, fields | 1 << 16, read_format);
        words[9] = filter;
        words.push(id);
        words
    };
    // Cache misses with counter values, a call chain, raw data and an indexed stack; then cycles
    // with a stack of calls only.
    let events = [
        event(3, 0xc37, 0xd, 8 | 1 << 17, 100),
        event(0, 0x807, 0, 1 << 11, 200),
    ];
    let counters = [2, 9, 9, 9, 9, 9];
    let rest = [1, 9, 4, 1, 9, 0x1010, 0x1020, 0];
    let miss = [&[100, 0x1001, 7, 5], &counters[..], &rest].concat();
    let mut mapping = map(1, 7, 0x1000, "/app").split_off(8);
    mapping.extend(bytes(&[200]));
    let records = [
        record(10, 0, &mapping),
        record(9, 2, &bytes(&miss)),
        record(9, 2, &bytes(&[200, 0x1002, 7, 5, 1, 0x1030, 0x1040, 0])),
    ];
    let recording = perf::parse(&pipe_form(&events, &records)).unwrap();
    assert_eq!(samples(&recording), [("/app", 0x5002, 1)]);
    let branches = &recording.objects[0].counts.branches;
    assert_eq!((branches.len(), branches[0].to), (1, Some(0x5020)));
    assert!(recording.warnings[0].contains("-j any,u"));
}

#[test]
fn a_file_cut_anywhere_is_used_as_far_as_it_goes() {
    let file = file_form(&family(), true);
    let whole = perf::parse(&file).unwrap();
    assert!(whole.warnings.is_empty());
    assert_eq!(whole.objects[0].has_build_id(&[0xab; 8]), Some(true));
    let mut so_far = 0;
    for length in 0..file.len() {
        match perf::parse(&file[..length]) {
            Ok(part) => {
                assert!(part.warnings[0].contains("cut short"));
                assert!(part.sample_count >= so_far.max(1));
                so_far = part.sample_count;
            }
            Err(_) => assert_eq!(so_far, 0),
        }
    }
    assert_eq!(so_far, whole.sample_count);
    let mut killed = file_form(&family(), false);
    for expected in ["cut short", "damaged"] {
        let part = perf::parse(&killed).unwrap();
        assert_eq!(samples(&part), samples(&whole));
        assert!(part.warnings[0].contains(expected));
        killed.extend([0; 64]);
    }
}

#[test]
fn payloads_are_skipped_and_losses_are_told() {
    let mut records = family();
    records.insert(0, [record(66, 0, &bytes(&[16])), vec![0; 16]].concat());
    records.insert(
        3,
        [record(71, 0, &bytes(&[300_000; 5])), vec![0; 300_000]].concat(),
    );
    records.push(record(2, 0, &bytes(&[0, 42])));
    let recording = perf::parse(&piped(&records)).unwrap();
    assert_eq!(samples(&recording).len(), 4);
    assert!(recording.warnings[0].contains("hardware trace"));
    assert!(recording.warnings[1].contains("lost 42"));
}

#[test]
fn damaged_recordings_never_panic() {
    let packed = piped(&compressed(&family()));
    for recording in [
        file_form(&family(), true),
        piped(&family()),
        packed,
        with_forecasts(),
    ] {
        crate::mutate(&recording, 3000, |bytes| perf::parse(bytes).is_ok());
    }
}

/// The branches of one sample whose stack has an index, under an event with this filter. Each entry has its flags.
fn indexed_stack(filter: u64, latest_first: &[[u64; 3]]) -> Recording {
    let mut event = attributes().to_words().to_vec();
    event[9] = filter | 1 << 17;
    let mut words = vec![0x1000, 7, 2, 1, latest_first.len() as u64, u64::MAX];
    words.extend(latest_first.concat());
    let records = [map(1, 7, 0x1000, "/app"), record(9, 2, &bytes(&words))];
    perf::parse(&pipe_form(&[event], &records)).unwrap()
}

/// `perf inject --itrace` makes them so from Intel PT.
#[test]
fn stacks_that_name_no_kind_of_branch_have_them_all() {
    let stack = [[0x1030, 0x1040, 0], [0x1010, 0x1020, 0]];
    let (any, calls) = (1 << 3, 1 << 4);
    assert_eq!(indexed_stack(0, &stack), indexed_stack(any, &stack));
    assert_eq!(indexed_stack(0, &stack).objects[0].counts.branches.len(), 2);
    assert!(
        indexed_stack(calls, &stack).objects[0]
            .counts
            .branches
            .is_empty()
    );
}

#[test]
fn branches_of_a_wrong_path_never_happened() {
    let [wrong, right] = [1 << 24, 3 << 24];
    let stack = [
        [0x1030, 0x1040, right],
        [0x1028, 0x1080, wrong],
        [0x1010, 0x1020, right],
    ];
    assert_eq!(
        indexed_stack(0, &stack),
        indexed_stack(0, &[stack[0], stack[2]])
    );
    assert_eq!(indexed_stack(0, &stack).objects[0].counts.runs.len(), 1);
}

/// Each is one branch, taken or not, and may have the target of the last taken one behind it.
#[test]
fn samples_of_arm_s_spe_give_branches_and_no_runs() {
    let not_taken = 1 << 33;
    for (stack, distance) in [
        (&[[0x1030, 0x1080, 0]][..], 0x50),
        (&[[0x1030, 0x1080, 0], [0, 0x1010, 0]], 0x50),
        (&[[0x1030, 0, not_taken], [0, 0x1010, 0]], 4),
        (&[[0x1030, 0x1034, not_taken]], 4),
    ] {
        let counts = &indexed_stack(0, stack).objects[0].counts;
        let distances = Vec::from_iter(
            (counts.branches.iter()).map(|it| it.to.zip(it.from).map(|(to, from)| to - from)),
        );
        assert_eq!(distances, [Some(distance)]);
        assert!(counts.runs.is_empty());
    }
}
