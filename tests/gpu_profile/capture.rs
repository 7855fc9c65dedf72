//! Generated runs, and each as rocprofv3 or rocprof-compute would write it. None of rbolt's writers is used.

use std::fmt::Write;

use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};
use rand_xoshiro::Xoshiro256PlusPlus;
use serde_json::{Value, json};

use crate::common::Folder;

/// Every time counts from here, beyond what a double holds exactly.
pub const ORIGIN: u64 = (1 << 53) + 1;
/// No time is later.
pub const LENGTH: u64 = 4000;
const KERNELS: [&str; 4] = ["void k<1, 2>(float*)", "=cmd \"quoted\"", "sum", "größe"];
const COUNTERS: [&str; 2] = ["SQ_WAVES", "TCC_HIT_sum"];
/// Agent 0 is the host.
const GPUS: [u64; 2] = [1, 2];

pub struct Dispatch {
    pub id: u64,
    pub kernel: usize,
    pub agent: u64,
    pub start: u64,
    pub end: u64,
    queue: u64,
    /// For each counter, the values of two hardware instances.
    counters: Option<[[f64; 2]; 2]>,
    /// Each shader engine as old profilers packed it, and its value.
    spm: Vec<(i64, u64)>,
}

pub struct Span<T> {
    pub what: T,
    pub start: u64,
    pub end: u64,
}

pub struct Run {
    pub pid: u64,
    has_trace: bool,
    pub has_counters: bool,
    pub dispatches: Vec<Dispatch>,
    /// From one agent to another.
    pub copies: Vec<Span<[u64; 2]>>,
    pub markers: Vec<Span<&'static str>>,
}

fn span<T>(random: &mut impl Rng, what: T) -> Span<T> {
    let start = ORIGIN + random.random_range(0..LENGTH - 400);
    let end = start + random.random_range(1..400);
    Span { what, start, end }
}

/// A trace, a counter run and one that is both, in the mix that the seed's lowest bits choose.
pub fn runs(seed: u64) -> Vec<Run> {
    let random = &mut Xoshiro256PlusPlus::seed_from_u64(seed);
    let kinds = [(true, false), (false, true), (true, true), (true, false)];
    let chosen = (0..)
        .zip(kinds)
        .filter(|(bit, _)| (seed % 15 + 1) >> bit & 1 == 1);
    chosen
        .map(|(bit, (has_trace, has_counters))| {
            Run::new(random, 100 + bit, has_trace, has_counters)
        })
        .collect()
}

impl Run {
    fn new(random: &mut impl Rng, pid: u64, has_trace: bool, has_counters: bool) -> Self {
        let mut dispatches = Vec::new();
        for id in 1..random.random_range(6..20) {
            let Span { start, end, .. } = span(random, ());
            // A trace has all dispatches, although counters were collected for some.
            let is_counted = has_counters && (!has_trace || id % 3 == 1);
            let engines: &[i64] = if pid == 103 {
                &[-1, 1, 0x0201_0003]
            } else {
                &[]
            };
            dispatches.push(Dispatch {
                id: id + id / 9,
                kernel: random.random_range(0..KERNELS.len()),
                agent: GPUS[id as usize % 2],
                start,
                end,
                queue: random.random_range(1..3),
                counters: is_counted.then(|| {
                    [(); 2]
                        .map(|()| [(); 2].map(|()| f64::from(random.random_range(0..9999)) / 8.0))
                }),
                spm: engines
                    .iter()
                    .map(|&engine| (engine, random.random_range(0..99)))
                    .collect(),
            });
        }
        let mut run = Self {
            pid,
            has_trace,
            has_counters,
            dispatches,
            copies: Vec::new(),
            markers: Vec::new(),
        };
        for _ in 0..random.random_range(1..6) * u8::from(has_trace) {
            let ends = *[[0, 1], [2, 0], [1, 2], [1, 1]].choose(random).unwrap();
            run.copies.push(span(random, ends));
            let name = *["step", "load, \"all\"", "-x"].choose(random).unwrap();
            run.markers.push(span(random, name));
        }
        run
    }

