//! Barriers, derivatives and subgroup operations.
//!
//! Unstructured code doesn't say which lanes run an instruction together, so rbolt has a rule: all
//! that reach it in the same iteration of each loop whose cycles it is on. An `OpLoopMerge` in the
//! input overrides that. Where the author may have meant something else, there is a warning.

use rbolt_passes::graph::{Adjacency, BlockId, DepthFirst, Dominators, Graph, LoopForest};
use rspirv::spirv::Op;
use rustc_hash::{FxHashMap, FxHashSet};

use super::function::Function;
use super::grammar::Lanes;
use super::module::{Id, Instruction, Module};

/// How each function depends on other lanes, by itself or through its calls.
pub struct Callees(FxHashMap<Id, Lanes>);

impl Callees {
    pub fn new(module: &Module) -> Self {
        let mut callers: FxHashMap<Id, Vec<Id>> = FxHashMap::default();
        let mut work = Vec::new();
        for range in &module.functions {
            let id = module.at(range.start).word(2);
            let (mut own, mut has_body) = (Lanes::Independent, false);
            for instruction in module.instructions(range.clone()) {
                own = own.max(module.lanes(instruction));
                has_body |= instruction.is(Op::Label);
                if instruction.is(Op::FunctionCall) {
                    callers.entry(instruction.word(3)).or_default().push(id);
                }
            }
            work.push((id, if has_body { own } else { Lanes::Subgroup }));
        }
        let mut known = FxHashMap::default();
        while let Some((id, lanes)) = work.pop() {
            let entry = known.entry(id).or_default();
            if lanes > *entry {
                *entry = lanes;
                work.extend(
                    callers
                        .get(&id)
                        .into_iter()
                        .flatten()
                        .map(|&it| (it, lanes)),
                );
            }
        }
        Self(known)
    }

    fn of(&self, function: Id) -> Lanes {
        self.0.get(&function).copied().unwrap_or_default()
    }
}

/// The blocks of one function that depend on other lanes.
#[derive(Default)]
pub struct Convergence<'a> {
    /// Each block with the first of its instructions that depend on them most.
    blocks: Vec<(BlockId, Lanes, Instruction<'a>)>,
    /// (block, header) for those that a declared loop holds although they are on no cycle of it.
    pub kept_in_loop: Vec<(BlockId, BlockId)>,
    is_in_irreducible_loop: Vec<bool>,
    /// Whether a block comes after the exit of a loop that declares no merge.
    is_after_loop: Vec<bool>,
}

impl<'a> Convergence<'a> {
    pub fn new(module: &Module<'a>, function: &Function<'a>, callees: &Callees) -> Self {
        let mut found = Self::default();
        if callees.of(function.id) == Lanes::Independent {
            return found;
        }
        let dominators = Dominators::new(&function.graph);
        for block in function
            .graph
            .blocks()
            .filter(|&it| dominators.is_reachable(it))
        {
            let lanes = |instruction: Instruction| match instruction.op() {
                Op::FunctionCall => callees.of(instruction.word(3)),
                _ => module.lanes(instruction),
            };
            let body = module.instructions(function.blocks[block].body.clone());
            let most = body.min_by_key(|&it| std::cmp::Reverse(lanes(it)));
            let most = most.filter(|&it| lanes(it) != Lanes::Independent);
            found.blocks.extend(most.map(|it| (block, lanes(it), it)));
        }
        let forest = LoopForest::new(&function.graph);
        found.honour_declared_loops(function, &forest, &dominators);
        found.find_doubts(function, &forest, &dominators);
        found
    }

    pub fn blocks(&self) -> Vec<BlockId> {
        self.blocks.iter().map(|&(block, ..)| block).collect()
    }

