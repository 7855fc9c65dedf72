//! Structured shaders on lavapipe, against a walk of the original graph on the CPU.
//! `RBOLT_PROGRAMS=1000` runs more of them.

use crate::common::{Folder, require};
use crate::lavapipe::Lavapipe;
use crate::program::{LANES, Program};
use crate::{edge_lists, generate, words};

fn check(driver: &Lavapipe, program: &Program, options: &str, name: &str) {
    let folder = Folder::new();
    folder.write("in.spvasm", program.assembly());
    folder.shell(&format!(
        "spirv-as --target-env vulkan1.1 in.spvasm -o in.spv
         rbolt structurize in.spv -o out.spv {options}
         spirv-val --target-env vulkan1.1 out.spv
         rbolt structurize out.spv -o again.spv
         cmp out.spv again.spv # {name}"
    ));
    let found = driver.run(&words(&folder.read("out.spv")), 2 * LANES);
    assert_eq!(
        found,
        program.expected(driver.subgroup_size),
        "{name} {options}"
    );
}

#[test]
fn every_lane_takes_its_own_path_and_votes_with_the_stated_lanes() {
    require(&["spirv-as", "spirv-val"]);
    let driver = Lavapipe::open().expect("lavapipe is missing; ./tests/run installs it");
    let count = std::env::var("RBOLT_PROGRAMS").map_or(48, |count| count.parse().unwrap());
    for seed in 0..count {
        let random = &mut generate::random(seed);
        let graph = match seed % 4 {
            0 => generate::structured_graph(random, 20),
            _ => generate::any_graph(random, 50),
        };
        let program = Program::new(
            &graph,
            [0.0, 0.2][seed as usize / 4 % 2],
            driver.keeps_values_after_loops,
            random,
        );
        let options = ["", "", "", "--flat", "--max-depth 2"][seed as usize % 5];
        check(&driver, &program, options, &format!("seed {seed}"));
    }
    for name in ["irr500", "rocsparse_irr"] {
        let program = Program::new(
            &edge_lists::read(name),
            0.0,
            driver.keeps_values_after_loops,
            &mut generate::random(0),
        );
        check(&driver, &program, "", name);
    }
}
