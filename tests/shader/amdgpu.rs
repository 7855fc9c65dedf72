//! AMDGPU code from Clang, from Debian's rocRAND and from an assembler, in each container.

use rand::Rng;
use serde_json::Value;

use crate::common::{Folder, require, stderr, stdout};
use crate::{disassembly, folder_with, generate, list};

const OPENCL: &str = "clang -x cl -cl-std=CL2.0 --target=amdgcn-amd-amdhsa -nogpulib kernels.cl";
const HIP: &str =
    "clang -x hip --offload-arch=gfx942 --offload-arch=gfx1201 -nogpuinc -nogpulib -O2 scale.hip";
const TARGETS: [&str; 10] = [
    "gfx803", "gfx900", "gfx90a", "gfx950", "gfx1010", "gfx1030", "gfx1100", "gfx1151", "gfx1201",
    "gfx1250",
];

fn require_compiler() {
    require(&["clang", "ld.lld", "llvm-objdump", "clang-offload-bundler"]);
}

fn inspect(folder: &Folder, file: &str) -> Vec<Value> {
    folder.shell(&format!("rbolt gpu inspect {file} --json > found.json"));
    list(&folder.json("found.json")["code_objects"]).to_vec()
}

/// One field of each function of the first code object, by the function's name.
fn field(folder: &Folder, file: &str, key: &str) -> Value {
    let objects = inspect(folder, file);
    let functions = list(&objects[0]["functions"]).iter();
    (functions.map(|it| (it["name"].as_str().unwrap(), it[key].clone()))).collect()
}

#[test]
fn clang_output_decodes_as_in_llvm_objdump_and_long_branches_keep_its_loops() {
    require_compiler();
    for target in TARGETS {
        let folder = folder_with(&["kernels.cl"]);
        folder.shell(&format!(
            "{OPENCL} -mcpu={target} -O2 -o short.co
             {OPENCL} -mcpu={target} -O2 -mllvm -amdgpu-s-branch-bits=5 -o long.co
             llvm-objdump -d long.co | grep -E 's_set_?pc_.64 s.[0-9]:|s_add_pc' > long_branches"
        ));
        for file in ["short.co", "long.co"] {
            assert_eq!(disassembly::compare(&folder, file, "")[0], 3, "{target}");
            let tree = folder.shell(&format!(
                "rbolt structurize {file} --kernel 'calls|doubled'"
            ));
            assert!(
                tree.contains(", calls polynomial") && tree.contains("exec"),
                "{tree}"
            );
        }
        let irreducible = field(&folder, "short.co", "irreducible");
        assert_eq!(
            [&irreducible["two_entries"], &irreducible["calls"]],
            [true, false],
            "{target}"
        );
        assert_eq!(
            field(&folder, "short.co", "loops"),
            field(&folder, "long.co", "loops"),
            "{target}"
        );
    }
}

#[test]
fn registers_are_those_that_the_compiler_reports() {
    require_compiler();
    let folder = folder_with(&["kernels.cl"]);
    let notes = folder.shell(&format!(
        "{OPENCL} -mcpu=gfx90a:xnack- -O0 -o k.co; llvm-readelf --notes k.co"
    ));
    let mixed = notes.split("- .agpr_count").last().unwrap();
    let kernel = &field(&folder, "k.co", "kernel")["mixed"];
    for (key, ours) in [
        (".vgpr_count:", "vgprs"),
        (".sgpr_count:", "sgprs"),
        (".group_segment_fixed_size:", "lds_bytes"),
    ] {
        assert_eq!(kernel[ours], crate::statistic(mixed, key), "{key}");
    }
    let table = folder.shell("rbolt gpu inspect k.co");
    assert!(
        table.starts_with("gfx90a:xnack-, at offset 0x0\n"),
        "{table}"
    );
    assert!(table.contains("polynomial (device function)"), "{table}");
    disassembly::compare(&folder, "k.co", "");
}

