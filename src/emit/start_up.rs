//! Which start-up code a file gets, and where it goes: before the hot code, that of `--hugify` first.

use super::{Linked, Object, huge_heap, huge_pages};
use crate::arch::{CODE_MOVER_SIZE, Heap, HugePages};
use crate::base::error::Result;
use crate::ir::address_map::Temperature;
use crate::lift::Program;
use crate::write::first_free_address;

/// An application may have many small libraries, and each would grow by megabytes. The instruction TLB holds this much.
const LEAST_IN_MEMBER_LIBRARY: u64 = 256 << 10;
const TUNABLE: &str = "try running with GLIBC_TUNABLES=glibc.malloc.hugetlb=1";

/// What the user asks for.
#[derive(Clone, Copy)]
pub struct Wishes {
    pub hugify: bool,
    pub huge_heap: bool,
    /// Whether the file is optimized with the rest of its application.
    pub is_member: bool,
}

pub struct StartUp {
    moves_code: bool,
    heap: Option<Heap>,
    pages: Option<&'static dyn HugePages>,
    warnings: Vec<String>,
}

impl StartUp {
    pub fn plan(program: &Program, objects: &[Object], wishes: Wishes) -> Self {
        let (binary, pages) = (program.binary, program.arch.huge_pages());
        let is_member_library = wishes.is_member && !binary.is_executable();
        let mut warnings = Vec::new();
        let mut ignore = |flag: &str, cause: &str| {
            warnings.extend((!is_member_library).then(|| format!("{flag} is ignored, as {cause}")));
        };
        let supported = pages.ok_or("rbolt lacks it for this instruction set");
        let can_start = |_| match huge_pages::can_start(binary) {
            true => Ok(()),
            false => Err("the library has no DT_INIT to run code as it is loaded"),
        };
        let moves_code = wishes.hugify
            && (supported.and_then(can_start))
                .map_err(|cause| ignore("--hugify", cause))
                .is_ok()
            && (!is_member_library || hot_size(objects) >= LEAST_IN_MEMBER_LIBRARY);
        let plan_heap = || supported.and_then(|pages| huge_heap::plan(program, pages));
        let heap = (wishes.huge_heap.then(plan_heap)).and_then(|heap| {
            heap.map_err(|cause| ignore("--huge-heap", &format!("{cause}; {TUNABLE}")))
                .ok()
        });
        Self {
            moves_code,
            heap,
            pages,
            warnings,
        }
    }

    /// The size of a huge page, if the code is to be on those.
    fn code_page_size(&self) -> Option<u64> {
        (self.pages.filter(|_| self.moves_code)).map(HugePages::huge_page_size)
    }

    fn heap_address(&self, program: &Program) -> u64 {
        match self.code_page_size() {
            Some(huge) => huge_pages::start_up_address(program.binary, huge) + CODE_MOVER_SIZE,
            None => first_free_address(program.binary),
        }
    }

    /// Where the copies start, and how many addresses must be free after them. Filler takes up to a huge page of those.
    pub fn start_and_margin(&self, program: &Program) -> (u64, u64) {
        (
            self.heap_address(program) + self.heap.as_ref().map_or(0, huge_heap::size),
            2 * self.code_page_size().unwrap_or(0),
        )
    }

    pub fn add(mut self, program: &Program, linked: &mut Linked) -> Result<()> {
        linked.warnings.append(&mut self.warnings);
        if let Some((pages, heap)) = self.pages.zip(self.heap.as_ref()) {
            huge_heap::add(program, pages, heap, self.heap_address(program), linked)?;
        }
        match self.pages.filter(|_| self.moves_code) {
            Some(pages) => huge_pages::add_start_up(program, pages, linked),
            None => Ok(()),
        }
    }
}

fn hot_size(objects: &[Object]) -> u64 {
    let fragments = objects.iter().flat_map(|object| &object.fragments);
    let hot = fragments.filter(|it| it.temperature != Temperature::Cold);
    hot.map(|it| u64::from(it.size())).sum()
}
