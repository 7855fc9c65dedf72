//! Jumps that go further than a branch: `adrp` and `add` put the target in a register, and `br`, `blr` or `ret` goes there.

use super::decode::{Instruction, LINK, SIZE, SP};
use super::liveness::{are_dead, holds_reservation};
use crate::verify::Checked;
use crate::verify::image::Image;
use crate::verify::isa::FarPatch;
use crate::verify::rows::Borrowed;

/// `x0` to `x17`, and the link register. An unwinder restores the others.
const CHANGEABLE: u32 = 0x4003_ffff;
/// The property that lists a file's features, and its bits for branch target identification and a guarded control stack.
const FEATURES: u32 = 0xc000_0000;
const BTI: u32 = 1;
const GCS: u32 = 4;

#[derive(Clone, Copy, PartialEq)]
pub enum Form {
    Jump,
    Call,
    Return,
}

#[derive(Clone, Copy)]
pub struct Far {
    pub address: u64,
    pub form: Form,
    pub register: usize,
    pub target: u64,
}

fn features(image: &Image) -> u32 {
    let note = image.section_bytes(".note.gnu.property");
    let words = note.unwrap_or_default().as_chunks().0.iter();
    let mut rest = (words.map(|&it| u32::from_le_bytes(it))).skip_while(|&it| it != FEATURES);
    rest.nth(2).unwrap_or(0)
}

/// A push of `x16` and a jump through that, to a pop, which may follow a mark.
pub fn patch(old: &Image, new: &Image, address: u64) -> Option<FarPatch> {
    const PAIR: [usize; 2] = [16, SP];
    (Instruction::read(new, address).pushed() == Some(PAIR)).then_some(())?;
    let jump = Far::read(new, address + SIZE)?;
    let is_marked = Instruction::read(new, jump.target).is_landing_mark();
    let pop = Instruction::read(new, jump.target + SIZE * u64::from(is_marked));
    let is_right = (jump.form, jump.register) == (Form::Jump, PAIR[0])
        && jump.check_landing(new).is_ok()
        && pop.popped() == Some(PAIR)
        && !holds_reservation(old, address);
    let borrowed = Borrowed {
        stack: 16,
        registers: 1 << PAIR[0],
        link_depth: None,
    };
    let later = [jump.address..jump.end(), jump.target..pop.end()].into_iter();
    let later = later
        .flat_map(|code| code.step_by(SIZE as usize))
        .map(|it| (it, borrowed));
    is_right.then(|| FarPatch {
        end: jump.end(),
        steps: [(address, Borrowed::default())]
            .into_iter()
            .chain(later)
            .collect(),
        arrival: pop.end(),
    })
}

impl Far {
    pub fn read(image: &Image, address: u64) -> Option<Self> {
        let first = Instruction::read(image, address);
        let target = first.whole_address(image)?;
        let last = Instruction::read(image, address + 2 * SIZE);
        let form = match last.word ^ (first.to() as u32) << 5 {
            0xd61f_0000 => Form::Jump,
            0xd63f_0000 => Form::Call,
            0xd65f_0000 => Form::Return,
            _ => return None,
        };
        Some(Self {
            address,
            form,
            register: first.to(),
            target,
        })
    }

    /// One that leaves the link register alone, unless it goes through that.
    pub fn read_jump(image: &Image, address: u64) -> Option<Self> {
        Self::read(image, address).filter(|it| it.form != Form::Call)
    }

    pub fn end(self) -> u64 {
        self.address + 3 * SIZE
    }

    /// Proves that the processor lets it land.
    fn check_landing(self, new: &Image) -> Checked {
        let (features, mark) = (features(new), Instruction::read(new, self.target));
        let signs = mark.word | 0x40 == 0xd503_237f;
        let takes_calls = signs || (mark.is_landing_mark() && mark.field(6, 6) == 1);
        let lands = match self.form {
            Form::Return => features & GCS == 0,
            _ if features & BTI == 0 => true,
            Form::Call => takes_calls,
            Form::Jump => mark.takes_jumps() || (takes_calls && matches!(self.register, 16 | 17)),
        };
        match lands {
            true => Ok(()),
            false => Err(format!(
                "the far jump at {:#x} finds no mark at {:#x}",
                self.address, self.target
            )),
        }
    }

    /// Proves that a jump does what a branch would. It ends in old code, which must not miss the register.
    pub fn check(self, old: &Image, new: &Image) -> Checked {
        let changed = 1 << self.register;
        if changed & CHANGEABLE == 0 || !are_dead(old, changed, self.target) {
            return Err(format!(
                "the far jump at {:#x} changes x{}, which may be read",
                self.address, self.register
            ));
        }
        self.check_landing(new)
    }

    /// Proves that a call does what `bl` would. If it isn't `blr`, the link register has been set for it.
    pub fn check_call(self, old: &Image, new: &Image) -> Checked {
        match (self.form == Form::Call, self.register == LINK) {
            (true, true) => self.check_landing(new),
            (false, false) if features(new) & GCS == 0 => self.check(old, new),
            _ => Err(format!(
                "the far call at {:#x} goes through the wrong register",
                self.address
            )),
        }
    }
}
