//! Turns one process's JSON records into the profile's.

use std::path::Path;

use rustc_hash::FxHashMap;
use serde_json::Value;

use super::records;
use crate::rocm::builder::Record;
use crate::rocm::*;

pub struct ProcessReader<'a> {
    builder: &'a mut Builder,
    folder: &'a Path,
    process: ProcessId,
    strings: records::Strings,
    counters: Vec<(Option<AgentId>, CounterId, records::Counter)>,
    /// By instance id. Locations are filled in at the end, when the dimension lists are known.
    series: FxHashMap<(AgentId, CounterId, u64), SeriesId>,
    /// By index into the string lists, and also filled in at the end.
    instructions: FxHashMap<usize, InstructionId>,
    /// Their names are in the string lists too.
    markers: Vec<Marker>,
}

fn text(object: &Value, key: &str) -> String {
    object[key].as_str().unwrap_or_default().to_owned()
}

fn required(value: &Value, what: &str) -> Result<u64, Problem> {
    (value.as_u64()).ok_or_else(|| Problem::Invalid(format!("{what} has no id")))
}

/// The lists of code objects and symbols are indexed by id, with blank entries for unused ids.
fn is_blank(entry: &Value) -> bool {
    entry["size"] == 0
}

impl<'a> ProcessReader<'a> {
    pub fn new(builder: &'a mut Builder, folder: &'a Path) -> Self {
        Self {
            process: ProcessId::new(builder.processes.len()),
            builder,
            folder,
            strings: records::Strings::default(),
            counters: Vec::new(),
            series: FxHashMap::default(),
            instructions: FxHashMap::default(),
            markers: Vec::new(),
        }
    }

    /// Adds the process, once the file is known to hold another.
    pub fn begin(&mut self) {
        if self.builder.processes.len() == self.process.index() {
            self.builder.add_process(Process::default());
        }
    }

    pub fn metadata(&mut self, metadata: records::Metadata) {
        self.builder[self.process] = Process {
            pid: metadata.pid,
            command: metadata.command.join(" "),
            start: metadata.init_time,
            end: metadata.fini_time,
            machine: metadata.node,
            ..Process::default()
        };
    }

    pub fn strings(&mut self, strings: records::Strings) {
        self.strings = strings;
    }

    pub fn unread(&mut self, kind: &str, count: usize) {
        self.builder.count_unread(kind, count as u64);
    }

    pub fn agent(&mut self, found: Value) -> Result<(), Problem> {
        let handle = required(&found["id"]["handle"], "an agent")?;
        let agent = self.builder.agent(self.process, handle);
        let node = found["node_id"].as_u64().unwrap_or(handle);
        self.builder[agent] = Agent {
            process: self.process,
            kind: if found["type"] == 1 {
                AgentKind::Cpu
            } else {
                AgentKind::Gpu
            },
            node,
            logical_index: found["logical_node_id"].as_u64().unwrap_or(node),
            type_index: found["logical_node_type_id"].as_u64(),
            device_id: found["device_id"].as_u64(),
            name: text(&found, "name"),
            model_name: text(&found, "model_name"),
            vendor_name: text(&found, "vendor_name"),
            product_name: text(&found, "product_name"),
            details: found.to_string(),
        };
        Ok(())
    }

    pub fn counter(&mut self, mut found: records::Counter) -> Result<(), Problem> {
        let agent = (found.agent_id).map(|agent| self.builder.agent(self.process, agent.handle));
        let id = self.builder.counter(self.process, found.id.handle, "");
        if self.builder[id].name.is_empty() {
            self.builder[id] = Counter {
                process: self.process,
                id: found.id.handle,
                agent,
                name: std::mem::take(&mut found.name),
                description: std::mem::take(&mut found.description),
                block: std::mem::take(&mut found.block),
                expression: std::mem::take(&mut found.expression),
                is_constant: found.is_constant,
                is_derived: found.is_derived,
            };
        }
        self.counters.push((agent, id, found));
        Ok(())
    }

    pub fn code_object(&mut self, found: Value) -> Result<(), Problem> {
        if is_blank(&found) {
            return Ok(());
        }
        let id = required(&found["code_object_id"], "a code object")?;
        let agent = found["agent_id"]["handle"].as_u64();
        let agent = agent.or(found["rocp_agent"]["handle"].as_u64());
        let agent = agent.map(|handle| self.builder.agent(self.process, handle));
        let object = self.builder.code_object(self.process, id);
        self.builder[object] = CodeObject {
            process: self.process,
            id,
            agent,
            uri: text(&found, "uri"),
            load_base: found["load_base"].as_u64().unwrap_or(0),
            load_size: found["load_size"].as_u64().unwrap_or(0),
            load_delta: (found["load_delta"].as_u64())
                .or(found["load_delta"].as_i64().map(i64::cast_unsigned))
                .unwrap_or(0),
            snapshot: None,
            details: found.to_string(),
        };
        Ok(())
    }

