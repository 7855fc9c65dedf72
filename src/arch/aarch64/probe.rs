//! The instructions that instrumentation adds to a function.
//!
//! No register is free to tell threads apart, so all share one set of counters. They add with an exclusive load and
//! store, which every processor has.

use smallvec::SmallVec;

use super::abi::{BORROWED, LINK, ZERO};
use super::make::{self, PUSHED};
use super::registers::{bit, members};
use super::word::{SIZE, Word, words};
use super::{AArch64, far, liveness, runtime};
use crate::arch::{Encode, Keeping, Probes, Runtime, RuntimeLayout, Sharing, TargetProbe};
use crate::elf::Binary;
use crate::ir::{Flow, Snippet};
use crate::unwind::Rows;

/// The registers that a probe may use where they are dead. An unwinder gives a landing pad the others.
const SPARE: u32 = !(u32::MAX << 18) | 1 << LINK;
/// How many instructions are searched for an exclusive store. Arm promises progress only to loops of half as many.
const EXCLUSIVE_REACH: usize = 64;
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
    fn is_barred(&self, binary: &Binary, address: u64) -> bool {
        let mut reached = SmallVec::<[u64; EXCLUSIVE_REACH]>::from_elem(address, 1);
        for next in 0..EXCLUSIVE_REACH {
            let Some(&address) = reached.get(next) else {
                break;
            };
            let word = Word::at(binary, address);
            match word.flow(address) {
                _ if word.is_exclusive() && word.has(22) => {}
                _ if word.is_exclusive() => return true,
                Flow::Jump(to) => reached.push(to),
                Flow::Branch(_, to) => reached.extend([address + SIZE, to]),
                Flow::Next | Flow::Padding | Flow::BranchMark | Flow::ActiveMark => {
                    reached.push(address + SIZE)
                }
                _ => {}
            }
        }
        false
    }

    fn free_registers(&self, binary: &Binary, address: u64) -> u32 {
        liveness::dead(binary, SPARE, address)
    }

    fn increment(&self, _: Sharing, _: Keeping, free: u32) -> Vec<Snippet> {
        // A caller may keep its return address in any other register, where an unwinder would miss it.
        let borrowed = [BORROWED[0], BORROWED[1], LINK]
            .into_iter()
            .filter(|&it| free & bit(it) == 0);
        let registers: Vec<_> = members(free).chain(borrowed).take(3).collect();
        let pairs = match registers[registers.len().min(free.count_ones() as usize)..] {
            [] => vec![],
            [LINK] => vec![(ZERO, LINK)],
            [only] => vec![(only, ZERO)],
            [low, high] => vec![(low, high)],
            _ => vec![(registers[0], LINK), (registers[1], ZERO)],
        };
        let described = |snippet: Snippet, depth: i32| match pairs.first() {
            Some((_, LINK)) if depth != 0 => saving_link(snippet, depth),
            _ => snippet.at_depth(depth),
        };
        let (mut snippets, mut depth) = (Vec::new(), 0);
        for &(low, high) in &pairs {
            snippets.push(described(make::plain(&[make::push(low, high)]), depth));
            depth += PUSHED;
        }
        let adding = make::increment(registers[0], registers[1], registers[2]);
        snippets.push(described(make::with_address(registers[0], &adding), depth));
        for &(low, high) in pairs.iter().rev() {
            snippets.push(described(make::plain(&[make::pop(low, high)]), depth));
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

    fn initializer(&self, binary: &Binary, address: u64, check: u64, next: u64) -> Option<Vec<u8>> {
        let mut code = make::bytes(&[make::BTI_C]);
        for snippet in self.check() {
            code.extend(snippet.placed(address + code.len() as u64, check)?);
        }
        let end = address + code.len() as u64;
        code.extend(far::jump_from(binary, end, next)?.placed(end, next)?);
        Some(code)
    }
}