#[test]
fn every_container_gives_the_same_kernels() {
    require_compiler();
    let folder = folder_with(&["scale.hip"]);
    folder.shell(&format!(
        "{HIP} -DNAME=first --offload-device-only -o plain.hipfb
         {HIP} -DNAME=first --offload-device-only --offload-compress -o small.hipfb
         COMPRESSED_BUNDLE_FORMAT_VERSION=2 {HIP} -DNAME=first -c -fPIC --offload-compress -o first.o
         {HIP} -DNAME=second -c -fPIC -o second.o
         {HIP} -DNAME=third -c -fPIC --offload-compress -o third.o
         ld.lld -shared first.o second.o third.o -o library.so"
    ));
    let tree = |arguments: &str| folder.shell(&format!("rbolt structurize {arguments}"));
    let expected = tree("plain.hipfb");
    assert!(
        expected.contains("first(float*, int) [gfx942]") && expected.contains("[gfx1201]"),
        "{expected}"
    );
    assert_eq!(tree("small.hipfb"), expected);
    assert_eq!(tree("library.so --kernel '^first\\('"), expected);
    assert_eq!(inspect(&folder, "library.so").len(), 6);
    assert_eq!(inspect(&folder, "library.so --target gfx942").len(), 3);
    assert_eq!(
        folder.shell("RAYON_NUM_THREADS=1 rbolt structurize library.so"),
        tree("library.so")
    );

    folder.shell("head -c 200 small.hipfb > cut.hipfb; head -c 5000 plain.hipfb > short.hipfb");
    folder.assert_refuses("rbolt gpu inspect cut.hipfb", "it is cut off");
    folder.assert_refuses("rbolt gpu inspect short.hipfb", "is cut off");
    folder.assert_refuses("rbolt gpu inspect /bin/true", "no .hip_fatbin section");
    folder.assert_refuses(
        "rbolt gpu inspect library.so --target gfx90",
        "only for gfx1201, gfx942",
    );
    folder.assert_refuses(
        "rbolt structurize library.so --kernel absent",
        "no kernel or function matches",
    );
    folder.assert_refuses(
        "rbolt structurize library.so -o out.spv",
        "does not translate",
    );

    for seed in 0..150 {
        let random = &mut generate::random(seed);
        let mut bytes = folder.read(["plain.hipfb", "small.hipfb"][usize::from(seed % 10 == 0)]);
        let used: Vec<usize> = (0..bytes.len())
            .filter(|&index| bytes[index] != 0)
            .collect();
        for _ in 0..8 {
            let index = used[random.random_range(0..used.len())] + random.random_range(0..8);
            if let Some(byte) = bytes.get_mut(index) {
                *byte = random.random();
            }
        }
        folder.write("bad", bytes);
        let output = folder.rbolt(&["structurize", "bad"]);
        assert!(
            matches!(output.status.code(), Some(0 | 1)),
            "seed {seed}: {}",
            stderr(&output)
        );
    }
}

#[test]
fn a_fault_names_its_kernel_and_offset_and_spares_the_others() {
    require(&["llvm-mc"]);
    let folder = folder_with(&["faults.s"]);
    folder.shell(
        "llvm-mc -triple amdgcn-amd-amdhsa -mcpu gfx1030 -filetype obj faults.s -o faults.o",
    );
    let output = folder.rbolt(&["structurize", "faults.o"]);
    assert_eq!(output.status.code(), Some(1));
    let good = "good [gfx1030]\n  block 0x0..0x4\n  if vcc != 0\n    block 0x4..0x8, calls leaf\n  block 0x8..0xc\n";
    assert!(stdout(&output).starts_with(good), "{output:?}");
    let faults = [
        "kernel computed [gfx1030]: offset 0xc: the target of this jump can't be resolved",
        "kernel two_ways_in [gfx1030]: offset 0x8: the target of this jump can't be resolved",
        "kernel into_literal [gfx1030]: offset 0x0: this jump leads to 0x308, where no instruction of the function starts",
        "kernel garbage [gfx1030]: offset 0x4: unknown or incomplete instruction",
        "kernel endless [gfx1030]: offset 0x0: control runs past the end of the function",
    ];
    assert_eq!(
        stderr(&output),
        faults
            .map(|it| format!("rbolt: error: faults.o: {it}\n"))
            .concat()
    );

    let mut future = folder.read("faults.o");
    future[48] = 0xee;
    folder.write("future.o", future);
    folder.assert_refuses(
        "rbolt structurize future.o --kernel good",
        "kernel good [unknown-0xee]: target unknown-0xee is not",
    );
}

/// `RBOLT_HIP_LIBRARY` may name another library; `bench-binaries/structurize-corpus` gives rocSPARSE.
#[test]
fn a_real_library_decodes_as_in_llvm_objdump() {
    let other = std::env::var("RBOLT_HIP_LIBRARY").ok();
    let library = other
        .as_deref()
        .unwrap_or("/usr/lib/x86_64-linux-gnu/librocrand.so.1");
    require(&["llvm-objdump"]);
    let folder = Folder::new();
    folder.shell(&format!("rbolt structurize '{library}' --stats"));
    for target in ["gfx1030", "gfx803", "gfx90a:xnack-"]
        .iter()
        .take(if other.is_some() { 1 } else { 3 })
    {
        let [kernels, instructions] =
            disassembly::compare(&folder, library, &format!("--target {target}"));
        println!("{target}: {kernels} kernels, {instructions} instructions");
        assert!(kernels >= 80);
    }
}
