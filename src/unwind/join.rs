//! Makes the input's unwind tables smaller, by joining the entries of neighbouring functions.
//!
//! An entry and its line in the search table take 25 bytes before they say anything. A joined one has its members'
//! instructions in turn, and goes back to the first state between them. Their exception tables become one too.
//!
//! Only code with the same personality routine, or none, is joined. A process may hold two unwinders, and a routine that
//! was linked with one crashes if the other calls it.

use std::ops::Range;

use rayon::prelude::*;

use super::frames::{Cie, Fde, Frames};
use super::interpreter::Run;
use super::lsda::{Actions, Lsda};
use super::opcodes::{REMEMBER_STATE, RESTORE_STATE, UNDEFINED};
use super::pointer::Encoding;
use super::write_frames::close_entry;
use super::write_lsda::{NewCallSite, NewLsda};
use super::write_rows::advance;
use crate::base::bytes::Append;

/// An unwinder reads an entry from its start, so one that is joined stays short.
const MOST_MEMBERS: usize = 16;
const LONGEST_PROGRAM: usize = 512;
/// Offsets in so much code take two bytes in an exception table.
const LARGEST_WITH_TABLE: u64 = 1 << 14;

/// What the rest of the file allows.
pub struct Joining<'j, 'a> {
    /// Whether an entry's bounds may be hidden.
    pub may_hide: &'j (dyn Fn(&Fde) -> bool + Sync),
    pub is_padding: &'j (dyn Fn(Range<u64>) -> bool + Sync),
    /// Whether a pointer may hold this address.
    pub is_pointed_at: &'j (dyn Fn(u64) -> bool + Sync),
    /// By entry, if all exception tables are to be written anew. If not, an entry that has one stays apart.
    pub tables: Option<&'j [Option<Lsda<'a>>]>,
}

struct Member<'m, 'a> {
    fde: &'m Fde<'a>,
    cie: &'m Cie<'a>,
    table: Option<&'m Lsda<'a>>,
    /// `None` if it stays apart.
    run: Option<Run<'a>>,
    /// Its start may then be a coroutine's first return address. An unwinder looks up the byte before that, so padding
    /// there must still end the stack.
    is_pointed_at: bool,
}

struct Group<'m, 'a> {
    members: &'m [Member<'m, 'a>],
    actions: Option<Actions<'a>>,
    program_size: usize,
}

impl<'a> Frames<'a> {
    /// The section with its entries joined, for the same address. New exception tables are appended to `tables`, which are
    /// loaded at `base`. `None` if entries overlap, or a pointer can't be written.
    pub fn joined(
        &self,
        joining: &Joining<'_, 'a>,
        tables: &mut Vec<u8>,
        base: u64,
    ) -> Option<Vec<u8>> {
        let members = self.members(joining);
        if !members.is_sorted_by(|a, b| a.end() <= b.fde.start) {
            return None;
        }
        let mut out = Vec::new();
        let cies = self.cies.iter().map(|cie| self.copy_cie(cie, &mut out));
        let cies: Vec<_> = cies.collect::<Option<_>>()?;
        let mut rest = &members[..];
        while !rest.is_empty() {
            let group = Group::first_of(rest, joining);
            rest = &rest[group.members.len()..];
            let first = group.members[0].fde;
            let mut lsda = first.lsda;
            if let Some(actions) = &group.actions {
                lsda = Some(base + tables.len() as u64);
                group.table(actions).write(tables, base)?;
            }
            group.write(&mut out, self, cies[first.cie as usize], lsda)?;
        }
        Some(out)
    }

    /// By address.
    fn members<'m>(&'m self, joining: &Joining<'m, 'a>) -> Vec<Member<'m, 'a>> {
        let member = |(index, fde): (usize, &'m Fde<'a>)| {
            let table = joining.tables.and_then(|it| it[index].as_ref());
            let may_join = self.personality(fde).is_some() == table.is_some()
                && fde.lsda.is_some() == table.is_some()
                && (joining.may_hide)(fde);
            Member {
                fde,
                cie: &self.cies[fde.cie as usize],
                table,
                is_pointed_at: may_join && (joining.is_pointed_at)(fde.start),
                run: may_join.then(|| self.run(fde)).flatten(),
            }
        };
        let live = (self.fdes.par_iter().enumerate()).filter(|(_, fde)| fde.is_live());
        let mut members: Vec<_> = live.map(member).collect();
        members.par_sort_unstable_by_key(|member| member.fde.start);
        members
    }

    /// Gives its offset in `out`.
    fn copy_cie(&self, cie: &Cie, out: &mut Vec<u8>) -> Option<usize> {
        let (start, old) = (out.len(), cie.offset as usize);
        let end = cie.instructions.address() as usize + cie.instructions.rest().len();
        out.extend(&self.bytes[old..end]);
        let later = &self.pointers[self.pointers.partition_point(|it| it.0 < cie.offset)..];
        for &(offset, encoding, target) in later.iter().take_while(|it| (it.0 as usize) < end) {
            let offset = start + (offset as usize - old);
            encoding.write(&mut out[offset..], self.address + offset as u64, target)?;
        }
        Some(start)
    }
}

impl Member<'_, '_> {
    fn end(&self) -> u64 {
        self.fde.start + self.fde.size
    }
}

impl Cie<'_> {
    /// Whether an entry's instructions mean the same after either.
    fn is_like(&self, other: &Self) -> bool {
        let [own, others] = [self, other].map(|cie| {
            let bytes = cie.instructions.rest();
            let padding = bytes.iter().rev().take_while(|&&byte| byte == 0).count();
            let factors = (cie.code_factor, cie.data_factor);
            (cie.personality, factors, &bytes[..bytes.len() - padding])
        });
        own == others
    }
}

