//! Instruction boundaries and branches against llvm-objdump's.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;
use std::os::unix::fs::FileExt;

use rand::Rng;
use serde_json::Value;

use crate::common::{Folder, require, stdout};
use crate::{generate, list};

/// Each random instruction is a function of five words.
const FUNCTION_BYTES: u64 = 20;

fn number(value: &Value) -> u64 {
    value.as_u64().unwrap()
}

/// Each instruction's text and length, by its address.
fn instructions(listing: &str) -> BTreeMap<u64, (&str, u64)> {
    let instructions = listing.lines().filter_map(|line| {
        let (text, comment) = line.strip_prefix('\t')?.split_once("// ")?;
        let (address, encoding) = comment.split_once(':')?;
        let is_word = |word: &&str| word.len() == 8 && u32::from_str_radix(word, 16).is_ok();
        let length = 4 * encoding.split_whitespace().take_while(is_word).count() as u64;
        Some((
            u64::from_str_radix(address, 16).ok()?,
            (text.trim(), length),
        ))
    });
    instructions.collect()
}

/// Compares every function of a file's uncompressed code objects. Returns how many kernels and
/// instructions that was.
pub fn compare(folder: &Folder, file: &str, options: &str) -> [usize; 2] {
    let objects = folder.shell(&format!("rbolt gpu inspect '{file}' {options} --json"));
    let objects: Value = serde_json::from_str(&objects).unwrap();
    let whole = std::fs::File::open(folder.path(file)).unwrap();
    let [mut kernels, mut total] = [0, 0];
    for object in list(&objects["code_objects"]) {
        let mut bytes = vec![0; number(&object["size"]) as usize];
        whole
            .read_exact_at(&mut bytes, number(&object["offset"]))
            .unwrap();
        folder.write("one.co", bytes);
        let listing = folder.shell(
            "rbolt gpu inspect one.co --json --instructions > instructions.json
             rbolt structurize one.co -o graphs.json
             llvm-objdump --disassemble --disassemble-zeroes one.co",
        );
        let expected = instructions(&listing);
        let (found, graphs) = (folder.json("instructions.json"), folder.json("graphs.json"));
        let functions = list(&found["code_objects"][0]["functions"]);
        for (function, graph) in functions.iter().zip(list(&graphs["functions"])) {
            let (start, name) = (number(&function["address"]), &function["name"]);
            let own = expected.range(start..start + number(&function["size"]));
            let addresses = list(&function["instruction_addresses"]);
            assert!(
                addresses.iter().map(number).eq(own.map(|it| *it.0)),
                "{file}: {name}"
            );
            compare_branches(list(&graph["blocks"]), &expected);
            kernels += usize::from(!function["kernel"].is_null());
            total += addresses.len();
        }
    }
    [kernels, total]
}

fn compare_branches(blocks: &[Value], expected: &BTreeMap<u64, (&str, u64)>) {
    let is_transfer = |text: &str| {
        [
            "s_branch",
            "s_cbranch",
            "s_endpgm",
            "s_setpc",
            "s_set_pc",
            "s_add_pc",
        ]
        .iter()
        .any(|it| text.starts_with(it))
    };
    for block in blocks {
        let (start, size) = (number(&block["address"]), number(&block["size"]));
        let end = start + size;
        let mut texts = expected.range(start..end).map(|it| it.1.0);
        let last = texts.next_back().unwrap();
        assert!(!texts.any(is_transfer), "{block}");
        let successors = list(&block["successors"]).iter();
        let targets: Vec<_> = successors
            .map(|it| number(&blocks[number(it) as usize]["address"]))
            .collect();
        let (name, operand) = last.split_once(' ').unwrap_or((last, ""));
        let target =
            || end.wrapping_add_signed(4 * i64::from(operand.parse::<u16>().unwrap() as i16));
        if let Some(test) = name.strip_prefix("s_cbranch_") {
            let text = test
                .replace("nz", " != 0")
                .replace('z', " == 0")
                .replace("scc", "scc == ");
            assert_eq!(block["conditions"][0], text, "{block}");
            assert_eq!(targets, [target(), end], "{block}");
        } else if name == "s_branch" {
            assert_eq!(targets, [target()], "{block}");
        } else if name == "s_endpgm" {
            assert!(targets.is_empty(), "{block}");
        } else if !is_transfer(name) && name != "s_trap" {
            assert_eq!(targets, [end], "{block}");
        }
    }
}

