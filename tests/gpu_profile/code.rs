//! `rbolt gpu report --code`, on Clang's output, with samples placed by `llvm-objdump`'s addresses.

use serde_json::{Value, json};

use crate::common::{Folder, require};
use crate::{dispatch, report, results, stand_in};

const LOAD_BASE: u64 = 0x7f00_0000_0000;

struct Program {
    folder: Folder,
    /// Those of `iterate`, with their addresses.
    instructions: Vec<(String, u64)>,
}

impl Program {
    fn new() -> Self {
        require(&["llvm-objdump"]);
        let built = stand_in();
        let folder = Folder::new();
        std::fs::copy(built.join("kernels.hsaco"), folder.path("kernels.hsaco")).unwrap();
        let listing = folder.shell("llvm-objdump --disassemble-symbols=iterate kernels.hsaco");
        let instruction = |line: &str| {
            let (text, comment) = line.split_once("// ")?;
            Some((
                text.trim().to_owned(),
                u64::from_str_radix(comment.split_once(':')?.0, 16).ok()?,
            ))
        };
        Self {
            instructions: listing.lines().filter_map(instruction).collect(),
            folder,
        }
    }

    fn address_of(&self, text: &str) -> u64 {
        self.instructions
            .iter()
            .find(|(found, _)| found.contains(text))
            .unwrap()
            .1
    }

    /// Writes `run.json`: 90 samples on the multiplication in the loop's branch, 30 of them for want
    /// of an instruction; 9 on the loop's counter; and 1 at the entry. In the build that was
    /// profiled, `iterate` lay `shift` bytes further on.
    fn profile(&self, uri: &str, shift: u64, sample_error: u64) {
        let entry = self.instructions[0].1;
        let sample = |address: u64, reason: &str| {
            let pc =
                json!({"code_object_id": 1, "code_object_offset": address + shift + sample_error});
            let snapshot = json!({"stall_reason": format!("ROCPROFILER_PC_SAMPLING_INSTRUCTION_NOT_ISSUED_REASON_{reason}")});
            json!({"record": {"pc": pc, "dispatch_id": 1, "wave_issued": u8::from(reason == "OTHER_WAIT"), "snapshot": snapshot}})
        };
        let samples = [
            vec![sample(self.address_of("v_mul_lo"), "NO_INSTRUCTION_AVAILABLE"); 30],
            vec![sample(self.address_of("v_mul_lo"), "WAITCNT"); 60],
            vec![sample(self.address_of("s_add_i32"), "OTHER_WAIT"); 9],
            vec![sample(entry, "OTHER_WAIT")],
        ];
        let fields = json!({
            "code_objects": [{"code_object_id": 1, "uri": uri, "load_base": LOAD_BASE, "load_delta": LOAD_BASE}],
            "kernel_symbols": [{"kernel_id": 1, "code_object_id": 1, "kernel_name": "iterate.kd",
                                "kernel_address": {"handle": LOAD_BASE + entry + shift}}],
            "buffer_records": {"kernel_dispatch": [dispatch(1, 1, 1, 10, 20)], "pc_sample_stochastic": samples.concat()},
        });
        self.folder.write("run.json", results(fields));
    }

    #[track_caller]
    fn check(&self, files: &str, matched_by: &str) {
        let code = &report(&self.folder, &format!("run.json --code {files}"))["code"];
        let function = &code["functions"][0];
        assert_eq!(
            [
                &function["name"],
                &function["matched_by"],
                &function["target"]
            ],
            ["iterate", matched_by, "gfx90a"]
        );
        assert_eq!([&function["loops"], &code["unattributed_samples"]], [1, 0]);
        let tree = function["tree"].as_array().unwrap();
        let of_kind = |kind: &'static str| tree.iter().filter(move |node| node["kind"] == kind);
        assert_eq!(
            of_kind("loop").next().unwrap()["samples"],
            json!({"total": 99, "stalled": 90, "no_instruction": 30})
        );
        assert!(of_kind("if").any(|branch| branch["text"].as_str().unwrap().contains("scc")));
        for (position, node) in tree
            .iter()
            .enumerate()
            .filter(|(_, node)| node["kind"] != "block")
        {
            let inside = tree[position + 1..]
                .iter()
                .take_while(|inner| inner["depth"].as_u64() > node["depth"].as_u64());
            let blocks = inside.filter(|inner| inner["kind"] == "block");
            let sum: u64 = blocks
                .map(|block| block["samples"]["total"].as_u64().unwrap())
                .sum();
            assert_eq!(node["samples"]["total"], sum);
        }
        let heat_at = |text| {
            let holds = |block: &&Value| {
                let start = block["address"].as_u64().unwrap();
                (start..start + block["bytes"].as_u64().unwrap()).contains(&self.address_of(text))
            };
            of_kind("block").find(holds).unwrap()["heat"].clone()
        };
        assert_eq!(
            ["v_mul_lo", "s_add_i32", "offset:12"].map(heat_at),
            ["hot", "warm", "cold"]
        );
    }
}

