//! Writes the Trace Event Format, the JSON that Perfetto and `chrome://tracing` open.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::{self, Display};
use std::io::Write;

use serde_json::{Map, Value, json};

use super::*;

/// Nanoseconds, shown as the format's microseconds without passing through a float.
struct Microseconds(u64);

impl Display for Microseconds {
    fn fmt(&self, output: &mut fmt::Formatter) -> fmt::Result {
        write!(output, "{}.{:03}", self.0 / 1000, self.0 % 1000)
    }
}

/// Each agent is a process of the trace, and each queue a thread. Times count from the first
/// record, since viewers read them as doubles, which can't hold nanoseconds since boot.
pub fn write(profile: &Profile, output: &mut impl Write) -> Result<(), Problem> {
    let timed = profile
        .dispatches
        .iter()
        .filter(|dispatch| dispatch.is_timed());
    let starts = (timed.map(|dispatch| dispatch.start))
        .chain(profile.copies.iter().map(|copy| copy.start))
        .chain(profile.markers.iter().map(|marker| marker.start));
    let origin = starts.min().unwrap_or(0);
    write!(
        output,
        "{{\"displayTimeUnit\":\"ns\",\"otherData\":{{\"origin_ns\":\"{origin}\"}},\"traceEvents\":["
    )?;
    let mut events = Events {
        output,
        separator: "",
    };
    write_dispatches(profile, origin, &mut events)?;
    write_copies_and_markers(profile, origin, &mut events)?;
    write_spm(profile, &mut events)?;
    Ok(writeln!(output, "\n]}}")?)
}

struct Events<'a, W> {
    output: &'a mut W,
    separator: &'static str,
}

impl<W: Write> Events<'_, W> {
    fn add(&mut self, event: impl Display) -> Result<(), Problem> {
        let separator = std::mem::replace(&mut self.separator, ",");
        Ok(write!(self.output, "{separator}\n{event}")?)
    }

    fn name_process(&mut self, pid: usize, name: &str) -> Result<(), Problem> {
        self.add(json!({"ph": "M", "name": "process_name", "pid": pid, "args": {"name": name}}))
    }
}

fn agent_title(profile: &Profile, agent: AgentId) -> String {
    let agent = &profile[agent];
    let title = format!("Agent {} {}", agent.logical_index, agent.name);
    match profile[agent.process].pid {
        0 => title.trim_end().to_owned(),
        pid => format!("{}, process {pid}", title.trim_end()),
    }
}

/// Perfetto drops a slice that partly overlaps another on its thread, and neighbours on a queue
/// often do. So a queue gets as many threads as it needs. Returns each dispatch's thread.
fn assign_threads(
    profile: &Profile,
    events: &mut Events<impl Write>,
) -> Result<Vec<usize>, Problem> {
    let mut order: Vec<_> = profile
        .dispatch_ids()
        .filter(|&id| profile[id].is_timed())
        .collect();
    order.sort_by_key(|&id| (profile[id].start, profile[id].end));
    // For each queue, its threads in the order in which they fall free.
    let mut queues: BTreeMap<(AgentId, u64), BTreeSet<(u64, usize)>> = BTreeMap::new();
    let mut threads = vec![0; profile.dispatches.len()];
    let mut named_agents = vec![false; profile.agents.len()];
    // Thread ids must differ from process ids, of which each agent has two and each process one.
    let mut last_thread = 2 * profile.agents.len() + profile.processes.len();
    for id in order {
        let (dispatch, launch) = (&profile[id], profile.launch_of(id));
        let lanes = queues.entry((launch.agent, launch.queue)).or_default();
        let free = lanes.range(..=(dispatch.start, usize::MAX)).take(16);
        let thread = if let Some(&lane) = free.min_by_key(|(_, thread)| thread) {
            lanes.remove(&lane);
            lane.1
        } else {
            let pid = launch.agent.index() + 1;
            if !std::mem::replace(&mut named_agents[launch.agent.index()], true) {
                events.name_process(pid, &agent_title(profile, launch.agent))?;
            }
            last_thread += 1;
            let overlap = if lanes.is_empty() {
                ""
            } else {
                " (overlapping)"
            };
            let name = json!({"name": format!("Queue {}{overlap}", launch.queue)});
            events.add(json!({"ph": "M", "name": "thread_name", "pid": pid, "tid": last_thread, "args": name}))?;
            last_thread
        };
        lanes.insert((dispatch.end.max(dispatch.start), thread));
        threads[id.index()] = thread;
    }
    Ok(threads)
}

