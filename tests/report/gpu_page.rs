//! A GPU profile's page with SPM counters, PC samples and code, also on a phone.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::browser::Browser;
use crate::common::{Folder, require};

/// Overloads, and instances of a template that differ only in the middle of a long name.
fn symbols() -> Vec<String> {
    let instance = |operation: &str| {
        let argument = format!("{0}_{operation}_{0}", "elementwise_functor".repeat(6));
        format!("_Z6kernelI{}{argument}EvPf", argument.len())
    };
    let plain = ["_Z5scalePf", "_Z5scalePd", "k1", "k2", "k3", "k4"].map(str::to_owned);
    [instance("add"), instance("mul")]
        .into_iter()
        .chain(plain)
        .collect()
}

/// Writes `page.html` and `page.json`. Two dispatches have one id, and one ends before it starts.
fn write_report(folder: &Folder) {
    require(&["clang-22", "ld.lld", "llvm-nm"]);
    let symbols = symbols();
    let function = |symbol: &String| {
        format!(
            ".globl {symbol}\n.type {symbol},@function\n{symbol}: s_mov_b32 s0, 9\n1: s_sub_u32 s0, s0, 1\n\
             s_cbranch_scc0 1b\ns_endpgm\n.size {symbol},.-{symbol}\n"
        )
    };
    folder.write("code.s", symbols.iter().map(function).collect::<String>());
    let addresses = folder.shell(
        "clang-22 --target=amdgcn-amd-amdhsa -mcpu=gfx90a code.s -o code.hsaco; llvm-nm code.hsaco",
    );
    let address_of = |symbol: &String| {
        let line = addresses
            .lines()
            .find(|line| line.ends_with(&format!(" {symbol}")));
        u64::from_str_radix(&line.unwrap()[..16], 16).unwrap()
    };
    let dispatch = |id: u64, kernel: u64, duration: i64| {
        let info = json!({"agent_id": {"handle": 1}, "queue_id": {"handle": 1}, "kernel_id": kernel, "dispatch_id": id});
        let start = (id << 24) as i64;
        json!({"dispatch_info": info, "start_timestamp": start, "end_timestamp": start + duration})
    };
    let (mut kernels, mut dispatches, mut samples) = (Vec::new(), Vec::new(), Vec::new());
    for (id, symbol) in (1..).zip(&symbols) {
        kernels.push(
            json!({"kernel_id": id, "code_object_id": 1, "kernel_name": format!("{symbol}.kd"),
                            "kernel_address": {"handle": address_of(symbol)}}),
        );
        dispatches.push(dispatch(id, id, 1_000_000 / id as i64));
        for number in 0..60 / id {
            let pc = json!({"code_object_id": 1, "code_object_offset": address_of(symbol) + 4 * (number % 3)});
            let snapshot = json!({"stall_reason": "ROCPROFILER_PC_SAMPLING_INSTRUCTION_NOT_ISSUED_REASON_WAITCNT"});
            samples.push(json!({"record": {"pc": pc, "dispatch_id": id, "wave_issued": number % 2, "snapshot": snapshot}}));
        }
    }
    dispatches.push(dispatch(8, 8, -5));
    let value = |place: u64| {
        let instance = 1 << 48 | (place % 12) << 30 | (place / 12) << 12;
        json!({"counter_id": {"handle": 1}, "instance_id": instance, "timestamp": 1, "value": 1234 * (place + 1)})
    };
    let dimensions = json!([{"name": "DIMENSION_SHADER_ENGINE"}, {"name": "DIMENSION_WGP"}]);
    let process = json!({
        "metadata": {"pid": 5, "init_time": 1, "command": ["./app"]},
        "agents": [{"id": {"handle": 1}, "type": 2, "node_id": 1, "name": "gfx90a"}],
        "code_objects": [{"code_object_id": 1, "uri": "file:///code.hsaco", "load_base": 0, "load_delta": 0}],
        "kernel_symbols": kernels,
        "counters": [{"id": {"handle": 1}, "name": "SQ_WAVES", "dimensions": dimensions}],
        "buffer_records": {"kernel_dispatch": dispatches, "pc_sample_stochastic": samples},
        "callback_records": {"spm_counter_collection": [{"dispatch_data": dispatches[0], "records": Value::from_iter((0..24).map(value))}]},
    });
    folder.write(
        "run.json",
        json!({"rocprofiler-sdk-tool": [process]}).to_string(),
    );
    folder.shell(
        "for form in html json; do rbolt gpu report run.json --code code.hsaco -o page.$form; done",
    );
}

