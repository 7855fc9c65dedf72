//! The instructions that instrumentation adds to a function.
//!
//! No register is free to tell threads apart, so all share one set of counters. They add with an exclusive load and
//! store, which every processor has.

use super::abi::{BORROWED, LINK, ZERO};
use super::make::{self, PUSHED};
use super::registers::{bit, members};
use super::word::{SIZE, Word, words};
use super::{AArch64, liveness, runtime};
use crate::arch::{Encode, Keeping, Probes, Runtime, RuntimeLayout, Sharing, TargetProbe};
use crate::elf::Binary;
use crate::ir::{Flow, Snippet};
use crate::unwind::Rows;

/// The registers that a probe may use where they are dead. An unwinder gives a landing pad the others.
const SPARE: u32 = !(u32::MAX << 18) | 1 << LINK;
/// The number of a system call goes here.
const CALL_NUMBER: u8 = 8;

/// For a part of a probe that has pushed `depth` bytes, the link register first.
fn saving_link(snippet: Snippet, depth: i32) -> Snippet {
    Snippet {
        link_height: Some(depth as u8 - 8),
        ..snippet.at_depth(depth)
    }
}

impl Probes for AArch64 {
    fn has_sets(&self) -> bool {
        false
    }

    fn can_describe(&self, rows: &Rows) -> bool {
        rows.can_save_link_register()
    }

    /// An access between an exclusive load and its store may make that fail for ever.
    fn barred(&self, code: &[u8], address: u64) -> Vec<u64> {
        let is_store = |word: &Word| word.is_exclusive() && !word.has(22);
        if !words(code).any(|word| is_store(&word)) {
            return Vec::new();
        }
        let all: Vec<_> = (address..)
            .step_by(SIZE as usize)
            .zip(words(code))
            .collect();
        let mut edges = Vec::new();
        for &(from, word) in all.iter().filter(|(_, word)| !word.is_exclusive()) {
            let ways = match word.flow(from) {
                Flow::Jump(to) => [Some(to), None],
                Flow::Branch(_, to) => [Some(to), Some(from + SIZE)],
                Flow::Next | Flow::Padding | Flow::BranchMark => [Some(from + SIZE), None],
                _ => [None; 2],
            };
            edges.extend(ways.into_iter().flatten().map(|to| (to, from)));
        }
        edges.sort_unstable();
        let mut open: Vec<_> = all
            .iter()
            .filter(|it| is_store(&it.1))
            .map(|it| it.0)
            .collect();
        let mut barred = std::collections::BTreeSet::new();
        while let Some(to) = open.pop() {
            let leading = edges[edges.partition_point(|edge| edge.0 < to)..].iter();
            if barred.insert(to) {
                open.extend(leading.take_while(|edge| edge.0 == to).map(|edge| edge.1));
            }
        }
        barred.into_iter().collect()
    }

    fn free_registers(&self, binary: &Binary, address: u64) -> u32 {
        liveness::dead(binary, SPARE, address)
    }

    fn increment(&self, _: Sharing, _: Keeping, free: u32) -> Vec<Snippet> {
        let borrowed = BORROWED.into_iter().filter(|&it| free & bit(it) == 0);
        let registers: Vec<_> = members(free).chain(borrowed).take(3).collect();
        let pushed = &registers[registers.len().min(free.count_ones() as usize)..];
        let pairs = pushed
            .chunks(2)
            .map(|pair| (pair[0], pair.get(1).copied().unwrap_or(ZERO)));
        let (mut snippets, mut depth) = (Vec::new(), 0);
        for (low, high) in pairs.clone() {
            snippets.push(make::plain(&[make::push(low, high)]).at_depth(depth));
            depth += PUSHED;
        }
        let adding = make::increment(registers[0], registers[1], registers[2]);
        snippets.push(make::with_address(registers[0], &adding).at_depth(depth));
        for (low, high) in pairs.rev() {
            snippets.push(make::plain(&[make::pop(low, high)]).at_depth(depth));
            depth -= PUSHED;
        }
        snippets
    }

    fn borrowed_register(&self) -> u8 {
        BORROWED[0]
    }

    /// The routine changes only `x16`.
    fn check(&self) -> Vec<Snippet> {
        vec![
            make::plain(&[make::push(16, LINK)]),
            saving_link(self.call(), PUSHED),
            saving_link(make::plain(&[make::pop(16, LINK)]), PUSHED),
        ]
    }

    /// The routine gets the target in `x16` and the site in the upper half of `x17`, and changes `x15` too.
    fn record(&self, code: &[u8], site: u32) -> Option<TargetProbe> {
        // The others have a signed target.
        let transfer = Some(Word::first_of(code)).filter(|it| it.is(0xffdf_fc1f, 0xd61f_0000))?;
        let arguments = [
            vec![make::copy(16, transfer.rn())],
            make::number(17, u64::from(site) << 32),
        ];
        Some(TargetProbe {
            setup: vec![
                make::plain(&[make::push(15, LINK)]),
                saving_link(make::plain(&[make::push(16, 17)]), PUSHED),
            ],
            load: saving_link(make::plain(&arguments.concat()), 2 * PUSHED),
            call: vec![
                saving_link(self.call(), 2 * PUSHED),
                saving_link(make::plain(&[make::pop(16, 17)]), 2 * PUSHED),
                saving_link(make::plain(&[make::pop(15, LINK)]), PUSHED),
            ],
        })
    }

    fn may_clone(&self, code: &[u8]) -> bool {
        /// `clone` and `clone3`.
        const CLONING: [u32; 2] = [220, 435];
        let setter = words(code)
            .filter(|it| it.uses().writes & bit(CALL_NUMBER) != 0)
            .last();
        setter
            .is_none_or(|it| !it.is(0x7fe0_0000, 0x5280_0000) || CLONING.contains(&it.bits(5, 16)))
    }

    fn may_set_counter_base(&self, _: &Binary, _: &dyn Fn(&[u8]) -> bool) -> bool {
        false
    }

    fn layout(&self) -> RuntimeLayout {
        runtime::LAYOUT
    }

    fn runtime(&self, runtime: &Runtime) -> Option<Vec<u8>> {
        runtime::assemble(runtime)
    }

    fn frame_program(&self, code: &[u8], rows: Rows) -> Vec<u8> {
        runtime::frame_program(code, rows)
    }

    fn initializer(&self, address: u64, check: u64, next: u64) -> Option<Vec<u8>> {
        let mut code = make::bytes(&[make::BTI_C]);
        let checking = self.check().into_iter().map(|snippet| (snippet, check));
        for (snippet, target) in checking.chain([(self.jump(), next)]) {
            code.extend(snippet.placed(address + code.len() as u64, target)?);
        }
        Some(code)
    }
}