fn write_dispatches(
    profile: &Profile,
    origin: u64,
    events: &mut Events<impl Write>,
) -> Result<(), Problem> {
    let threads = assign_threads(profile, events)?;
    let mut counters = profile.counter_values().peekable();
    for id in profile.dispatch_ids() {
        let (dispatch, launch) = (&profile[id], profile.launch_of(id));
        let mut arguments = Map::new();
        while let Some(values) =
            counters.next_if(|next| !matches!(next, Ok(next) if next.dispatch != id))
        {
            let values = values?;
            arguments.insert(profile[values.counter].name.clone(), values.sum().into());
        }
        if !dispatch.is_timed() {
            continue;
        }
        let size = |[x, y, z]: [u64; 3]| Value::from(format!("{x} x {y} x {z}"));
        arguments.insert("dispatch_id".into(), dispatch.id.into());
        arguments.insert("stream".into(), launch.stream.into());
        arguments.insert("grid".into(), size(launch.grid));
        arguments.insert("workgroup".into(), size(launch.workgroup));
        if !dispatch.traced {
            arguments.insert("counter_run".into(), true.into());
        }
        if dispatch.duration() < 0 {
            arguments.insert("recorded_duration_ns".into(), dispatch.duration().into());
        }
        events.add(format_args!(
            r#"{{"ph":"X","cat":"kernel","name":{},"pid":{},"tid":{},"ts":{},"dur":{},"args":{}}}"#,
            Value::from(profile[launch.kernel].name.as_str()),
            launch.agent.index() + 1,
            threads[id.index()],
            Microseconds(dispatch.start - origin),
            Microseconds(dispatch.end.saturating_sub(dispatch.start)),
            Value::Object(arguments),
        ))?;
    }
    Ok(())
}

/// These may overlap in any way, so they are asynchronous events, in a process of their own.
fn write_copies_and_markers(
    profile: &Profile,
    origin: u64,
    events: &mut Events<impl Write>,
) -> Result<(), Problem> {
    let copies = (profile.copies.iter())
        .map(|it| (it.process, "copy", it.direction(profile), it.start, it.end));
    let markers = (profile.markers.iter())
        .map(|it| (it.process, "marker", it.name.clone(), it.start, it.end));
    let mut is_named = vec![false; profile.processes.len()];
    for (id, (process, category, name, start, end)) in copies.chain(markers).enumerate() {
        let pid = 2 * profile.agents.len() + process.index() + 1;
        if !std::mem::replace(&mut is_named[process.index()], true) {
            let title = format!("Copies and markers, process {}", profile[process].pid);
            events.name_process(pid, title.trim_end_matches(", process 0"))?;
        }
        let name = Value::from(name);
        for (phase, time) in [('b', start), ('e', end.max(start))] {
            events.add(format_args!(
                r#"{{"ph":"{phase}","cat":"{category}","name":{name},"pid":{pid},"tid":{pid},"id2":{{"local":"{id:#x}"}},"ts":{}}}"#,
                Microseconds(time - origin),
            ))?;
        }
    }
    Ok(())
}

/// SPM values have their own clock, so they get processes of their own and count from their first.
fn write_spm(profile: &Profile, events: &mut Events<impl Write>) -> Result<(), Problem> {
    let label = |series: &Series| {
        Value::from(series.location.label(&profile[series.counter].name, false)).to_string()
    };
    let labels: Vec<_> = profile.series.iter().map(label).collect();
    let mut origins = vec![None; profile.agents.len()];
    for value in profile.spm_values() {
        let value = value?;
        if !value.is_valid() {
            continue;
        }
        let agent = profile[value.series].agent;
        let pid = profile.agents.len() + agent.index() + 1;
        let origin = &mut origins[agent.index()];
        if origin.is_none() {
            events.name_process(
                pid,
                &format!("{}: SPM, on its own clock", agent_title(profile, agent)),
            )?;
        }
        events.add(format_args!(
            r#"{{"ph":"C","name":{},"pid":{pid},"ts":{},"args":{{"value":{}}}}}"#,
            labels[value.series.index()],
            Microseconds(value.timestamp - *origin.get_or_insert(value.timestamp)),
            value.value,
        ))?;
    }
    Ok(())
}