/// A word with few bits set outside its format and opcode, so that it often means something.
fn likely_instruction(random: &mut generate::Random) -> [u32; 4] {
    let mut sparse = || random.random::<u32>() & random.random::<u32>() & random.random::<u32>();
    let mut words = [sparse(), sparse(), sparse(), sparse()];
    let formats = [
        0x0, 0x3e, 0x3f, 0x40, 0x58, 0x5f, 0x60, 0x66, 0x68, 0x6a, 0x70, 0x78,
    ];
    let format: u32 = formats[random.random_range(0..formats.len())];
    let varied = [0x7fff_0000, 0x1fff_0000, 0x01ff_ff00, 0x00ff_0000][random.random_range(0..4)];
    words[0] = words[0] & 0xffff | format << 25 | random.random::<u32>() & varied;
    let special = [0xff, 0xfe, 0xfa, 0xf9, 0xe9, 0xea][random.random_range(0..6)];
    match random.random_range(0..4) {
        0 => words[0] = words[0] & !0x1ff | special,
        1 => words[1] = words[1] & !0x1ff | special,
        _ => {}
    }
    // llvm-objdump crashes on an SDWA selector of 7.
    for index in 1..words.len() {
        if words[index - 1] & 0xff == 0xf9 {
            words[index] &= !0x0404_1400;
        }
    }
    words
}

/// llvm-objdump crashes on some invalid operands; it then starts again at the next function.
fn disassemble_past_crashes(folder: &Folder) -> String {
    let (mut listing, mut start) = (String::new(), 0);
    loop {
        let output = folder.try_shell(&format!(
            "LLVM_DISABLE_SYMBOLIZATION=1 llvm-objdump -dz --start-address={start} random.o"
        ));
        let part = stdout(&output);
        listing += &part[..part.rfind('\n').unwrap_or(0)];
        if output.status.success() {
            return listing;
        }
        let reached = instructions(&part).into_keys().next_back().unwrap_or(start);
        start = (reached / FUNCTION_BYTES + 2) * FUNCTION_BYTES;
    }
}

/// LLVM's disassembler also reads some words that no assembler writes, and that no GPU need take.
fn assembles_to(folder: &Folder, target: &str, text: &str, first_word: u32) -> bool {
    folder.write("one.s", text);
    let output = folder.try_shell(&format!(
        "llvm-mc -triple amdgcn-amd-amdhsa -mcpu {target} -show-encoding one.s"
    ));
    let bytes = first_word.to_le_bytes().map(|byte| format!("{byte:#04x}"));
    stdout(&output).contains(&format!("[{}", bytes.join(",")))
}

/// Compilers use a small part of each instruction set; this reaches the rest.
#[test]
fn random_instructions_have_the_length_that_llvm_gives_them() {
    require(&["llvm-mc", "llvm-objdump"]);
    let count = std::env::var("RBOLT_INSTRUCTIONS").map_or(1500, |count| count.parse().unwrap());
    let mut differences = BTreeSet::new();
    for target in [
        "gfx803", "gfx900", "gfx950", "gfx1010", "gfx1030", "gfx1151", "gfx1201", "gfx1250",
    ] {
        let (folder, random, mut source) = (Folder::new(), &mut generate::random(0), String::new());
        let candidates: Vec<_> = (0..count).map(|_| likely_instruction(random)).collect();
        for (index, [first, second, third, fourth]) in candidates.iter().enumerate() {
            writeln!(
                source,
                ".type f{index}, @function\nf{index}: .long {first}, {second}, {third}, {fourth}, 0"
            )
            .unwrap();
        }
        folder.write("random.s", source);
        folder.shell(&format!(
            "llvm-mc -triple amdgcn-amd-amdhsa -mcpu {target} -filetype obj random.s -o random.o
             rbolt gpu inspect random.o --json --instructions > found.json 2> errors || true"
        ));
        let listing = disassemble_past_crashes(&folder);
        let (expected, found) = (instructions(&listing), folder.json("found.json"));
        let mut compared = 0;
        for function in list(&found["code_objects"][0]["functions"]) {
            let start = number(&function["address"]);
            let next = function["instruction_addresses"][1]
                .as_u64()
                .unwrap_or(start + FUNCTION_BYTES);
            let (text, length) = expected.get(&start).copied().unwrap_or((".long", 4));

            if !text.starts_with(".long") && !text.contains("/*") {
                compared += 1;
                let first = candidates[(start / FUNCTION_BYTES) as usize][0];
                if length != next - start && assembles_to(&folder, target, text, first) {
                    differences.insert(format!(
                        "{target}: {text}: {length} bytes, not {}",
                        next - start
                    ));
                }
            }
        }
        assert!(
            compared > count / 10,
            "{target}: only {compared} were instructions"
        );
    }
    assert!(differences.is_empty(), "{differences:#?}");
}
