//! The structured graph for Graphviz.

use std::fmt::Write;

use rbolt_passes::graph::Graph;
use rbolt_passes::structurize::{Construct, NodeKind};

use super::Listing;

fn quoted(text: &str) -> String {
    let text = text.replace('\\', "\\\\").replace('"', "\\\"");
    format!("\"{}\"", text.replace('&', "&amp;"))
}

impl Listing<'_> {
    /// One `digraph`. Added nodes are grey; dashed edges name merge and continue blocks.
    pub fn dot(&self) -> String {
        let structure = &self.structured.structure;
        let mut text = format!(
            "digraph {{\n  label={}; labelloc=t; node [shape=box];\n",
            quoted(&self.title())
        );
        for (id, node) in structure.blocks().zip(&structure.nodes) {
            let (label, style) = match node.kind {
                NodeKind::Block(block) => (self.block_line(block), "solid"),
                NodeKind::Guard(bound) => (format!("selector < {bound}"), "filled"),
                NodeKind::Jump => (String::new(), "filled"),
                NodeKind::Unreachable => ("unreachable".into(), "filled"),
            };
            let _ = writeln!(text, "  {id} [label={}, style={style}];", quoted(&label));
            for (index, edge) in node.edges.iter().enumerate() {
                let condition = match node.kind {
                    NodeKind::Block(block) if node.edges.len() > 1 => {
                        Some(self.condition(block, index))
                    }
                    NodeKind::Guard(_) => Some(["yes", "no"][index].into()),
                    _ => None,
                };
                let write = edge.selector.map(|value| format!("selector = {value}"));
                let label = quoted(&Vec::from_iter(condition.into_iter().chain(write)).join("; "));
                let _ = writeln!(text, "  {id} -> {} [label={label}];", edge.target);
            }
            let mut declare = |role: &str, target| {
                let _ = writeln!(
                    text,
                    "  {id} -> {target} [label={role}, style=dashed, color=grey];"
                );
            };
            if let Some(construct) = node.construct {
                declare("merge", construct.merge());
            }
            if let Some(Construct::Loop { continuing, .. }) = node.construct {
                declare("continue", continuing);
            }
        }
        text + "}\n"
    }
}
