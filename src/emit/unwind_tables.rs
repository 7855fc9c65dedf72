//! The exception tables and unwind entries of the placed fragments.

use super::far_patches::FarPatches;
use super::place::Placement;
use crate::unwind::{NewCallSite, NewFde, NewLsda, index_size, write_frames};
use crate::write::NewSection;

/// The sections, from `start` on. `None` if a pointer can't reach its target.
pub fn unwind_sections(
    placement: &Placement,
    start: u64,
    far: Option<&FarPatches>,
) -> Option<Vec<NewSection>> {
    let mut tables = Vec::new();
    let mut fdes = Vec::new();
    for (index, object) in placement
        .objects
        .iter()
        .enumerate()
        .filter(|(_, object)| object.shares_copy_of.is_none())
    {
        for (number, fragment) in object.fragments.iter().enumerate() {
            let Some(program) = &fragment.frame_program else {
                continue;
            };
            let lead = placement.lead(index, number);
            let address = placement.fragments[index][number] - u64::from(lead);
            let mut lsda = None;
            if let Some(actions) = &object.actions {
                let call_sites = fragment
                    .call_sites
                    .iter()
                    .map(|(code, handler)| NewCallSite {
                        code: code.start + lead..code.end + lead,
                        landing_pad: handler.landing_pad.map(|pad| placement.resolve(index, pad)),
                        action: handler.action,
                    });
                lsda = Some(start + tables.len() as u64);
                NewLsda {
                    start: address,
                    call_sites: call_sites.collect(),
                    actions,
                }
                .write(&mut tables, start)?;
            }
            fdes.push(NewFde {
                start: address,
                size: lead + fragment.size(),
                lead,
                program,
                personality: object.personality,
                lsda,
            });
        }
    }
    if fdes.is_empty() {
        return Some(Vec::new());
    }
    fdes.extend(placement.setting.runtime_frame);
    fdes.extend(far.into_iter().flat_map(FarPatches::entries));
    let patched = far.and_then(|it| placement.program.frames.patched(&it.old_frames));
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
        NewSection::constant(".gcc_except_table.rbolt", start, 1, tables),
        NewSection::constant(".eh_frame_hdr", header_address, 4, header),
        NewSection::constant(".eh_frame", frames_address, 8, frames),
    ])
}
