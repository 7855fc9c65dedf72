//! SPIR-V modules written for one point each, and damaged ones.

use rand::Rng;

use crate::common::{Folder, require, stderr, stdout};
use crate::{bytes, folder_with, generate, statistic, words};

const ASSEMBLE: &str = "spirv-as --target-env vulkan1.2 --preserve-numeric-ids -o in.spv -";

/// A folder with `in.spv`: a source file after a `sed` script.
fn assembled(name: &str, edit: &str) -> Folder {
    require(&["spirv-as", "spirv-dis", "spirv-val"]);
    let folder = folder_with(&[name]);
    folder.shell(&format!("sed '{edit}' {name} | {ASSEMBLE}"));
    folder
}

fn structured_text(folder: &Folder, options: &str) -> String {
    folder.shell(&format!(
        "rbolt structurize in.spv -o out.spv {options}
         spirv-val --target-env vulkan1.2 out.spv
         spirv-dis --no-indent out.spv"
    ))
}

#[test]
fn pointers_and_images_are_recomputed_with_their_decorations() {
    let folder = assembled("values.spvasm", "");
    let count = |text: &str, part: &str| text.matches(part).count();
    let nested = structured_text(&folder, "");
    assert_eq!(count(&nested, " NonUniform\n"), 2, "{nested}");
    let flat = structured_text(&folder, "--flat");
    assert_eq!(
        count(&flat, "OpAccessChain %_ptr_UniformConstant"),
        2,
        "{flat}"
    );
    assert_eq!(count(&flat, " NonUniform\n"), 4, "{flat}");
    // On the value, its variable and its copy.
    assert_eq!(count(&flat, " RelaxedPrecision\n"), 3, "{flat}");
    for text in [nested, flat] {
        for kept in [
            "%define = OpLabel",
            "%count = ",
            "%scale = OpConvertSToF",
            " 12 0\n",
        ] {
            assert!(text.contains(kept), "{kept} is not in {text}");
        }
        assert!(!text.contains("dead_value"), "{text}");
    }
}

#[test]
fn a_valid_function_keeps_its_words_beside_an_invalid_one() {
    let folder = assembled("values.spvasm", "");
    let counts = folder.shell("rbolt structurize in.spv -o out.spv --flat --stats");
    assert_eq!(statistic(&counts, "valid already"), 1);
    let helper = |name| {
        folder.shell(&format!(
            "spirv-dis {name} | sed -n '/%helper = /,/OpFunctionEnd/p'"
        ))
    };
    assert!(helper("in.spv").contains("DontFlatten"));
    assert_eq!(helper("in.spv"), helper("out.spv"));
}

#[test]
fn what_spirv_val_accepts_is_copied_word_for_word() {
    let library = "/OpEntryPoint/d; /OpExecutionMode/d; /OpName/d; s/AbortKHR$/Linkage/";
    let declaration = "/^%first/,/^%last/d
        s/^%void/OpDecorate %main LinkageAttributes \"f\" Import\\n&/";
    for edit in [
        String::new(),
        "s/^OpAbortKHR.*/OpReturn/".into(),
        format!("{library}; /^%main/,$d"),
        format!("{library}; {declaration}"),
    ] {
        assembled("newer.spvasm", &edit)
            .shell("spirv-val in.spv; rbolt structurize in.spv -o out.spv; cmp in.spv out.spv");
    }
    let cut = assembled("newer.spvasm", "/OpName/d; /^%main/,$d");
    cut.assert_refuses("rbolt structurize in.spv -o out.spv", "may be cut off");
}

#[test]
fn dead_code_stays_unless_spirv_val_refuses_it() {
    let with_loop =
        "s/^OpSelectionMerge.*/OpBranch %top\\n%top = OpLabel\\nOpLoopMerge %merge %then None/
        s/^OpBranch %merge/OpBranch %top/; s/^%value.*//; s/^OpAbortKHR.*/OpReturn/";
    for (dead, is_valid) in [
        ("%a = OpLabel\\nOpBranch %then", true),
        ("%a = OpLabel\\nOpReturn\\n%b = OpLabel\\nOpBranch %a", true),
        ("%a = OpLabel\\nOpBranch %a", false),
        (
            "%a = OpLabel\\nOpLoopMerge %merge %a None\\nOpBranch %a",
            false,
        ),
    ] {
        let folder = assembled(
            "newer.spvasm",
            &format!("{with_loop}; s/^%between.*/{dead}/"),
        );
        assert_eq!(
            folder.try_shell("spirv-val in.spv").status.success(),
            is_valid,
            "{dead}"
        );
        structured_text(&folder, "");
        assert_eq!(
            folder.read("in.spv") == folder.read("out.spv"),
            is_valid,
            "{dead}"
        );
    }
}

#[test]
fn debug_instructions_between_blocks_do_not_spoil_a_rewrite() {
    let edit = "/OpSelectionMerge/d; s/^OpAbortKHR.*/OpReturn/";
    let text = structured_text(&assembled("newer.spvasm", edit), "");
    assert!(
        text.contains("OpPhi") && text.contains("DebugNoScope"),
        "{text}"
    );
}

