//! `rbolt gpu compare`, on generated traces.

use rand::{Rng, SeedableRng};
use rand_xoshiro::Xoshiro256PlusPlus;
use serde_json::{Value, json};

use crate::common::Folder;

/// Runs `rbolt gpu compare ARGUMENTS`, and returns each kernel that has another verdict than `no_clear_change`.
#[track_caller]
pub fn verdicts(folder: &Folder, arguments: &str) -> Value {
    folder.shell(&format!("rbolt gpu compare {arguments} -o found.json"));
    let found = folder.json("found.json");
    let kernels = found["kernels"].as_array().unwrap().iter();
    let others = kernels.filter(|it| it["verdict"] != "no_clear_change");
    others
        .map(|it| (it["name"].as_str().unwrap(), it["verdict"].clone()))
        .collect()
}

/// Each kernel has a name, a grid, a number of calls and a time, which varies by 10% around a slow drift of 1%.
fn write_trace(folder: &Folder, name: &str, seed: u64, kernels: &[(&str, u64, u64, f64)]) {
    let random = &mut Xoshiro256PlusPlus::seed_from_u64(seed);
    let (mut text, mut now) = (
        String::from("Agent_Id,Kernel_Name,Grid_Size,Start_Timestamp,End_Timestamp\n"),
        1,
    );
    let phase = random.random_range(0.0..6.0);
    for step in 0..1000 {
        for &(kernel, grid, _, time) in kernels.iter().filter(|it| step * it.2 % 1000 < it.2) {
            let drift = 1.0 + 0.01 * (phase + step as f64 / 100.0).sin();
            let stall = if step == 500 { 100.0 } else { 1.0 };
            let end = now + (time * drift * stall * random.random_range(0.9..1.1)) as u64;
            text += &format!("1,{kernel},{grid},{now},{end}\n");
            now = end + 100;
        }
    }
    folder.write(name, text);
}

#[test]
fn changes_are_found_and_noise_is_not() {
    let folder = Folder::new();
    // `mixed` runs on a large grid more often in B, and is as fast as it was on each.
    let a = [
        ("slower", 1, 1000, 1e4),
        ("faster", 1, 1000, 1e4),
        ("steady", 1, 500, 1e4),
        ("mixed", 1, 500, 1e3),
        ("mixed", 9, 100, 9e4),
        ("tuned", 1, 200, 1e4),
        ("rare", 1, 1, 1e4),
        ("gone", 1, 10, 1e4),
    ];
    let b = [
        ("slower", 1, 1000, 1.05e4),
        ("faster", 1, 500, 0.95e4),
        ("steady", 1, 1000, 1e4),
        ("mixed", 1, 100, 1e3),
        ("mixed", 9, 500, 9e4),
        ("tuned", 2, 200, 5e3),
        ("rare", 1, 1, 2e4),
        ("new", 1, 10, 1e4),
    ];
    for seed in 0..20 {
        write_trace(&folder, "a.csv", seed, &a);
        write_trace(&folder, "b.csv", seed + 100, &b);
        assert_eq!(
            verdicts(&folder, "a.csv b.csv"),
            json!({"slower": "slower", "faster": "faster", "tuned": "faster", "rare": "spread_unknown", "gone": "only_in_a", "new": "only_in_b"}),
            "seed {seed}"
        );
    }
    assert!(verdicts(&folder, "a.csv b.csv --min-change 10")["slower"].is_null());
    let text =
        folder.shell("rbolt gpu compare a.csv b.csv -o page.html; rbolt gpu compare a.csv b.csv");
    assert!(
        text.contains("1 slower and 2 faster, of 8") && text.contains("other grids"),
        "{text}"
    );
    folder.assert_refuses("rbolt gpu compare a.csv absent.csv", "absent.csv");
    folder.assert_refuses(
        "rbolt gpu compare a.csv b.csv --agent 7",
        "a.csv: nothing ran on agent 7",
    );
}

#[test]
fn statistics_are_compared_by_their_deviation() {
    let folder = Folder::new();
    let header = "Name,Calls,TotalDurationNs,StdDev";
    folder.write(
        "a.csv",
        format!("{header}\nquiet,100,100000,10\nnoisy,100,100000,500\nbare,100,100000,\n"),
    );
    folder.write(
        "b.csv",
        format!("{header}\nquiet,200,210000,10\nnoisy,100,105000,500\nbare,100,200000,\n"),
    );
    assert_eq!(
        verdicts(&folder, "a.csv b.csv"),
        json!({"quiet": "slower", "bare": "spread_unknown"})
    );
}