    pub fn write_json(&self, folder: &Folder, place: &str) {
        let handle = |id: u64| json!({"handle": id});
        let record = |it: &Dispatch| {
            let size = json!({"x": 64, "y": 1, "z": 1});
            let info = json!({"agent_id": handle(70 + it.agent), "queue_id": handle(it.queue), "kernel_id": it.kernel + 1,
                              "dispatch_id": it.id, "group_segment_size": 512 * it.kernel, "grid_size": size, "workgroup_size": size});
            json!({"dispatch_info": info, "start_timestamp": it.start, "end_timestamp": it.end})
        };
        let counted = |it: &Dispatch| {
            let values = (1..).zip(it.counters?).flat_map(|(id, values)| {
                values.map(|value| json!({"counter_id": handle(id), "value": value}))
            });
            Some(json!({"dispatch_data": record(it), "records": Value::from_iter(values)}))
        };
        let streamed = |it: &Dispatch| {
            let value = |(index, &(_, value))| json!({"counter_id": handle(3), "instance_id": index, "timestamp": it.id, "value": value});
            json!({"dispatch_data": record(it), "records": Value::from_iter((0u64..).zip(&it.spm).map(value))})
        };
        let instance = |(id, &(engine, _)): (u64, &(i64, u64))| json!({"instance_id": id, "dimensions": [{"dimension_name": "DIMENSION_SHADER_ENGINE", "index": engine as u32}]});
        let instances = Value::from_iter((0..).zip(&self.dispatches[0].spm).map(instance));
        let agent = |id: u64| json!({"id": handle(70 + id), "type": 1 + id.min(1), "node_id": id, "name": "gfx942"});
        let symbol = |(id, name)| json!({"kernel_id": id, "formatted_kernel_name": name, "arch_vgpr_count": 4 * id});
        let copy = |it: &Span<[u64; 2]>| json!({"src_agent_id": handle(70 + it.what[0]), "dst_agent_id": handle(70 + it.what[1]), "start_timestamp": it.start, "end_timestamp": it.end});
        let markers = || self.markers.iter().enumerate();
        let marker = |(id, it): (usize, &Span<_>)| json!({"correlation_id": {"internal": id}, "start_timestamp": it.start, "end_timestamp": it.end});
        let process = json!({
            "metadata": {"pid": self.pid},
            "agents": ([0, 1, 2].map(agent)),
            "kernel_symbols": Value::from_iter((1u64..).zip(KERNELS).map(symbol)),
            "counters": [{"id": handle(1), "name": COUNTERS[0]}, {"id": handle(2), "name": COUNTERS[1]},
                         {"id": handle(3), "name": "SPM", "instances": instances}],
            "strings": {"marker_api": Value::from_iter(markers().map(|(id, it)| json!({"key": id, "value": it.what})))},
            "buffer_records": {
                "kernel_dispatch": Value::from_iter(self.dispatches.iter().filter(|_| self.has_trace).map(record)),
                "memory_copy": Value::from_iter(self.copies.iter().map(copy)),
                "marker_api": Value::from_iter(markers().map(marker)),
            },
            "callback_records": {
                "counter_collection": Value::from_iter(self.dispatches.iter().filter_map(counted)),
                "spm_counter_collection": Value::from_iter(self.dispatches.iter().filter(|it| !it.spm.is_empty()).map(streamed)),
            },
        });
        folder.write(
            &format!("{place}/{}_results.json", self.pid),
            json!({"rocprofiler-sdk-tool": [process]}).to_string(),
        );
    }

    /// A run with only counters may be rocprof-compute's.
    pub fn write_csv(&self, folder: &Folder, place: &str, is_wide: bool) {
        let pid = self.pid;
        let write = |name: &str, header: &str, rows: Vec<String>| {
            if !rows.is_empty() {
                folder.write(
                    &format!("{place}/{pid}_{name}.csv"),
                    format!("{header}\n{}\n", rows.join("\n")),
                );
            }
        };
        let quoted = |text: &str| format!("\"{}\"", text.replace('"', "\"\""));
        let cells = |it: &Dispatch| {
            let (name, vgprs, lds) = (
                quoted(KERNELS[it.kernel]),
                4 * it.kernel + 4,
                512 * it.kernel,
            );
            format!("{},{},{name},{vgprs},{lds},64", it.id, it.queue)
        };
        let timed = |it: &Dispatch| format!("{},{},{}", cells(it), it.start, it.end);
        let columns =
            "Agent_Id,Dispatch_Id,Queue_Id,Kernel_Name,VGPR_Count,LDS_Block_Size,Grid_Size";
        let times = "Start_Timestamp,End_Timestamp";
        let all = || self.dispatches.iter();
        let sums = |it: &Dispatch| {
            it.counters
                .map(|values| values.map(|[one, other]| one + other))
        };

        let agents = [
            "0,0,CPU,gfx942,0",
            "1,1,GPU,gfx942,304",
            "2,2,GPU,gfx942,304",
        ]
        .map(String::from);
        write(
            "agent_info",
            "Node_Id,Logical_Node_Id,Agent_Type,Name,Cu_Count",
            agents.into(),
        );
        let traced = all()
            .filter(|_| self.has_trace)
            .map(|it| format!("KERNEL_DISPATCH,GPU {},{}", it.agent - 1, timed(it)));
        write(
            "kernel_trace",
            &format!("Kind,{columns},{times}"),
            traced.collect(),
        );
        if is_wide && !self.has_trace {
            let row = |it: &Dispatch| {
                sums(it)
                    .map(|[one, other]| format!("{},{},{pid},{one},{other}", it.agent, timed(it)))
            };
            let columns =
                "GPU_ID,Dispatch_ID,Queue_ID,Kernel_Name,Arch_VGPR,LDS_Per_Workgroup,Grid_Size";
            write(
                "pmc_perf",
                &format!("{columns},{times},PID,{}", COUNTERS.join(",")),
                all().filter_map(row).collect(),
            );
        } else {
            let rows = all().flat_map(|it| {
                let named = sums(it).into_iter().flatten().zip(COUNTERS);
                named.map(move |(sum, name)| {
                    format!("Agent {},{},{pid},{name},{sum:.6}", it.agent, timed(it))
                })
            });
            write(
                "counter_collection",
                &format!("{columns},{times},Process_Id,Counter_Name,Counter_Value"),
                rows.collect(),
            );
        }
        let rows = all().flat_map(|it| {
            (it.spm.iter()).map(move |(engine, value)| {
                format!(
                    "Agent {},{},\"SPM[XCC: , SE: {engine}, Instance: 0]\",{value},{}",
                    it.agent,
                    cells(it),
                    it.id
                )
            })
        });
        write(
            "spm_counter_collection_trace",
            &format!("{columns},Counter_Name,Counter_Value,Timestamp"),
            rows.collect(),
        );
        let copy = |it: &Span<[u64; 2]>| {
            let [from, to] = it
                .what
                .map(|agent| if agent == 0 { "HOST" } else { "DEVICE" });
            format!(
                "MEMORY_COPY_{from}_TO_{to},Agent {},Agent {},{},{}",
                it.what[0], it.what[1], it.start, it.end
            )
        };
        let header = format!("Direction,Source_Agent_Id,Destination_Agent_Id,{times}");
        write(
            "memory_copy_trace",
            &header,
            self.copies.iter().map(copy).collect(),
        );
        let marker = |it: &Span<&str>| {
            format!(
                "MARKER_CORE_RANGE_API,{},{pid},{},{}",
                quoted(it.what),
                it.start,
                it.end
            )
        };
        write(
            "marker_api_trace",
            &format!("Domain,Function,Process_Id,{times}"),
            self.markers.iter().map(marker).collect(),
        );
    }

