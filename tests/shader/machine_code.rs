//! Raw AMDGPU machine code, and kernels that start with a header.

use rbolt::structurize::{self, Condition, Options, StatementKind};
use serde_json::{Value, json};

use crate::common::{Folder, require};
use crate::{disassembly, folder_with, list};

const OPENCL: &str = "clang -w -cl-std=CL2.0 -nogpulib -O2 kernels.cl";

fn functions(folder: &Folder, arguments: &str) -> Vec<Value> {
    folder.shell(&format!("rbolt structurize {arguments} -o out.json"));
    list(&folder.json("out.json")["functions"]).to_vec()
}

/// Each block's offset from the first, size, successors and conditions.
fn shape(function: &Value) -> Vec<Value> {
    let address = |block: &Value| block["address"].as_u64().unwrap();
    let start = address(&function["blocks"][0]);
    let row = |it: &Value| {
        json!([
            address(it) - start,
            it["size"],
            it["successors"],
            it["conditions"]
        ])
    };
    list(&function["blocks"]).iter().map(row).collect()
}

/// What the JSON would say of a statement: its kind, and its block and edge, or its selector.
fn described(kind: StatementKind) -> Value {
    match kind {
        StatementKind::Block(block) => json!(["block", block, null, null]),
        StatementKind::If { block, holds } => json!(["if", block, u8::from(!holds), null]),
        StatementKind::IfSelectorBelow(bound) => json!(format!("selector < {bound}")),
        StatementKind::IfSelectorAtLeast(bound) => json!(format!("selector >= {bound}")),
        StatementKind::Select(value) => json!(["select", null, null, value]),
        other => json!([format!("{other:?}").to_lowercase(), null, null, null]),
    }
}

fn assert_library_agrees(code: &[u8], target: &str, function: &Value) {
    let shader = structurize::amdgpu(code, target, &Options::default()).unwrap();
    assert_eq!(shader.nodes.len(), list(&function["nodes"]).len());
    assert_eq!(shader.blocks.len(), list(&function["blocks"]).len());
    for (block, listed) in shader.blocks.iter().zip(list(&function["blocks"])) {
        let condition = block.condition.map(|condition| match condition {
            Condition::SccClear => "scc == 0",
            Condition::SccSet => "scc == 1",
            Condition::VccZero => "vcc == 0",
            Condition::VccNonzero => "vcc != 0",
            Condition::ExecZero => "exec == 0",
            Condition::ExecNonzero => "exec != 0",
            _ => "other",
        });
        assert_eq!(
            json!([
                block.bytes.start,
                block.bytes.len(),
                block.successors,
                condition
            ]),
            json!([
                listed["address"],
                listed["size"],
                listed["successors"],
                listed["conditions"][0]
            ])
        );
    }
    assert_eq!(shader.tree.len(), list(&function["tree"]).len());
    for (statement, listed) in shader.tree.iter().zip(list(&function["tree"])) {
        let kind = listed["kind"].as_str().unwrap().replace("once", "loop");
        let expected = match kind == "if" && listed["block"].is_null() {
            true => listed["condition"].clone(),
            false => json!([kind, listed["block"], listed["edge"], listed["selector"]]),
        };
        assert_eq!(described(statement.kind), expected);
        assert_eq!(json!(statement.parent), listed["parent"]);
    }
}

#[test]
fn raw_bytes_give_what_their_code_object_does() {
    require(&["clang", "ld.lld", "llvm-objcopy"]);
    for target in ["gfx803", "gfx90a:xnack-", "gfx1013", "gfx1201"] {
        let folder = folder_with(&["kernels.cl"]);
        folder.shell(&format!(
            "{OPENCL} --target=amdgcn-amd-amdhsa -mcpu={target} -mllvm -amdgpu-s-branch-bits=5 -c -o k.o
             llvm-objcopy -O binary -j .text k.o text"
        ));
        let text = folder.read("text");
        for function in functions(&folder, "k.o") {
            // The functions after it, and branches back into it, stand for data.
            let mut code =
                text[function["blocks"][0]["address"].as_u64().unwrap() as usize..].to_vec();
            for word in 0..code.len() / 4 {
                let back = (2 * word as u16).wrapping_neg();
                code.extend([back.to_le_bytes(), [0x82, 0xbf]].concat());
            }
            code.push(0xff);
            folder.write("raw", &code);
            let raw = &functions(&folder, &format!("raw --target {target}"))[0];
            assert_eq!(shape(raw), shape(&function), "{}", function["name"]);
            assert_eq!(raw["tree"], function["tree"]);
            assert_library_agrees(&code, target, raw);
        }
    }
}

#[test]
fn bad_raw_code_is_refused_with_its_cause() {
    let folder = Folder::new();
    // v_mov_b32 v0, 0; s_branch 9
    folder.write("cut", b"\x80\x02\x00\x7e");
    folder.write("stray", b"\x80\x02\x00\x7e\x09\x00\x82\xbf");
    for (file, target, cause) in [
        ("cut", "gfx1030", "offset 0x0: control runs past the end"),
        ("stray", "gfx1030", "offset 0x4: this jump leads to 0x2c"),
        ("cut", "gfx700", "gfx700 is not one that rbolt can decode"),
        ("cut", "rdna2", "rdna2 is not one that rbolt can decode"),
    ] {
        folder.assert_refuses(
            &format!("rbolt structurize {file} --target {target}"),
            cause,
        );
        let error = structurize::amdgpu(&folder.read(file), target, &Options::default());
        assert!(error.unwrap_err().to_string().contains(cause));
    }
    folder.assert_refuses("rbolt structurize cut", "raw machine code needs --target");
    assert!(structurize::amdgpu(&[], "gfx900", &Options::default()).is_err());
}

#[test]
fn a_kernel_starts_after_its_header() {
    require(&["clang", "llvm-objdump", "llvm-objcopy"]);
    for target in ["gfx803", "gfx1030"] {
        let folder = folder_with(&["kernels.cl"]);
        let compile = format!("{OPENCL} --target=amdgcn-mesa-mesa3d -mcpu={target}");
        let assembly = folder.shell(&format!(
            "{compile} -c -o k.o; llvm-objcopy -O binary -j .text k.o text; {compile} -S -o -"
        ));
        assert_eq!(disassembly::compare(&folder, "k.o", "")[0], 3);
        folder.shell("rbolt gpu inspect k.o --json --kernel mixed >found.json");
        let found = &folder.json("found.json")["code_objects"][0]["functions"][0];
        let header = assembly.split("\nmixed:").nth(1).unwrap();
        for (ours, theirs) in [
            ("vgprs", "workitem_vgpr_count ="),
            ("sgprs", "wavefront_sgpr_count ="),
            ("lds_bytes", "workgroup_group_segment_byte_size ="),
        ] {
            assert_eq!(found["kernel"][ours], crate::statistic(header, theirs));
        }

        let code = &folder.read("text")[found["address"].as_u64().unwrap() as usize - 256..];
        folder.write("raw", code);
        let raw = &functions(&folder, &format!("raw --target {target}"))[0];
        assert_eq!(raw["blocks"][0]["address"], 256);
        assert_eq!(
            shape(raw),
            shape(&functions(&folder, "k.o --kernel mixed")[0])
        );
        assert_library_agrees(code, target, raw);

        // The earliest code objects have no target in their flags.
        let mut old = folder.read("k.o");
        old[48..52].fill(0);
        folder.write("old.o", old);
        assert_eq!(functions(&folder, "old.o"), functions(&folder, "k.o"));
    }
}