    fn honour_declared_loops(
        &mut self,
        function: &Function,
        forest: &LoopForest,
        dominators: &Dominators,
    ) {
        for each in forest.loops() {
            let Some(merge) = declared_loop_merge(function, each.header) else {
                continue;
            };
            let id = forest.headed_by(each.header).expect("it is a header");
            let mut inside = self.blocks();
            inside.retain(|&block| {
                dominators.dominates(each.header, block)
                    && !dominators.dominates(merge, block)
                    && !forest.contains(id, block)
            });
            if inside.is_empty() {
                continue;
            }
            // What the merge leads to comes after the loop, even if a jump gets there too.
            let onward = |block| {
                function
                    .graph
                    .successors(block)
                    .filter(|&it| it != each.header)
            };
            let graph: Adjacency = function.graph.blocks().map(onward).collect();
            let after = DepthFirst::from_roots(&graph, [merge]);
            inside.retain(|&block| !after.is_reachable(block));
            (self.kept_in_loop).extend(inside.into_iter().map(|block| (block, each.header)));
        }
    }

    fn find_doubts(&mut self, function: &Function, forest: &LoopForest, dominators: &Dominators) {
        let loops = forest.loops();
        let mut is_doubtful = Vec::with_capacity(loops.len());
        // For each loop, the innermost one around it, or itself, that declares no merge.
        let mut undeclared = Vec::with_capacity(loops.len());
        for each in loops {
            is_doubtful.push(each.is_irreducible || each.parent.is_some_and(|it| is_doubtful[it]));
            undeclared.push(match declared_loop_merge(function, each.header) {
                Some(_) => each.parent.and_then(|parent| undeclared[parent]),
                None => forest.headed_by(each.header),
            });
        }
        let is_in_doubt = |block| forest.innermost(block).is_some_and(|it| is_doubtful[it]);
        self.is_in_irreducible_loop = function.graph.blocks().map(is_in_doubt).collect();
        self.is_after_loop = vec![false; function.blocks.len()];
        for &block in dominators.preorder() {
            if let Some(above) = dominators.immediate(block) {
                let around = forest.innermost(above).and_then(|it| undeclared[it]);
                self.is_after_loop[block] = self.is_after_loop[above]
                    || around.is_some_and(|it| !forest.contains(it, block));
            }
        }
    }

    /// One line for each kind of doubt. `flattened` are the blocks of loops nested too deep.
    pub fn warnings(&self, function: &Function, flattened: &[BlockId]) -> Vec<String> {
        let flattened: FxHashSet<_> = flattened.iter().copied().collect();
        let warn = |applies: &dyn Fn(BlockId, Lanes) -> bool, text: &str| {
            let mut found = self.blocks.iter().filter(|it| applies(it.0, it.1));
            let &(block, _, instruction) = found.next()?;
            let (place, op, label) = (
                instruction.place(),
                instruction.op(),
                function.blocks[block].label,
            );
            let others = match found.count() {
                0 => String::new(),
                count => format!(" (other blocks like it: {count})"),
            };
            Some(format!(
                "{place}: Op{op:?} in block %{label} {text}{others}"
            ))
        };
        let warnings = [
            warn(
                &|block, lanes| lanes == Lanes::Subgroup && self.is_after_loop[block],
                "follows a loop's exit, so lanes that leave in different iterations run it together; \
                 to keep it inside, give the loop an OpLoopMerge that names a later block",
            ),
            warn(
                &|block, _| self.is_in_irreducible_loop[block],
                "is in a loop with several entries, where which lanes run it together depends on \
                 the header that rbolt chose",
            ),
            warn(
                &|block, _| flattened.contains(&block),
                "is in a loop nested too deep for SPIR-V, so lanes in different iterations may run it together",
            ),
        ];
        warnings.into_iter().flatten().collect()
    }
}

fn declared_loop_merge(function: &Function, header: BlockId) -> Option<BlockId> {
    let merge = function.blocks[header]
        .merge
        .filter(|it| it.is(Op::LoopMerge))?;
    function.block(merge.word(1))
}