    pub fn kernel(&mut self, found: Value) -> Result<(), Problem> {
        if is_blank(&found) {
            return Ok(());
        }
        let id = required(&found["kernel_id"], "a kernel symbol")?;
        let code_object = found["code_object_id"].as_u64();
        let code_object = code_object.map(|id| self.builder.code_object(self.process, id));
        let names = ["formatted_kernel_name", "demangled_kernel_name"].map(|key| text(&found, key));
        let kernel = self.builder.kernel(self.process, id);
        self.builder[kernel] = Kernel {
            process: self.process,
            id,
            code_object,
            symbol: text(&found, "kernel_name"),
            name: names
                .into_iter()
                .find(|name| !name.is_empty())
                .unwrap_or_default(),
            descriptor: found["kernel_object"].as_u64(),
            entry: found["kernel_address"]["handle"].as_u64(),
            argument_size: found["kernarg_segment_size"].as_u64(),
            argument_alignment: found["kernarg_segment_alignment"].as_u64(),
            group_segment_size: found["group_segment_size"].as_u64(),
            private_segment_size: found["private_segment_size"].as_u64(),
            sgprs: found["sgpr_count"].as_u64(),
            vgprs: found["arch_vgpr_count"].as_u64(),
            accumulation_vgprs: found["accum_vgpr_count"].as_u64(),
            details: found.to_string(),
        };
        Ok(())
    }

    fn dispatch(&mut self, found: &records::Dispatch, traced: bool) -> DispatchId {
        let info = &found.dispatch_info;
        let (workgroup, grid) = (&info.workgroup_size, &info.grid_size);
        let launch = Launch {
            process: self.process,
            agent: self.builder.agent(self.process, info.agent_id.handle),
            kernel: self.builder.kernel(self.process, info.kernel_id),
            queue: info.queue_id.handle,
            stream: found.stream_id.handle,
            thread: found.thread_id,
            private_segment_size: info.private_segment_size,
            group_segment_size: info.group_segment_size,
            workgroup: [workgroup.x, workgroup.y, workgroup.z],
            grid: [grid.x, grid.y, grid.z],
            graph_execution: found.graph_exec_id,
            graph_node: found.graph_node_id,
            region: None,
        };
        let launch = self.builder.launch(launch);
        let dispatch = Dispatch {
            id: info.dispatch_id,
            correlation: found.correlation_id.internal,
            external_correlation: found.correlation_id.external,
            start: found.start_timestamp,
            end: found.end_timestamp,
            launch,
            traced,
            has_counters: false,
        };
        let record = if traced { Record::Own } else { Record::Value };
        self.builder.merge_dispatch(dispatch, record)
    }

    pub fn copied(&mut self, found: records::Span) -> Result<(), Problem> {
        let [source, destination] = [found.src_agent_id, found.dst_agent_id].map(|agent| {
            let handle = agent.map(|it| it.handle).filter(|&handle| handle != 0);
            handle.map(|handle| self.builder.agent(self.process, handle))
        });
        self.builder.copies.push(MemoryCopy {
            process: self.process,
            source,
            destination,
            bytes: found.bytes,
            stream: found.stream_id.handle,
            thread: found.thread_id,
            correlation: found.correlation_id.internal,
            start: found.start_timestamp,
            end: found.end_timestamp,
        });
        Ok(())
    }

    pub fn marked(&mut self, found: records::Span) -> Result<(), Problem> {
        self.markers.push(Marker {
            process: self.process,
            name: String::new(),
            thread: found.thread_id,
            correlation: found.correlation_id.internal,
            start: found.start_timestamp,
            end: found.end_timestamp,
        });
        Ok(())
    }

    pub fn traced(&mut self, found: records::Dispatch) -> Result<(), Problem> {
        self.dispatch(&found, true);
        Ok(())
    }

    fn collected<T>(&mut self, mut found: records::Collection<T>) -> (DispatchId, Vec<T>) {
        let dispatch = &mut found.dispatch_data;
        dispatch.thread_id = found.thread_id.unwrap_or(dispatch.thread_id);
        dispatch.stream_id = found.stream_id.unwrap_or(dispatch.stream_id);
        (self.dispatch(dispatch, false), found.records)
    }

    pub fn counted(
        &mut self,
        found: records::Collection<records::CounterValue>,
    ) -> Result<(), Problem> {
        let (dispatch, records) = self.collected(found);
        for record in records {
            let counter = self
                .builder
                .counter(self.process, record.counter_id.handle, "");
            (self.builder).add_counter_value(dispatch, counter, 0, record.value)?;
        }
        Ok(())
    }

