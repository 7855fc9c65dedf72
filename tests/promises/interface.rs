//! The commands, flags, JSON fields and C declarations, as a list that may only grow.
//!
//! `2c3dc07/interface.txt` is that release's list, and `added.txt` has what came since. A line that is in neither fails
//! the test too, so that whatever is released is guarded from then on.

use std::collections::BTreeSet;
use std::fs;

use regex::Regex;
use serde_json::Value;

use crate::common::{Folder, project_path};
use crate::released_files;

type Lines = BTreeSet<String>;

/// Each must write `out.json`.
const JSON_OUTPUTS: [(&str, &str); 14] = [
    (
        "folder report",
        "mkdir tree; cp app tree; rbolt tree -o fast --data counts --report=whole.json; sed 's/,\"report\":{.*/}]}/' whole.json >out.json",
    ),
    (
        "folder report",
        "cp fast/app tree/a; rbolt tree --dry-run --shuffle 1 --report=whole.json; sed 's/,\"report\":{.*/}]}/' whole.json >out.json",
    ),
    ("info", "rbolt info fast/app --json >out.json"),
    (
        "info",
        "rbolt app -o out --with-libraries --shuffle 1; rbolt info out --json >out.json",
    ),
    (
        "compare",
        "rbolt compare app app --pairs 6 --run ': {}' --json >out.json",
    ),
    (
        "report",
        "rbolt app -o out --data counts --skip-funcs skipped --report=out.json",
    ),
    (
        "report",
        "rbolt app --dry-run --shuffle 1 --report=out.json",
    ),
    (
        "gpu report",
        "rbolt gpu report rocprof.json --code kernels.hsaco -o out.json",
    ),
    (
        "gpu report",
        "printf 'Domain,Function,Start_Timestamp,End_Timestamp,Notes\\nMARKER_CORE_API,m,1,9,x\\n' >a_marker_api_trace.csv
         printf 'Agent_Id,Kernel_Name,Start_Timestamp,End_Timestamp\\n1,k,1,2\\n1,k,3,4\\n1,k,5,7\\n' >a_kernel_trace.csv
         rbolt gpu report a_*.csv --agent 1 --from 0s --to 1s -o out.json",
    ),
    (
        "gpu compare",
        "printf 'Name,Calls,TotalDurationNs,StdDev\\nk,9,9,1\\nj,1,1,0\\n' >b.csv; rbolt gpu compare a_kernel_trace.csv b.csv -o out.json",
    ),
    ("gpu convert", "rbolt gpu convert rocprof.json -o out.json"),
    (
        "gpu inspect",
        "rbolt gpu inspect kernels.hsaco --json --instructions >out.json",
    ),
    ("structurize", "rbolt structurize kernels.hsaco -o out.json"),
    (
        "structurize",
        "printf '0 1 2\\n1 2 3 4\\n2 1 4\\n3 4\\n4\\n' >a.cfg; rbolt structurize a.cfg -o out.json",
    ),
];

/// Adds the flags in a help text, each with what it takes and with each of the values that it lists.
fn add_flags(command: &str, help: &str, lines: &mut Lines) {
    let flag = Regex::new(r"^ {2,6}(?:(-\w), )?(--?[\w-]+)(\[?[ =]\[?<)?").unwrap();
    let listed =
        Regex::new(r"^ +(?:- |=)([\w.-]+)(?::|$| +- )|\[possible values: (.*?)\]").unwrap();
    let mut last = String::new();
    for line in help.lines() {
        if let Some(found) = flag.captures(line) {
            let takes = match found.get(3).map(|it| it.as_str().contains('[')) {
                Some(true) => " [VALUE]",
                Some(false) => " VALUE",
                None => "",
            };
            let names = [found.get(1), found.get(2)].into_iter().flatten();
            lines.extend(names.map(|name| format!("{command} {}{takes}", name.as_str())));
            last = format!(" {}", &found[2]);
        }
        let values = listed
            .captures(line)
            .and_then(|found| found.get(1).or(found.get(2)));
        let values = values
            .into_iter()
            .flat_map(|values| values.as_str().split(", "));
        lines.extend(values.map(|value| format!("{command}{last} = {value}")));
    }
}

