//! Decodes either file at any address, and says what an unwinder would find there.

use std::collections::BTreeMap;
use std::ops::Range;

use gimli::UnwindContext;
use iced_x86::{Decoder, DecoderOptions, Instruction};

use super::Checked;
use super::frames::{Frame, FrameIndex, RowBasis};
use super::image::Image;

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
#[derive(Clone)]
pub struct Unwinding {
    pub code: Range<u64>,
    /// `None` if no entry covers the range.
    pub row: Option<u64>,
    pub basis: RowBasis,
    pub personality: Option<gimli::Pointer>,
    pub handling: Handling,
}

pub struct Side<'a> {
    pub image: &'a Image<'a>,
    index: &'a FrameIndex<'a>,
    /// Over one segment, and that segment's addresses.
    decoder: Decoder<'a>,
    decoded: Range<u64>,
    code: &'a [u8],
    context: Box<UnwindContext<usize>>,
    /// Those seen in the current function, by their starts.
    frames: BTreeMap<u64, Frame>,
}

impl<'a> Side<'a> {
    pub fn new(image: &'a Image<'a>, index: &'a FrameIndex<'a>) -> Self {
        Self {
            image,
            index,
            decoder: Decoder::new(64, &[], DecoderOptions::NONE),
            decoded: 0..0,
            code: &[],
            context: Box::default(),
            frames: BTreeMap::new(),
        }
    }

    pub fn forget_frames(&mut self) {
        self.frames.clear();
    }

    /// `None` outside the segment that was last decoded.
    #[inline]
    pub fn bytes(&self, address: u64, size: usize) -> Option<&'a [u8]> {
        self.code
            .get(address.checked_sub(self.decoded.start)? as usize..)?
            .get(..size)
    }

    /// An invalid instruction where there is no code.
    #[inline]
    pub fn decode(&mut self, address: u64) -> Instruction {
        if !self.decoded.contains(&address) {
            let Some(load) = self
                .image
                .load_at(address)
                .filter(|_| self.image.is_code(address))
            else {
                return Instruction::default();
            };
            self.decoded = load.p_vaddr..load.p_vaddr + load.p_filesz;
            self.code = self.image.from(load.p_vaddr);
            self.decoder = Decoder::new(64, self.code, DecoderOptions::NONE);
        }
        self.decoder.set_ip(address);
        match self
            .decoder
            .set_position((address - self.decoded.start) as usize)
        {
            Ok(()) => self.decoder.decode(),
            Err(_) => Instruction::default(),
        }
    }

    fn known_frame(&self, address: u64) -> Option<&Frame> {
        let (_, frame) = self.frames.range(..=address).next_back()?;
        frame.code.contains(&address).then_some(frame)
    }

    /// Those of the code that shares an unwind entry with `address`.
    pub fn landing_pads(&mut self, address: u64) -> Checked<Vec<u64>> {
        self.unwinding(address)?;
        let frames = self.known_frame(address).into_iter();
        let sites = frames.flat_map(|frame| frame.call_sites.iter().flatten());
        Ok(sites.filter_map(|site| site.landing_pad).collect())
    }

    pub fn unwinding(&mut self, address: u64) -> Checked<Unwinding> {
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
        let next = frame.rows.partition_point(|&(start, _)| start <= address);
        let (start, row) = frame.rows[..next].last().copied().unzip();
        let mut code = start.unwrap_or(frame.code.start)
            ..frame
                .rows
                .get(next)
                .map_or(frame.code.end, |&(start, _)| start.min(frame.code.end));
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
            row,
            basis: frame.bases[..next].last().copied().unwrap_or_default(),
            personality: frame.personality,
            handling,
        })
    }
}