#[test]
fn a_big_endian_module_stays_big_endian() {
    let folder = assembled("values.spvasm", "");
    let swapped = |name| {
        bytes(&Vec::from_iter(
            words(&folder.read(name)).into_iter().map(u32::swap_bytes),
        ))
    };
    folder.write("big.spv", swapped("in.spv"));
    folder.shell("rbolt structurize in.spv -o in.spv; rbolt structurize big.spv -o big.spv");
    assert_eq!(folder.read("big.spv"), swapped("in.spv"));
}

/// Whether the waterfall's exit block is inside its loop, and any warnings.
fn waterfall(edit: &str) -> (bool, String) {
    let folder = assembled("waterfall.spvasm", edit);
    structured_text(&folder, "");
    let output = folder.rbolt(&["structurize", "in.spv", "--kernel", "main"]);
    let tree = stdout(&output);
    let indent = |line: &str| line.len() - line.trim_start().len();
    let mut lines = tree.lines().skip_while(|line| line.trim() != "loop");
    let depth = indent(lines.next().unwrap());
    let mut body = lines.take_while(|line| indent(line) > depth);
    (body.any(|line| line.trim() == "block %3"), stderr(&output))
}

#[test]
fn a_declared_loop_keeps_the_subgroup_operation_in_its_exit_block() {
    let found = waterfall("");
    assert_eq!(found, (true, String::new()));
}

#[test]
fn a_subgroup_operation_after_an_undeclared_loop_gets_a_warning() {
    let (is_inside, warnings) = waterfall("/OpLoopMerge/d");
    assert!(!is_inside);
    assert!(warnings.contains("function main: offset 0x"), "{warnings}");
    assert!(
        warnings.contains("OpFunctionCall in block %3 follows a loop's exit"),
        "{warnings}"
    );
}

/// The loop gets a second exit, so that a block with nothing in it would stay inside.
#[test]
fn barriers_and_derivatives_wait_for_the_loop_to_end() {
    let second_exit = "/OpLoopMerge/d; s/^OpBranch %2/OpBranchConditional %is_idle %2 %5/";
    let fragment = "s/GLCompute/Fragment/; s/LocalSize 8 1 1/OriginUpperLeft/
        s/^OpDecorate.*/OpDecorate %lane Flat\\nOpDecorate %lane Location 0/
        s/^%zero.*/&\\n%float = OpTypeFloat 32\\n%half = OpConstant %float 0.5/";
    let cases = [
        ("", "OpNop", true),
        ("", "OpControlBarrier %subgroup %subgroup %zero", false),
        (fragment, "%slope = OpDPdx %float %half", false),
    ];
    for (stage, instruction, is_inside) in cases {
        let found = waterfall(&format!(
            "{second_exit}; s/^%call.*/{instruction}/\n{stage}"
        ));
        assert_eq!(found, (is_inside, String::new()), "{instruction}");
    }
}

#[test]
fn a_subgroup_operation_in_a_loop_with_two_entries_gets_a_warning() {
    let (_, warnings) = waterfall("/OpLoopMerge/d; s/%is_idle %6 %2/%is_idle %2 %4/");
    assert!(
        warnings.contains("in block %2 is in a loop with several entries"),
        "{warnings}"
    );
}

#[test]
fn a_fault_names_its_function_and_offset_and_spares_the_other_functions() {
    let faults = [
        (
            "s/^OpBranch %define/OpBranch %helper_end/",
            "leads to no block of this function",
        ),
        ("s/%previous %one/%previous %absent/", "is not defined"),
        (
            "s/%previous %one/%previous %dead_value/",
            "is defined in a block that nothing reaches",
        ),
        (
            "s/%count %use %start %entry/%count %use/",
            "does not name exactly the blocks",
        ),
        (
            "/^OpBranchConditional %is_small %again/d",
            "ends with no branch or return",
        ),
        (
            "s/^OpStore %local %count/!0x0001fff0/",
            "opcode 65520 is unknown",
        ),
    ];
    for (edit, cause) in faults {
        let folder = assembled("values.spvasm", edit);
        folder.assert_refuses("rbolt structurize in.spv -o out.spv", cause);
        let output = folder.rbolt(&["structurize", "in.spv"]);
        assert_eq!(output.status.code(), Some(1));
        assert!(
            stderr(&output).contains("in.spv: function main: offset 0x"),
            "{output:?}"
        );
        assert!(stdout(&output).starts_with("helper\n"), "{output:?}");
    }
}

#[test]
fn a_damaged_module_never_panics() {
    let folder = assembled("values.spvasm", "");
    folder.shell("head -c -40 in.spv > short.spv; head -c 21 in.spv > odd.spv");
    folder.assert_refuses("rbolt structurize short.spv", "function main: offset 0x");
    folder.assert_refuses("rbolt structurize odd.spv", "not a multiple of 4");
    let good = words(&folder.read("in.spv"));
    for seed in 0..200 {
        let (mut module, random) = (good.clone(), &mut generate::random(seed));
        let index = random.random_range(good.len() / 3..good.len());
        module[index] = match seed % 3 {
            0 => random.random_range(0..good[3]),
            1 => good[random.random_range(0..good.len())],
            _ => good[index] ^ (1 << random.random_range(0..32)),
        };
        folder.write("bad.spv", bytes(&module));
        let output = folder.rbolt(&["structurize", "bad.spv", "--flat", "--emit", "spirv"]);
        assert!(
            matches!(output.status.code(), Some(0 | 1)),
            "seed {seed}: {}",
            stderr(&output)
        );
    }
}
