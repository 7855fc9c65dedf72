//! Looks up the unwind row and the exception handler of any address.

use std::collections::BTreeMap;
use std::ops::Range;

use gimli::UnwindContext;

use super::Checked;
use super::frames::{Frame, FrameIndex};
use super::rows::{Row, RowBasis};

/// What exceptions do at an address.
#[derive(Clone, Copy, PartialEq)]
pub enum Handling {
    /// The table leaves it out, so the program ends.
    Terminate,
    Unwind {
        landing_pad: Option<u64>,
        actions: u64,
    },
}

/// The unwind state of a range of addresses.
pub struct Unwinding {
    pub code: Range<u64>,
    /// `None` if no entry covers the range.
    pub row: Option<u64>,
    pub basis: RowBasis,
    pub personality: Option<gimli::Pointer>,
    pub handling: Handling,
}

pub struct Unwinder<'a> {
    index: &'a FrameIndex<'a>,
    context: Box<UnwindContext<usize>>,
    /// Those seen in the current function, and their indexes by their starts.
    frames: Vec<Frame>,
    starts: BTreeMap<u64, usize>,
    /// The next question is mostly near the last. This is its frame, that frame's code, and how many rows had started.
    current: usize,
    covered: Range<u64>,
    rows_before: usize,
}

impl Handling {
    pub const PASSES_THROUGH: Self = Self::Unwind {
        landing_pad: None,
        actions: 0,
    };

    pub fn landing_pad(self) -> Option<u64> {
        match self {
            Self::Terminate => None,
            Self::Unwind { landing_pad, .. } => landing_pad,
        }
    }
}

impl<'a> Unwinder<'a> {
    pub fn new(index: &'a FrameIndex<'a>) -> Self {
        Self {
            index,
            context: Box::default(),
            frames: Vec::new(),
            starts: BTreeMap::new(),
            current: 0,
            covered: 0..0,
            rows_before: 0,
        }
    }

    pub fn forget_frames(&mut self) {
        self.frames.clear();
        self.starts.clear();
        self.covered = 0..0;
    }

    /// Makes the frame that covers `address` the current one, if there is one.
    fn turn_to(&mut self, address: u64) -> Checked<bool> {
        if self.covered.contains(&address) {
            return Ok(true);
        }
        let known = self.starts.range(..=address).next_back().map(|it| *it.1);
        self.current = match known.filter(|&it| self.frames[it].code.contains(&address)) {
            Some(known) => known,
            None => {
                let Some(frame) = self.index.frame_at(address, &mut self.context)? else {
                    return Ok(false);
                };
                self.starts.insert(frame.code.start, self.frames.len());
                self.frames.push(frame);
                self.frames.len() - 1
            }
        };
        // Of entries that overlap, the later one counts.
        let next = self.starts.range(address..).find(|it| *it.0 > address);
        let code = &self.frames[self.current].code;
        self.covered = code.start..next.map_or(code.end, |it| code.end.min(*it.0));
        Ok(true)
    }

    #[inline]
    pub fn at(&mut self, address: u64) -> Checked<Unwinding> {
        if !self.turn_to(address)? {
            return Ok(Unwinding {
                code: address..self.index.next_start(address).unwrap_or(u64::MAX),
                row: None,
                basis: RowBasis::default(),
                personality: None,
                handling: Handling::PASSES_THROUGH,
            });
        }
        let frame = &self.frames[self.current];
        let has_started = |row: &Row| row.start <= address;
        let is_next = |&next: &usize| {
            (frame.rows.get(next.wrapping_sub(1))).is_some_and(has_started)
                && !frame.rows.get(next).is_some_and(has_started)
        };
        let next = ((self.rows_before..).take(2).find(is_next))
            .unwrap_or_else(|| frame.rows.partition_point(has_started));
        self.rows_before = next;
        let (row, later) = (frame.rows[..next].last(), frame.rows.get(next));
        let mut code = row.map_or(frame.code.start, |row| row.start)
            ..later.map_or(frame.code.end, |later| later.start.min(frame.code.end));
        let mut handling = Handling::PASSES_THROUGH;
        if let Some(sites) = &frame.call_sites {
            let next = sites.partition_point(|site| site.code.end <= address);
            let bounds = match sites.get(next) {
                Some(site) if site.code.start <= address => {
                    handling = Handling::Unwind {
                        landing_pad: site.landing_pad,
                        actions: site.actions,
                    };
                    site.code.clone()
                }
                later => {
                    handling = Handling::Terminate;
                    sites[..next].last().map_or(0, |site| site.code.end)
                        ..later.map_or(u64::MAX, |site| site.code.start)
                }
            };
            code = code.start.max(bounds.start)..code.end.min(bounds.end);
        }
        Ok(Unwinding {
            code,
            row: row.map(|row| row.hash),
            basis: row.map(|row| row.basis).unwrap_or_default(),
            personality: frame.personality,
            handling,
        })
    }
}
