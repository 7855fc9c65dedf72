//! The instructions that instrumentation adds to a function. The counter base is that of the `gs` segment.

use iced_x86::{
    Code, Decoder, DecoderOptions, Instruction, InstructionInfoFactory, OpAccess, Register,
};

use super::abi::RED_ZONE;
use super::encode::{RETURN_OVER_RED_ZONE, SKIP_RED_ZONE, encoded, relative};
use super::idioms::{BRANCH_MARK, asks_for_gs};
use super::{X86_64, runtime};
use crate::arch::{Encode, Keeping, Probes, Runtime, RuntimeLayout, Sharing, TargetProbe};
use crate::elf::Binary;
use crate::ir::Snippet;
use crate::unwind::Rows;

const PUSH_NUMBER: u8 = 0x68;

impl Probes for X86_64 {
    fn has_sets(&self) -> bool {
        true
    }

    fn can_describe(&self, rows: &Rows) -> bool {
        rows.can_be_lowered()
    }

    fn increment(&self, sharing: Sharing, keeping: Keeping, _: u32) -> Vec<Snippet> {
        const SAVED: i32 = RED_ZONE + 8;
        let add = relative(match sharing {
            // incq %gs:counter(%rip)
            Sharing::PerThread => &[0x65, 0x48, 0xff, 0x05, 0, 0, 0, 0],
            // lock incq counter(%rip)
            Sharing::Atomic => &[0xf0, 0x48, 0xff, 0x05, 0, 0, 0, 0],
            // The routine gets the counter's distance from the call, and keeps the flags.
            Sharing::Striped => {
                return vec![
                    Snippet::plain(SKIP_RED_ZONE),
                    relative(&[PUSH_NUMBER, 0, 0, 0, 0]).at_depth(RED_ZONE),
                    self.call().at_depth(SAVED),
                ];
            }
        });
        let (push, middle, pop): (&[u8], _, &[u8]) = match (keeping, sharing) {
            (Keeping::Nothing, _) => return vec![add],
            // pushfq; the addition; popfq
            (Keeping::OnStack, _) => (&[0x9c], vec![add], &[0x9d]),
            // push %rax; mov %gs:counter(%rip), %rax; lea 1(%rax), %rax; mov %rax, %gs:counter(%rip); pop %rax
            (Keeping::InRegister, Sharing::PerThread) => (
                &[0x50],
                vec![
                    relative(&[0x65, 0x48, 0x8b, 0x05, 0, 0, 0, 0]),
                    relative(&[0x48, 0x8d, 0x40, 0x01, 0x65, 0x48, 0x89, 0x05, 0, 0, 0, 0]),
                ],
                &[0x58],
            ),
            // push %rax; lahf; seto %al; the addition; add $127, %al; sahf; pop %rax
            (Keeping::InRegister, _) => (
                &[0x50],
                vec![Snippet::plain(&[0x9f, 0x0f, 0x90, 0xc0]), add],
                &[0x04, 0x7f, 0x9e, 0x58],
            ),
        };
        [
            Snippet::plain(SKIP_RED_ZONE),
            Snippet::plain(push).at_depth(RED_ZONE),
        ]
        .into_iter()
        .chain(middle.into_iter().map(|snippet| snippet.at_depth(SAVED)))
        .chain([
            Snippet::plain(pop).at_depth(SAVED),
            Snippet::plain(RETURN_OVER_RED_ZONE).at_depth(RED_ZONE),
        ])
        .collect()
    }

    fn borrowed_register(&self) -> u8 {
        gimli::X86_64::RAX.0 as u8
    }

    /// Here and in `record`, the routine pops all that its caller lowered the stack by.
    fn check(&self) -> Vec<Snippet> {
        vec![
            Snippet::plain(SKIP_RED_ZONE),
            self.call().at_depth(RED_ZONE),
        ]
    }

    fn record(&self, code: &[u8], site: u32) -> Option<TargetProbe> {
        let mut raw = Decoder::new(64, code, DecoderOptions::NONE).decode();
        raw.set_code(Code::Push_rm64);
        raw.set_has_repne_prefix(false);
        if raw.memory_base() == Register::RSP {
            raw.set_memory_displacement64(
                raw.memory_displacement64().wrapping_add(RED_ZONE as u64),
            );
            raw.set_memory_displ_size(8);
        }
        let [a, b, c, d] = site.to_le_bytes();
        Some(TargetProbe {
            setup: vec![Snippet::plain(SKIP_RED_ZONE)],
            load: Snippet::plain(&encoded(raw)?).at_depth(RED_ZONE),
            call: vec![
                Snippet::plain(&[PUSH_NUMBER, a, b, c, d]).at_depth(RED_ZONE + 8),
                self.call().at_depth(RED_ZONE + 16),
            ],
        })
    }

    fn may_clone(&self, code: &[u8]) -> bool {
        /// `clone`, `fork`, `vfork` and `clone3`.
        const CLONING: [u32; 4] = [56, 57, 58, 435];
        let mut factory = InstructionInfoFactory::new();
        let sets_number = |raw: &Instruction| {
            factory.info(raw).used_registers().iter().any(|used| {
                used.register().full_register() == Register::RAX && used.access() != OpAccess::Read
            })
        };
        let instructions = Decoder::new(64, code, DecoderOptions::NONE).into_iter();
        instructions.filter(sets_number).last().is_none_or(|raw| {
            !matches!(raw.code(), Code::Mov_r32_imm32 | Code::Mov_rm64_imm32)
                || CLONING.contains(&raw.immediate32())
        })
    }

    fn may_set_counter_base(&self, binary: &Binary, is_imported: &dyn Fn(&[u8]) -> bool) -> bool {
        let mut code = binary.sections.iter().filter(|it| it.is_code());
        is_imported(b"arch_prctl") || code.any(|section| asks_for_gs(section.data))
    }

    fn layout(&self) -> RuntimeLayout {
        runtime::LAYOUT
    }

    fn runtime(&self, runtime: &Runtime) -> Option<Vec<u8>> {
        runtime::assemble(runtime).ok()
    }

    fn frame_program(&self, code: &[u8], rows: Rows) -> Vec<u8> {
        runtime::frame_program(code, rows)
    }

    fn initializer(&self, _: &Binary, address: u64, check: u64, next: u64) -> Option<Vec<u8>> {
        let mut code = BRANCH_MARK.to_vec();
        let checking = self.check().into_iter().map(|snippet| (snippet, check));
        for (snippet, target) in checking.chain([(self.jump(), next)]) {
            code.extend(snippet.placed(address + code.len() as u64, target)?);
        }
        Some(code)
    }
}
