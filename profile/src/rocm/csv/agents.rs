//! How CSV names an agent, and `agent_info.csv`, which describes them.

use rustc_hash::FxHashMap;
use serde_json::{Map, Value};

use super::sheet::{Column, Sheet};
use crate::rocm::*;

/// `Agent 2` counts all agents; `GPU 0` and `CPU 0` count those of one kind. Without a description
/// the two can't be matched, and each kind of number needs a key of its own.
fn key(kind: AgentKind, is_by_kind: bool, number: u64) -> u64 {
    number ^ u64::from(kind == AgentKind::Cpu) << 63 ^ u64::from(is_by_kind) << 62
}

/// The agent in a cell such as `3`, `Agent 3` or `GPU 3`.
pub fn named(
    sheet: &mut Sheet,
    column: Column,
    kind: AgentKind,
    process: ProcessId,
    builder: &mut Builder,
) -> Result<AgentId, Problem> {
    let text = sheet.text(column);
    let (is_by_kind, number) = match text.split_once(char::is_whitespace) {
        Some((word, number)) => (
            ["GPU", "CPU"]
                .iter()
                .any(|it| it.eq_ignore_ascii_case(word)),
            (number.trim().parse()).map_err(|_| sheet.cell_fault(column, "has no agent number"))?,
        ),
        None => (false, sheet.whole(column)?),
    };
    let known = builder.agents.len();
    let agent = builder.agent(process, key(kind, is_by_kind, number));
    if agent.index() == known {
        builder[agent] = Agent {
            process,
            kind,
            node: number,
            logical_index: number,
            type_index: is_by_kind.then_some(number),
            ..Agent::default()
        };
    }
    Ok(agent)
}

/// The GPU that every row must name, if the file has the column.
pub fn of_row(
    sheet: &mut Sheet,
    column: Column,
    process: ProcessId,
    builder: &mut Builder,
) -> Result<AgentId, Problem> {
    if sheet.text(column).is_empty() && column.exists() {
        return Err(sheet.cell_fault(column, "is empty, so this row is not a record"));
    }
    named(sheet, column, AgentKind::Gpu, process, builder)
}

pub struct AgentColumns {
    node: Column,
    logical_index: Column,
    kind: Column,
    /// The target, the model, the vendor and the product.
    names: [Column; 4],
    /// Their names are those of rocprofv3's JSON, but for the case.
    details: Vec<Column>,
    /// How many CPUs, or other agents, each process has so far.
    counts: FxHashMap<(ProcessId, bool), u64>,
}

impl AgentColumns {
    pub fn new(sheet: &Sheet) -> Result<Self, Problem> {
        let mut columns = Self {
            node: sheet.required_column("Node_Id")?,
            logical_index: sheet.column("Logical_Node_Id"),
            kind: sheet.required_column("Agent_Type")?,
            names: ["Name", "Model_Name", "Vendor_Name", "Product_Name"].map(|it| sheet.column(it)),
            details: Vec::new(),
            counts: FxHashMap::default(),
        };
        columns.details = sheet.columns(false);
        (columns.details.iter()).for_each(|&column| sheet.set_taken(column, true));
        Ok(columns)
    }

    pub fn read(
        &mut self,
        sheet: &mut Sheet,
        process: ProcessId,
        builder: &mut Builder,
    ) -> Result<(), Problem> {
        let is_cpu = sheet.text(self.kind).eq_ignore_ascii_case("CPU");
        if !is_cpu && !sheet.text(self.kind).eq_ignore_ascii_case("GPU") {
            return Err(sheet.cell_fault(self.kind, "is neither CPU nor GPU"));
        }
        let kind = if is_cpu {
            AgentKind::Cpu
        } else {
            AgentKind::Gpu
        };
        let node = sheet.whole(self.node)?;
        let logical_index = sheet.optional(self.logical_index)?.unwrap_or(node);
        let count = self.counts.entry((process, is_cpu)).or_default();
        let type_index = std::mem::replace(count, *count + 1);
        let agent = builder.agent(process, key(kind, false, logical_index));
        builder.alias_agent(process, key(kind, true, type_index), agent);
        let detail = |&column: &Column| {
            let text = sheet.text(column);
            let value = text.parse::<u64>().map_or(Value::from(&*text), Value::from);
            (sheet.describe(column).to_lowercase(), value)
        };
        let [name, model_name, vendor_name, product_name] =
            self.names.map(|it| sheet.text(it).into_owned());
        builder[agent] = Agent {
            process,
            kind,
            node,
            logical_index,
            type_index: Some(type_index),
            device_id: None,
            name,
            model_name,
            vendor_name,
            product_name,
            details: Value::Object(Map::from_iter(self.details.iter().map(detail))).to_string(),
        };
        Ok(())
    }
}
