//! The exception tables and unwind entries of the placed fragments.
//!
//! An entry and its line in the search table take 25 bytes before they say anything, so neighbours share one where
//! nothing asks the unwinder for their starts.

use std::ops::Range;

use rayon::prelude::*;

use super::assemble::{Fragment, Object};
use super::far_patches::FarPatches;
use super::old_entries::join_old;
use super::place::Placement;
use crate::elf::EXCEPTION_SECTION;
use crate::ir::address_map::Temperature;
use crate::unwind::{FrameProgram, NewCallSite, NewFde, NewLsda, index_size, write_frames};
use crate::write::NewSection;

/// An unwinder reads an entry from its start, so one that is shared stays short.
const MOST_SHARERS: usize = 8;
const LARGEST_SHARED: u64 = 2048;

struct Placed<'p> {
    /// Its object's.
    index: usize,
    object: &'p Object<'p>,
    fragment: &'p Fragment,
    /// The addresses of the traps before it.
    lead: Range<u64>,
    may_share: bool,
    needs_gap: bool,
}

impl Placed<'_> {
    fn end(&self) -> u64 {
        self.lead.end + u64::from(self.fragment.size())
    }
}

/// The sections, from `start` on. `None` if a pointer can't reach its target.
pub fn unwind_sections(
    placement: &Placement,
    start: u64,
    far: Option<&FarPatches>,
) -> Option<Vec<NewSection>> {
    let fragments = placed_fragments(placement);
    let groups = groups(&fragments);
    let programs: Vec<_> = groups.par_iter().map(|group| join(group)).collect();
    // Far patches have entries of their own among the old ones.
    let joins = placement.setting.is_compact && far.is_none();
    let mut joined = (joins.then(|| join_old(placement.program, start))).flatten();
    let mut tables = (joined.as_mut()).map_or(Vec::new(), |it| std::mem::take(&mut it.tables));
    let tables_name = match tables.is_empty() {
        true => ".gcc_except_table.rbolt",
        false => EXCEPTION_SECTION,
    };
    let mut fdes = Vec::with_capacity(groups.len() + 1);
    for (group, program) in groups.iter().zip(&programs) {
        let (first, last) = (&group[0], &group[group.len() - 1]);
        let lsda = (first.object.actions.is_some()).then_some(start + tables.len() as u64);
        add_exception_table(placement, first, &mut tables, start)?;
        fdes.push(NewFde {
            start: first.lead.start,
            size: (last.end() - first.lead.start) as u32,
            program,
            personality: first.object.personality,
            lsda,
        });
    }
    if fdes.is_empty() {
        return Some(Vec::new());
    }
    fdes.extend(placement.setting.runtime_frame);
    fdes.extend(far.into_iter().flat_map(FarPatches::entries));
    let changed = (far.map(|it| &it.old_frames)).or(joined.as_ref().map(|it| &it.frames));
    let patched = match changed {
        Some(bytes) => Some(placement.program.frames.patched(bytes)?),
        None => None,
    };
    // libdw uses the search table only if its section comes first.
    let (old, tables_end) = (
        patched.as_ref().unwrap_or(&placement.program.frames),
        start + tables.len() as u64,
    );
    let header_address = tables_end.next_multiple_of(4);
    let frames_address = (header_address + index_size(old, fdes.len())).next_multiple_of(8);
    let frames = write_frames(old, fdes.into_iter(), frames_address)?;
    let (frames, header) = frames.finish(header_address)?;
    Some(vec![
        NewSection::constant(tables_name, start, 1, tables),
        NewSection::constant(".eh_frame_hdr", header_address, 4, header),
        NewSection::constant(".eh_frame", frames_address, 8, frames),
    ])
}

/// By address.
fn placed_fragments<'p>(placement: &'p Placement) -> Vec<Placed<'p>> {
    let place = |&(index, number): &(u32, u32)| {
        let (index, number) = (index as usize, number as usize);
        let (object, address) = (
            &placement.objects[index],
            placement.fragments[index][number],
        );
        let fragment = &object.fragments[number];
        // A function's start is where its entry does, for tools that have no symbols.
        let may_hide_start =
            fragment.temperature != Temperature::Hot || placement.setting.is_compact;
        Placed {
            index,
            object,
            fragment,
            lead: address - u64::from(placement.lead(index, number))..address,
            needs_gap: placement.needs_gap(index, number),
            may_share: may_hide_start
                && object.personality.is_none()
                && object.actions.is_none()
                && (fragment.frame_program.as_ref()).is_some_and(FrameProgram::can_be_followed),
        }
    };
    let mut fragments: Vec<_> = placement.setting.order.par_iter().map(place).collect();
    fragments.par_sort_unstable_by_key(|placed| placed.lead.start);
    fragments
}

/// The fragments of each entry.
fn groups<'f, 'p>(mut rest: &'f [Placed<'p>]) -> Vec<&'f [Placed<'p>]> {
    let mut groups = Vec::new();
    while let [first, later @ ..] = rest {
        let joins = |next: &&Placed| {
            first.may_share
                && next.may_share
                && !next.needs_gap
                && next.fragment.temperature == first.fragment.temperature
                && next.end() - first.lead.start <= LARGEST_SHARED
        };
        let others = later.iter().take(MOST_SHARERS - 1).take_while(joins);
        let group;
        (group, rest) = rest.split_at(1 + others.count());
        groups.extend(first.fragment.frame_program.is_some().then_some(group));
    }
    groups
}

fn join(group: &[Placed]) -> Vec<u8> {
    let offset = |address: u64| (address - group[0].lead.start) as u32;
    let parts = group.iter().filter_map(|placed| {
        let lead = offset(placed.lead.start)..offset(placed.lead.end);
        Some((lead, placed.fragment.frame_program.as_ref()?))
    });
    FrameProgram::join(parts)
}

/// Appends the fragment's table, if it needs one, to `tables`, which are loaded at `base`.
fn add_exception_table(
    placement: &Placement,
    placed: &Placed,
    tables: &mut Vec<u8>,
    base: u64,
) -> Option<()> {
    let Some(actions) = &placed.object.actions else {
        return Some(());
    };
    let lead = (placed.lead.end - placed.lead.start) as u32;
    let call_sites = (placed.fragment.call_sites.iter()).map(|(code, handler)| NewCallSite {
        code: code.start + lead..code.end + lead,
        landing_pad: (handler.landing_pad).map(|pad| placement.resolve(placed.index, pad)),
        action: handler.action,
    });
    let table = NewLsda {
        start: placed.lead.start,
        call_sites: call_sites.collect(),
        actions,
    };
    table.write(tables, base)
}