impl<'m, 'a> Group<'m, 'a> {
    fn first_of(all: &'m [Member<'m, 'a>], joining: &Joining) -> Self {
        let mut group = Self {
            members: &all[..1],
            actions: all[0].table.map(|table| table.actions.clone()),
            program_size: all[0].fde.instructions.rest().len(),
        };
        for count in 2..=all.len().min(MOST_MEMBERS) {
            match group.longer(&all[..count], joining) {
                Some(longer) => group = longer,
                None => break,
            }
        }
        group
    }

    /// `members` are its own and one more.
    fn longer(&self, members: &'m [Member<'m, 'a>], joining: &Joining) -> Option<Self> {
        let [last, next] = members.last_chunk()?;
        let (_, run) = last.run.as_ref().zip(next.run.as_ref())?;
        let program_size = self.program_size + run.bytes.len();
        let actions = match self.actions.as_ref().zip(next.table) {
            Some((actions, table)) => Some(actions.clone().union(table.actions.clone())?),
            None => None,
        };
        let size = next.end() - members[0].fde.start;
        let fits = program_size <= LONGEST_PROGRAM
            && size
                <= actions
                    .as_ref()
                    .map_or(i32::MAX as u64, |_| LARGEST_WITH_TABLE)
            && last.cie.is_like(next.cie)
            && [last.fde.size, next.fde.start - last.end()]
                .iter()
                .all(|it| it.is_multiple_of(next.cie.code_factor))
            && (joining.is_padding)(last.end()..next.fde.start);
        fits.then_some(Self {
            members,
            actions,
            program_size,
        })
    }

    fn code(&self) -> Range<u64> {
        self.members[0].fde.start..self.members[self.members.len() - 1].end()
    }

    /// Each member, after the padding before it.
    fn with_padding(&self) -> impl Iterator<Item = (Range<u64>, &Member<'m, 'a>)> {
        let mut end = self.code().start;
        (self.members.iter())
            .map(move |it| (std::mem::replace(&mut end, it.end())..it.fde.start, it))
    }

    fn table<'t>(&self, actions: &'t Actions<'t>) -> NewLsda<'t> {
        let (start, mut call_sites) = (self.code().start, Vec::<NewCallSite>::new());
        let offset = |address: u64| (address - start) as u32;
        let mut add = |code: Range<u64>, landing_pad, action, is_needed| {
            let code = offset(code.start)..offset(code.end);
            let goes_on = |last: &&mut NewCallSite| {
                (last.code.end, last.landing_pad, last.action) == (code.start, landing_pad, action)
            };
            match call_sites.last_mut().filter(goes_on) {
                Some(last) => last.code.end = code.end,
                None if is_needed => call_sites.push(NewCallSite {
                    code,
                    landing_pad,
                    action,
                }),
                None => {}
            }
        };
        for (padding, member) in self.with_padding() {
            // An exception can't pass through code that a table leaves out.
            let ends_stack = member.is_pointed_at && !padding.is_empty();
            add(padding, None, 0, ends_stack);
            for site in member.table.iter().flat_map(|it| &it.call_sites) {
                add(site.code.clone(), site.landing_pad, site.action, true);
            }
        }
        NewLsda {
            start,
            call_sites,
            actions,
        }
    }

    /// `out` takes the place of `old`, and has the first member's CIE at the offset `cie`.
    fn write(&self, out: &mut Vec<u8>, old: &Frames, cie: usize, lsda: Option<u64>) -> Option<()> {
        let (start, code, base) = (out.len(), self.code(), old.address);
        let &Cie {
            has_augmentation,
            address_encoding,
            lsda_encoding,
            ..
        } = self.members[0].cie;
        out.put_u32(0);
        out.put_u32((start + 4 - cie) as u32);
        address_encoding.append(out, base, code.start)?;
        (address_encoding.of_number()).append(out, base, code.end - code.start)?;
        if lsda_encoding != Encoding::OMITTED {
            out.push(lsda_encoding.size()? as u8);
            lsda_encoding.append(out, base, lsda.unwrap_or(0))?;
        } else if has_augmentation {
            out.push(0);
        }
        match self.members {
            [only] => out.extend(only.fde.instructions.rest()),
            _ => self.write_program(out, old.abi.return_column)?,
        }
        close_entry(out, start);
        Some(())
    }

    fn write_program(&self, out: &mut Vec<u8>, return_column: u8) -> Option<()> {
        let (code, code_factor) = (self.code(), self.members[0].cie.code_factor);
        let (mut address, mut is_remembered) = (code.start, false);
        let mut add = |part: Range<u64>, run: &Run| {
            if part.is_empty() || (run.bytes.is_empty() && !is_remembered) {
                return;
            }
            advance(out, ((part.start - address) / code_factor) as u32);
            out.extend(is_remembered.then_some(RESTORE_STATE));
            is_remembered = run.changes_row && part.end < code.end;
            out.extend(is_remembered.then_some(REMEMBER_STATE));
            out.extend(run.bytes);
            address = run.last_start;
        };
        for (padding, member) in self.with_padding() {
            let end_of_stack = Run {
                bytes: &[UNDEFINED, return_column],
                last_start: padding.start,
                changes_row: true,
            };
            if member.is_pointed_at {
                add(padding, &end_of_stack);
            }
            add(member.fde.start..member.end(), member.run.as_ref()?);
        }
        Some(())
    }
}