pub fn names_warnings_and_figures(browser: &mut Browser) {
    let folder = Folder::new();
    write_report(&folder);
    browser.load(&folder, "page.html");
    let report = folder.json("page.json");
    let faults = browser.recompute(include_str!("recompute_gpu.js"), &report);
    assert!(faults.is_empty(), "{faults:#?}");

    // One label for each kernel, in every table and heading.
    let pairs = browser.evaluate(
        "[...document.querySelectorAll('td.held summary')].map((it) => [it.textContent, it.nextSibling.data])",
    );
    let pairs: BTreeSet<(String, String)> = serde_json::from_value(pairs).unwrap();
    let labels = BTreeSet::from_iter(pairs.iter().map(|pair| &pair.0));
    assert_eq!((pairs.len(), labels.len()), (2, 2), "{pairs:?}");
    let first = browser.texts("#section-1 td.held");
    assert_eq!(first[2..4], ["scale(float*)", "scale(double*)"]);
    let headings = browser.texts("h3");
    for (label, operation) in labels.into_iter().zip(["_add_", "_mul_"]) {
        assert!(label.contains(operation), "{label}");
        assert!(
            headings.contains(&format!("Inside {label}")),
            "{headings:?}"
        );
    }

    for (width, height) in [(390, 660), (800, 600)] {
        browser.set_size(width, height);
        browser.assert_in_view(".alert");
        assert!(
            browser
                .texts(".alert")
                .concat()
                .contains("1 duplicate id, 1 non-positive duration")
        );
        browser.assert("document.documentElement.scrollWidth <= innerWidth");
        // At either end of a table, all of the name is in its frame and uncovered, with room for a figure beside it.
        let hidden = browser.evaluate(
            "[...document.querySelectorAll('.scroll')].flatMap((frame) => [0, frame.scrollWidth].flatMap((left) => {
                const cell = frame.querySelector('td.held');
                cell.scrollIntoView({ block: 'center' });
                frame.scrollLeft = left;
                const [box, around] = [cell, frame].map((node) => node.getBoundingClientRect());
                const isShown = [box.left + 2, box.right - 2].every((x) => cell.contains(document.elementFromPoint(x, box.top + 5)));
                return isShown && (frame.scrollWidth <= frame.clientWidth || box.width < around.width - 100) ? [] : [frame.ariaLabel];
            }))",
        );
        assert_eq!(hidden, json!([]), "at {width}");
        browser.assert("document.querySelector('.scroll').scrollLeft > 0");
        browser.evaluate("scrollTo(0, 0)");
    }
    browser.set_size(1280, 900);

    const SHOWN: &str = "#section-1 tr:not([hidden]) td.held";
    browser.type_into("#section-1 input", "scale");
    browser.press("Escape");
    browser.click("#section-1 th.held button");
    browser.click(".alert a");
    browser.go(-1);
    assert_eq!(browser.texts(SHOWN), ["scale(double*)", "scale(float*)"]);
    browser.reload();
    assert_eq!(browser.texts(SHOWN), ["scale(double*)", "scale(float*)"]);
}

#[test]
fn kernels_differ_on_the_terminal_too() {
    let folder = Folder::new();
    write_report(&folder);
    let text = folder.shell("rbolt gpu report run.json --code code.hsaco");
    let lines = Vec::from_iter(text.lines().filter(|line| line.contains("kernel<")));
    let with = |operation| lines.iter().filter(|line| line.contains(operation)).count();
    assert!(
        lines.len() >= 10 && with("_add") == lines.len() / 2 && with("_mul") == with("_add"),
        "{text}"
    );
}