fn commands(folder: &Folder) -> Lines {
    let (mut lines, mut open) = (Lines::new(), vec!["rbolt".to_owned()]);
    while let Some(command) = open.pop() {
        let help = folder.shell(&format!("{command} --help"));
        add_flags(&command, &help, &mut lines);
        let listed = help.lines().skip_while(|&line| line != "Commands:").skip(1);
        let names = listed.map_while(|line| line.split_whitespace().next());
        open.extend(
            names
                .filter(|&name| name != "help")
                .map(|name| format!("{command} {name}")),
        );
        lines.insert(command);
    }
    folder.shell("rbolt install-links .");
    for tool in ["llvm-bolt", "merge-fdata"] {
        add_flags(tool, &folder.shell(&format!("./{tool} --help")), &mut lines);
    }
    lines
}

/// Adds the path and the type of each field. A version counts by its value.
fn add_fields(path: &str, value: &Value, lines: &mut Lines) {
    let kind = match value {
        Value::Object(fields) => {
            return fields
                .iter()
                .for_each(|(key, value)| add_fields(&format!("{path}.{key}"), value, lines));
        }
        Value::Array(items) => {
            items
                .iter()
                .for_each(|item| add_fields(&format!("{path}[]"), item, lines));
            ": list"
        }
        Value::Number(version) if path.ends_with("version") => &format!(" = {version}"),
        Value::Number(_) => ": number",
        Value::String(_) => ": text",
        Value::Bool(_) => ": truth",
        Value::Null => "",
    };
    lines.extend([path.to_owned() + kind]);
}

fn json_fields(folder: &Folder) -> Lines {
    let mut lines = Lines::new();
    for (name, command) in JSON_OUTPUTS {
        folder.shell(&format!("rm -f out.json; {command}"));
        add_fields(
            &format!("JSON of {name} "),
            &folder.json("out.json"),
            &mut lines,
        );
    }
    lines
}

/// The `lines` that `others` lack. A field that was null has a line without a type, for which any with one will do.
fn missing(lines: &Lines, others: &Lines) -> String {
    let is_typed = |line: &str| {
        let mut rests = others.iter().filter_map(|other| other.strip_prefix(line));
        rests.any(|rest| rest.starts_with([':', '.']))
    };
    let lacking = lines.difference(others).filter(|line| !is_typed(line));
    Vec::from_iter(lacking.cloned()).join("\n")
}

/// Each constant, and each other declaration whole: a structure that grew would break the programs that index it.
fn c_declarations() -> Lines {
    let header =
        fs::read_to_string(project_path("passes/capi/include/rbolt_structurize.h")).unwrap();
    let code = Regex::new(r"(?s)/\*.*?\*/")
        .unwrap()
        .replace_all(&header, "");
    let declaration = Regex::new(
        r"(?m)^#define \w+ .+|RBOLT_\w+ = \w+|^typedef [^}]*\} \w+;|^\w[\w *]*\([^;]*\);",
    )
    .unwrap();
    let found = declaration.find_iter(&code);
    found
        .map(|it| {
            format!(
                "C {}",
                Vec::from_iter(it.as_str().split_whitespace()).join(" ")
            )
        })
        .collect()
}

#[test]
fn nothing_that_was_released_is_gone_and_all_that_is_new_is_listed() {
    let folder = released_files();
    let found: Lines = [commands(&folder), json_fields(&folder), c_declarations()]
        .into_iter()
        .flatten()
        .collect();
    let lists = [
        include_str!("2c3dc07/interface.txt"),
        include_str!("added.txt"),
    ];
    let promised: Lines = lists
        .iter()
        .flat_map(|list| list.lines())
        .map(str::to_owned)
        .collect();
    let (gone, new) = (missing(&promised, &found), missing(&found, &promised));
    assert!(
        gone.is_empty(),
        "these were released, and must keep working:\n{gone}\n"
    );
    assert!(
        new.is_empty(),
        "add these to tests/promises/added.txt:\n{new}\n"
    );
}