    pub fn streamed(
        &mut self,
        found: records::Collection<records::SpmValue>,
    ) -> Result<(), Problem> {
        let (dispatch, records) = self.collected(found);
        let agent = self.builder.launch_of(dispatch).agent;
        for record in records {
            let (counter, location) = Location::from_instance_id(record.instance_id);
            let counter = record.counter_id.map_or(counter, |id| id.handle);
            let counter = self.builder.counter(self.process, counter, "");
            let key = (agent, counter, record.instance_id);
            let series = *self.series.entry(key).or_insert_with(|| {
                self.builder.series.push(Series {
                    counter,
                    agent,
                    location,
                });
                SeriesId::new(self.builder.series.len() - 1)
            });
            self.builder.measurements.add_spm(SpmValue {
                process: self.process,
                timestamp: record.timestamp,
                dispatch: Some(dispatch),
                series,
                value: record.value,
            })?;
        }
        Ok(())
    }

    pub fn sampled(&mut self, found: records::Sample) -> Result<(), Problem> {
        let record = found.record;
        let instruction = found
            .inst_index
            .and_then(|index| usize::try_from(index).ok());
        let instruction = instruction.map(|index| {
            *self.instructions.entry(index).or_insert_with(|| {
                self.builder.instructions.push(Instruction::default());
                InstructionId::new(self.builder.instructions.len() - 1)
            })
        });
        let code_object = record.pc.code_object_id;
        let sample = PcSample {
            process: self.process,
            timestamp: record.timestamp,
            dispatch_id: record.dispatch_id,
            correlation: record.corr_id.internal,
            execution_mask: record.exec_mask,
            code_object: (code_object != 0)
                .then(|| self.builder.code_object(self.process, code_object)),
            offset: record.pc.code_object_offset,
            instruction,
            wave: record.snapshot.map(|snapshot| {
                let (kind, reason) = (&record.inst_type, &snapshot.stall_reason);
                WaveState::from_names(record.wave_issued, kind, reason, record.wave_cnt)
            }),
        };
        self.builder.measurements.add_sample(sample)
    }

    pub fn finish(self) {
        let messages = self.strings.marker_api.iter();
        let messages: FxHashMap<_, _> = messages.map(|it| (it.key, it.value.as_str())).collect();
        for marker in self.markers {
            let name = (*messages.get(&marker.correlation).unwrap_or(&"")).to_owned();
            self.builder.add_marker(Marker { name, ..marker });
        }
        let profile: &mut Profile = self.builder;
        let string = |list: &[String], index: usize| list.get(index).cloned().unwrap_or_default();
        for (index, instruction) in self.instructions {
            profile[instruction] = Instruction {
                text: string(&self.strings.pc_sample_instructions, index),
                comment: string(&self.strings.pc_sample_comments, index),
            };
        }
        for object in profile
            .code_objects
            .iter_mut()
            .filter(|object| object.process == self.process)
        {
            let name = string(
                &self.strings.code_object_snapshot_filenames,
                object.id as usize,
            );
            object.snapshot = (!name.is_empty()).then(|| self.folder.join(name));
        }
        let mut descriptions = FxHashMap::default();
        for (agent, counter, description) in &self.counters {
            descriptions.insert((*agent, *counter), description);
            descriptions.entry((None, *counter)).or_insert(description);
        }
        for ((agent, counter, instance_id), series) in self.series {
            let description = descriptions.get(&(Some(agent), counter));
            if let Some(description) = description.or(descriptions.get(&(None, counter))) {
                profile[series].location = locate(description, instance_id);
            }
        }
    }
}

/// The instance id's layout is internal to AMD, so the counter's own list of instances comes first.
fn locate(counter: &records::Counter, instance_id: u64) -> Location {
    let (_, mut decoded) = Location::from_instance_id(instance_id);
    let listed = counter
        .instances
        .iter()
        .find(|instance| instance.instance_id == instance_id);
    // AMD's writer gives every location an instance, listed or not.
    let mut location = Location {
        instance: if listed.is_some() {
            Some(0)
        } else {
            decoded.instance
        },
        ..Location::default()
    };
    for dimension in listed.map_or(&counter.dimensions, |instance| &instance.dimensions) {
        if let (Some(field), Some(from_id)) = (
            location.dimension(&dimension.name),
            decoded.dimension(&dimension.name),
        ) {
            *field = if listed.is_some() {
                Location::index(dimension.index as i64)
            } else {
                *from_id
            };
        }
    }
    location
}
