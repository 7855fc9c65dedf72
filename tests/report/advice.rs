//! Each piece of advice comes when its cause is there, and only then.

use serde_json::Value;

use crate::common::{Folder, require};
use crate::{build, function, list, number, profiled, report, text};

fn kinds(report: &Value) -> Vec<&str> {
    (list(&report["advice"]).iter())
        .map(|advice| text(&advice["kind"]))
        .collect()
}

fn title<'r>(report: &'r Value, kind: &str) -> Option<&'r str> {
    let advice = list(&report["advice"])
        .iter()
        .find(|advice| advice["kind"] == kind)?;
    Some(text(&advice["title"]))
}

#[test]
fn relocations_and_functions_left_alone() {
    require(&["g++"]);
    let folder = profiled();
    assert_eq!(
        kinds(&report(&folder, "--dry-run --data data")),
        ["emit_relocs", "small_footprint"]
    );
    let skipping = report(&folder, "--dry-run --data data --skip-funcs leaf");
    let share = 100.0 * skipping["left_alone"][0]["profile_share"].as_f64().unwrap();
    let expected = format!("{share:.1}% of the profile is in 1 function left alone");
    assert_eq!(title(&skipping, "left_alone"), Some(expected.as_str()));

    let folder = Folder::new();
    build(&folder, "g++", "-Wl,--emit-relocs");
    assert_eq!(
        kinds(&report(&folder, "--dry-run --data data")),
        ["small_footprint"]
    );
}

#[test]
fn thin_and_stale_profiles() {
    require(&["g++"]);
    let folder = profiled();
    let leaf = number(&function(&report(&folder, "--dry-run --data data"), "leaf")["address"]);
    let with_profile = |profile: String| {
        folder.write("profile", profile);
        report(&folder, "--dry-run --data profile")
    };
    let thin = with_profile(format!("E cycles\nS {leaf:x} 1200\n"));
    assert_eq!(
        title(&thin, "few_samples"),
        Some("The profile has only 1,200 samples")
    );
    let ample = with_profile(format!("E cycles\nS {leaf:x} 50000\n"));
    assert_eq!(kinds(&ample), ["small_footprint"]);
    let stale = with_profile("no_lbr\n1 leaf 0 30000\n1 removed 0 10000\n".to_owned());
    assert_eq!(
        title(&stale, "stale_profile"),
        Some("25.0% of the profile is stale")
    );
}

#[test]
fn time_in_a_library() {
    require(&["g++"]);
    let folder = profiled();
    folder.shell("rbolt record -o recording -- ./app in-libc");
    let report = report(&folder, "--dry-run --data recording");
    let title = title(&report, "other_module").unwrap();
    assert!(
        title.ends_with("of the samples fell in libc.so.6"),
        "{title}"
    );
}
