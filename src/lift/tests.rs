//! The lifter on what the host's C compiler makes of small functions.

use std::process::Command;

use super::{Reason, lift_function, with_input};
use crate::ir::{Cfg, Exit, Role, Target};

/// Builds `source` as a library, and shows `look` the graph of its function `f`.
fn lift<T>(source: &str, look: impl FnOnce(Result<Cfg, Reason>) -> T) -> T {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("f.c"), source).unwrap();
    let mut compiler = Command::new("cc");
    compiler
        .args(["-O2", "-shared", "-fPIC", "f.c", "-o", "f.so"])
        .current_dir(&folder);
    assert!(compiler.status().unwrap().success());
    let lifted = with_input(&folder.path().join("f.so"), |input| {
        let function = input.names.matching(&["f".to_owned()])?[0];
        Ok(look(lift_function(input.program, function)))
    });
    lifted.unwrap()
}

fn switch(default: &str) -> String {
    let cases: String = (0..8)
        .map(|n| format!("case {n}: return g{n}(x) + {n};"))
        .collect();
    let callees: String = (0..8).map(|n| format!("int g{n}(int);")).collect();
    format!("{callees} int f(unsigned i, int x) {{ switch (i) {{ {cases} default: {default}; }} }}")
}

fn guard_count(cfg: &Cfg) -> usize {
    let pieces = cfg.blocks.iter().flat_map(|block| &block.pieces);
    pieces.filter(|piece| piece.role == Role::Guard).count()
}

#[test]
fn a_table_is_cloned_and_has_a_guard_only_if_the_code_checks_no_bound() {
    for (default, guards) in [("return -1", 0), ("__builtin_unreachable()", 1)] {
        lift(&switch(default), |cfg| {
            let cfg = cfg.unwrap();
            let entries = &cfg.tables[0].entries;
            assert_eq!((entries.len(), guard_count(&cfg)), (8, guards), "{default}");
            assert!(entries.iter().all(|(_, to)| matches!(to, Target::Block(_))));
        });
    }
}

#[test]
fn after_a_call_that_should_not_return_the_old_body_carries_on() {
    lift(
        "void abort(void); int f(int x) { if (x) abort(); return 7; }",
        |cfg| {
            let cfg = cfg.unwrap();
            let calling = cfg
                .blocks
                .iter()
                .find(|block| block.direct_calls().next().is_some())
                .unwrap();
            assert!(
                matches!(calling.exit, Exit::Goto(edge) if edge.to == Target::Old(calling.origin.end))
            );
        },
    );
}

#[test]
fn a_function_whose_bytes_are_read_is_left_alone() {
    let source =
        "static int f(int x) { return x * x; } int peek(int i) { return ((volatile char *)f)[i]; }";
    lift(source, |cfg| {
        assert_eq!(cfg.err(), Some(Reason::DataInCode))
    });
}