#[test]
fn samples_reach_blocks_branches_and_loops() {
    let program = Program::new();
    program.profile("file:///elsewhere/kernels.hsaco", 0, 0);
    program.check("kernels.hsaco", "uri");
    let text = program
        .folder
        .shell("rbolt gpu report run.json --code kernels.hsaco");
    assert!(
        text.contains("Hottest loops") && text.contains("Inside iterate"),
        "{text}"
    );

    program.profile(
        &format!("file://{}", program.folder.path("kernels.hsaco").display()),
        0,
        0,
    );
    program.check("", "uri");
}

#[test]
fn code_from_memory_is_found_by_name_wherever_it_lay() {
    let program = Program::new();
    for shift in [0, 0x2300] {
        program.profile("memory://5#offset=0x1000&size=9", shift, 0);
        program.check("kernels.hsaco", "name");
    }
    program.folder.assert_refuses(
        "rbolt gpu report run.json --code",
        "name the files after --code",
    );
    program.folder.assert_refuses(
        "rbolt gpu report run.json --code run.json",
        "not an AMDGPU code object",
    );
}

#[test]
fn the_right_target_is_taken_from_a_bundle() {
    require(&["clang-offload-bundler"]);
    let program = Program::new();
    let source = crate::common::project_path("tests/gpu_profile/stand_in/kernels.cl");
    program.folder.shell(&format!(
        "clang-22 --target=amdgcn-amd-amdhsa -mcpu=gfx1030 -nogpulib -O2 '{}' -o other.hsaco && \
         clang-offload-bundler --type=o --input=/dev/null --input=other.hsaco --input=kernels.hsaco --output=both.hipfb \
         --targets=host-x86_64-unknown-linux-gnu,hipv4-amdgcn-amd-amdhsa--gfx1030,hipv4-amdgcn-amd-amdhsa--gfx90a",
        source.display()
    ));
    program.profile("memory://5", 0, 0);
    program.check("both.hipfb", "name");
    program.folder.assert_refuses(
        "rbolt gpu report run.json --code other.hsaco",
        "ran on gfx90a; the code is for gfx1030",
    );

    let (bundle, object) = (
        program.folder.read("both.hipfb"),
        program.folder.read("kernels.hsaco"),
    );
    let offset = bundle
        .windows(object.len())
        .position(|window| window == object)
        .unwrap();
    program.profile(
        &format!(
            "file:///opt/both.hipfb#offset={offset}&size={}",
            object.len()
        ),
        0,
        0,
    );
    program.check("both.hipfb", "uri");
}

#[test]
fn samples_from_another_build_are_not_placed() {
    let program = Program::new();
    program.profile("memory://5", 0, 4);
    let code = &report(&program.folder, "run.json --code kernels.hsaco")["code"];
    assert_eq!(code["unattributed_samples"], 100);
    assert!(
        code["warnings"][0]
            .as_str()
            .unwrap()
            .contains("not the build that was profiled")
    );
}

#[test]
fn a_csv_names_kernels_as_another_demangler_does() {
    require(&["clang-22", "llvm-cxxfilt"]);
    let folder = Folder::new();
    let symbols = "_Z1kILj3EEvPKf _Z1kILj4EEvPKf _Z4packIiJEEvT_DpT0_ _Z8overloadi _Z8overloadf";
    folder.shell(&format!(
        r#"echo Kernel_Name,Start_Timestamp,End_Timestamp >run.csv
        for symbol in {symbols}; do
            printf '.type %s,@function\n%s: s_endpgm\n.size %s,4\n' $symbol $symbol $symbol >>code.s
            echo "\"$(llvm-cxxfilt $symbol)\",1,2" >>run.csv
        done
        echo 'overload(long),1,2' >>run.csv
        clang-22 --target=amdgcn-amd-amdhsa -mcpu=gfx90a code.s -o code.hsaco"#
    ));
    let code = &report(&folder, "run.csv --code code.hsaco")["code"];
    assert_eq!(code["functions"].as_array().unwrap().len(), 5);
    assert_eq!(code["unmatched_kernels"], json!(["overload(long)"]));
}