    /// With only the columns that hold something. SPM values have their place as in 3.0.4.
    pub fn write_database(&self, folder: &Folder, place: &str) {
        let mut script = String::from("BEGIN;");
        for table in [
            "metadata (tag, value)",
            "string (id, string)",
            "info_process (pid)",
            "info_agent (id, type, name)",
            "info_kernel_symbol (id, display_name, arch_vgpr_count)",
            "info_pmc (id, name)",
            "event (id, category_id, extdata)",
            "kernel_dispatch (dispatch_id, event_id, agent_id, kernel_id, queue_id, group_segment_size, start, `end`)",
            "sample (id, timestamp)",
            "pmc_event (event_id, pmc_id, value, sample_id, shader_engine, instance)",
            "memory_copy (src_agent_id, dst_agent_id, start, `end`)",
            "region (event_id, name_id, start, `end`)",
        ] {
            write!(script, "CREATE TABLE rocpd_{table};").unwrap();
        }
        let mut insert = |table: &str, values: String| {
            write!(script, "INSERT INTO rocpd_{table} VALUES ({values});").unwrap()
        };
        insert("metadata", "'schema_version', '3.0.4'".into());
        insert(
            "string",
            "1, 'MARKER_CORE_RANGE_API'), (2, 'roctxThreadRangeA'".into(),
        );
        insert("info_process", self.pid.to_string());
        insert(
            "info_agent",
            "0, 'CPU', 'gfx942'), (1, 'GPU', 'gfx942'), (2, 'GPU', 'gfx942'".into(),
        );
        insert(
            "info_pmc",
            format!("1, '{}'), (2, '{}'), (3, 'SPM'", COUNTERS[0], COUNTERS[1]),
        );
        for (id, name) in KERNELS.iter().enumerate() {
            insert(
                "info_kernel_symbol",
                format!("{id}, '{name}', {}", 4 * id + 4),
            );
        }
        for Dispatch {
            id,
            kernel,
            agent,
            start,
            end,
            queue,
            counters,
            spm,
        } in &self.dispatches
        {
            insert(
                "kernel_dispatch",
                format!(
                    "{id}, {id}, {agent}, {kernel}, {queue}, {}, {start}, {end}",
                    512 * kernel
                ),
            );
            insert("sample", format!("{id}, {id}"));
            for (counter, values) in (1..).zip(counters.iter().flatten()) {
                values.iter().for_each(|value| {
                    insert(
                        "pmc_event",
                        format!("{id}, {counter}, {value}, NULL, NULL, NULL"),
                    )
                });
            }
            spm.iter().for_each(|(engine, value)| {
                insert("pmc_event", format!("{id}, 3, {value}, {id}, {engine}, 0"))
            });
        }
        for Span {
            what: [from, to],
            start,
            end,
        } in &self.copies
        {
            insert("memory_copy", format!("{from}, {to}, {start}, {end}"));
        }
        for (id, Span { what, start, end }) in (1000..).zip(&self.markers) {
            insert("event", format!("{id}, 1, '{}'", json!({"message": what})));
            insert("region", format!("{id}, 2, {start}, {end}"));
        }
        let database =
            rusqlite::Connection::open(folder.path(&format!("{place}/{}_results.db", self.pid)));
        database
            .unwrap()
            .execute_batch(&(script + "COMMIT"))
            .unwrap();
    }
}
