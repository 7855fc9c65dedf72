//! Looks up the unwind row and the exception handler of any address.

use std::collections::BTreeMap;
use std::ops::Range;

use gimli::UnwindContext;

use super::Checked;
use super::frames::{Frame, FrameIndex};
use super::rows::RowBasis;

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
    /// Those seen in the current function, by their starts.
    frames: BTreeMap<u64, Frame>,
}

impl Handling {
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
            frames: BTreeMap::new(),
        }
    }

    pub fn forget_frames(&mut self) {
        self.frames.clear();
    }

    fn known_frame(&self, address: u64) -> Option<&Frame> {
        let (_, frame) = self.frames.range(..=address).next_back()?;
        frame.code.contains(&address).then_some(frame)
    }

    /// Those of the code that shares an unwind entry with `address`.
    pub fn landing_pads(&mut self, address: u64) -> Checked<Vec<u64>> {
        self.at(address)?;
        let frames = self.known_frame(address).into_iter();
        let sites = frames.flat_map(|frame| frame.call_sites.iter().flatten());
        Ok(sites.filter_map(|site| site.landing_pad).collect())
    }

    pub fn at(&mut self, address: u64) -> Checked<Unwinding> {
        let passes_through = Handling::Unwind {
            landing_pad: None,
            actions: 0,
        };
        if self.known_frame(address).is_none() {
            let Some(frame) = self.index.frame_at(address, &mut self.context)? else {
                return Ok(Unwinding {
                    code: address..self.index.next_start(address).unwrap_or(u64::MAX),
                    row: None,
                    basis: RowBasis::default(),
                    personality: None,
                    handling: passes_through,
                });
            };
            self.frames.insert(frame.code.start, frame);
        }
        let frame = (self.known_frame(address))
            .ok_or_else(|| format!("the unwind entries around {address:#x} overlap"))?;
        let next = frame.rows.partition_point(|row| row.start <= address);
        let (row, later) = (frame.rows[..next].last(), frame.rows.get(next));
        let mut code = row.map_or(frame.code.start, |row| row.start)
            ..later.map_or(frame.code.end, |later| later.start.min(frame.code.end));
        let mut handling = passes_through;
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
