//! The indented tree.

use std::fmt::Write;

use rbolt_passes::graph::{BlockId, DepthFirst, Graph};
use rbolt_passes::structurize::{StatementKind, Test};

use super::{Listing, Source};
use rbolt_common::text::{demangle, printable};

impl Listing<'_> {
    pub fn tree(&self) -> String {
        let mut text = format!("{}\n", self.title());
        let statements = self.structured.statements();
        for statement in &statements {
            let parent = statement.parent.map(|parent| &statements[parent].kind);
            let indent = 2 * (statement.depth as usize + 1);
            let _ = writeln!(
                text,
                "{:indent$}{}",
                "",
                self.statement(&statement.kind, parent)
            );
        }
        let search = DepthFirst::new(self.graph);
        for block in self.graph.blocks().filter(|&it| !search.is_reachable(it)) {
            let _ = writeln!(text, "  unreachable {}", self.block_name(block));
        }
        text
    }

    fn statement(&self, kind: &StatementKind, parent: Option<&StatementKind>) -> String {
        match kind {
            StatementKind::Block(block) => self.block_line(*block),
            StatementKind::If(test) => format!("if {}", self.test(*test)),
            StatementKind::Case(edges) if let Some(StatementKind::Switch(block)) = parent => {
                let conditions: Vec<_> = edges
                    .iter()
                    .map(|&edge| self.condition(*block, edge))
                    .collect();
                format!("case {}", conditions.join(", "))
            }
            StatementKind::Select(value) => format!("selector = {value}"),
            _ => keyword(kind).into(),
        }
    }

    pub(super) fn test(&self, test: Test) -> String {
        match test {
            Test::Branch { block, edge } => self.condition(block, edge),
            Test::SelectorBelow(bound) => format!("selector < {bound}"),
            Test::SelectorAtLeast(bound) => format!("selector >= {bound}"),
        }
    }

    pub(super) fn block_line(&self, block: BlockId) -> String {
        let mut line = format!("block {}", self.block_name(block));
        let Source::Amdgpu(object, cfg) = self.source else {
            return line;
        };
        let addresses = &cfg.blocks[block].addresses;
        let _ = write!(line, "..{:#x}", addresses.end);
        for call in cfg.calls_in(block) {
            let callee = call
                .target
                .map(|target| match object.function_starting_at(target) {
                    Some(function) => printable(&demangle(&function.name)).into_owned(),
                    None => format!("{target:#x}"),
                });
            let _ = write!(
                line,
                ", calls {}",
                callee.as_deref().unwrap_or("through a pointer")
            );
        }
        line
    }
}

pub(super) fn keyword(kind: &StatementKind) -> &'static str {
    match kind {
        StatementKind::Block(_) => "block",
        StatementKind::If(_) => "if",
        StatementKind::Else => "else",
        StatementKind::Switch(_) => "switch",
        StatementKind::Case(_) => "case",
        StatementKind::Fallthrough => "fallthrough",
        StatementKind::Scope => "scope",
        StatementKind::Leave => "leave",
        StatementKind::Loop { header: Some(_) } => "loop",
        StatementKind::Loop { header: None } => "once",
        StatementKind::Continuing => "continuing",
        StatementKind::Break => "break",
        StatementKind::Continue => "continue",
        StatementKind::Return => "return",
        StatementKind::Select(_) => "select",
    }
}
