//! The `.cfg` form, the listings, and the benchmark's graphs.

use rbolt_passes::graph::{Adjacency, BlockId};
use serde_json::json;

use crate::common::{Folder, project_path, require, stderr, stdout};
use crate::statistic;

const TWO_ENTRIES: &str = "0 1 2\n1 2\n2 1 3\n3\n4 3\n";

fn path(name: &str) -> String {
    let path = project_path(&format!("bench-binaries/structurize-graphs/{name}.cfg"));
    path.display().to_string()
}

pub fn read(name: &str) -> Adjacency {
    let text = std::fs::read_to_string(path(name)).unwrap();
    let lines = text.lines().filter(|line| !line.starts_with('#'));
    let block = |word: &str| BlockId(word.parse().unwrap());
    (lines.map(|line| line.split(' ').skip(1).map(block))).collect()
}

fn tree(content: impl AsRef<[u8]>) -> String {
    let folder = Folder::new();
    folder.write("in.cfg", content);
    folder.shell("rbolt structurize in.cfg")
}

#[test]
fn the_tree_shows_the_selector_and_what_is_unreachable() {
    let expected = "\
main
  block 0
  if 0 -> 2
    selector = 1
  loop
    if selector >= 1
      continue
    block 1
    continuing
      block 2
      if 2 -> 3
        break
      selector = 0
  block 3
  return
  unreachable 4
";
    assert_eq!(tree(TWO_ENTRIES), expected);
}

#[test]
fn the_spelling_of_a_file_changes_nothing() {
    let wide = format!("\u{feff}{TWO_ENTRIES}");
    let wide: Vec<u8> = wide.encode_utf16().flat_map(u16::to_le_bytes).collect();
    let untidy = "\u{feff}# a loop\r\n\r\n4 3\r\n 3 # returns\r\n2\t1  3\r\n1 2\r0 1 2";
    assert_eq!(tree(wide), tree(TWO_ENTRIES));
    assert_eq!(tree(untidy), tree(TWO_ENTRIES));
    assert_eq!(
        tree("0 4000000000\n4000000000"),
        "main\n  block 0\n  block 4000000000\n  return\n"
    );
}

#[test]
fn json_and_dot_describe_the_same_nodes() {
    let folder = Folder::new();
    folder.write("in.cfg", "0 1 2\n1 2\n2\n");
    let dot =
        folder.shell("rbolt structurize in.cfg -o out.json; rbolt structurize in.cfg --emit dot");
    let document = folder.json("out.json");
    let function = &document["functions"][0];
    assert_eq!(document["version"], 1);
    assert_eq!(
        function["blocks"][0],
        json!({"name": "0", "successors": [1, 2], "conditions": ["0 -> 1", "0 -> 2"]})
    );
    let edges = json!([{"target": 1}, {"target": 2}]);
    let header =
        json!({"kind": "block", "block": 0, "construct": "selection", "merge": 2, "edges": edges});
    assert_eq!(function["nodes"][0], header);
    assert_eq!(
        function["tree"][2],
        json!({"kind": "block", "parent": 1, "block": 1})
    );
    assert!(
        dot.contains("0 -> 1 [label=\"0 -> 1\"]") && dot.contains("0 -> 2 [label=merge,"),
        "{dot}"
    );
}

#[test]
fn bad_input_gets_one_line_and_no_output() {
    let refusals = [
        ("", "in.cfg: it is empty"),
        ("# nothing\n", "it lists no block"),
        ("1\n", "no line for block 0"),
        ("0 1\n1 -2\n", "line 2: `-2` is not a block's number"),
        ("0 1\n\n1 7\n", "line 3: block 7 has no line of its own"),
        ("0 1\n1\n0 1\n", "line 3: block 0 is on line 1 already"),
        (
            "\0\u{1}\u{2}",
            "it is not SPIR-V, AMDGPU code or a .cfg edge list",
        ),
        ("OpCapability Shader\n", "run spirv-as on it first"),
    ];
    let folder = Folder::new();
    for (content, cause) in refusals {
        folder.write("in.cfg", content);
        folder.assert_refuses("rbolt structurize in.cfg -o out.json", cause);
    }
    folder.write("in.cfg", TWO_ENTRIES);
    folder.assert_refuses("rbolt structurize absent.cfg", "cannot read absent.cfg");
    folder.assert_refuses(
        "rbolt structurize in.cfg -o absent/out",
        "cannot write absent/out",
    );
    folder.assert_refuses("rbolt structurize in.cfg > /dev/full", "No space left");
    folder.assert_refuses(
        "rbolt structurize in.cfg --target gfx942",
        "only for AMDGPU code",
    );
}

#[test]
fn statistics_stay_out_of_a_listing_on_standard_output() {
    let folder = Folder::new();
    folder.write("in.cfg", TWO_ENTRIES);
    let output = folder.rbolt(&["structurize", "in.cfg", "--emit", "tree", "--stats"]);
    assert_eq!(stdout(&output), tree(TWO_ENTRIES));
    assert_eq!(statistic(&stderr(&output), "irreducible"), 1);
}

/// The counts are those of LLVM 22's structurizer.
#[test]
fn the_benchmark_graphs_grow_less_than_with_llvm() {
    let limits = [
        ("shared4750", 7216),
        ("red4750", 7562),
        ("irr4750", 7874),
        ("ladder2000", 3998),
        ("rocsparse_max", 2057),
    ];
    for (name, llvm) in limits {
        let counts = Folder::new().shell(&format!("rbolt structurize '{}' --stats", path(name)));
        let limit = llvm.min(statistic(&counts, "blocks in") * 145 / 100);
        assert!(
            statistic(&counts, "blocks out") <= limit,
            "{name}: {counts}"
        );
    }
}

#[test]
fn spirv_val_accepts_the_benchmark_graphs() {
    require(&["spirv-val"]);
    for name in [
        "red500",
        "irr500",
        "rocsparse_irr",
        "rocsparse_max",
        "irr4750",
    ] {
        let path = path(name);
        Folder::new().shell(&format!(
            "rbolt structurize '{path}' -o out.spv; spirv-val --target-env vulkan1.0 out.spv"
        ));
    }
}
