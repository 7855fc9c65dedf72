//! Writes the exception table of one fragment.

use std::ops::Range;

use super::lsda::Actions;
use super::pointer::Encoding;
use crate::base::bytes::Append;

pub struct NewLsda<'p> {
    pub start: u64,
    pub call_sites: Vec<NewCallSite>,
    pub actions: &'p Actions<'p>,
}

pub struct NewCallSite {
    /// Offsets in the fragment.
    pub code: Range<u32>,
    pub landing_pad: Option<u64>,
    pub action: u32,
}

impl NewLsda<'_> {
    /// Appends the table to `out`, which is loaded at `base`. `None` if a pointer can't reach its target.
    pub fn write(&self, out: &mut Vec<u8>, base: u64) -> Option<()> {
        // Pads may lie in any fragment. Their offsets are unsigned and 0 means none, so the base goes below them all.
        let lowest_pad = self
            .call_sites
            .iter()
            .filter_map(|site| site.landing_pad)
            .min();
        let pad_base = match lowest_pad {
            Some(pad) if pad <= self.start || pad - self.start >= 1 << 14 => {
                out.push(Encoding::RELATIVE_32.0);
                Encoding::RELATIVE_32.append(out, base, pad - 1)?;
                pad - 1
            }
            _ => {
                out.push(Encoding::OMITTED.0);
                self.start
            }
        };
        let mut table = Vec::new();
        for site in &self.call_sites {
            table.put_uleb(site.code.start.into());
            table.put_uleb(site.code.len() as u64);
            table.put_uleb(site.landing_pad.map_or(0, |pad| pad - pad_base));
            table.put_uleb(site.action.into());
        }
        let mut body = vec![Encoding::ULEB128.0];
        body.put_counted_bytes(&table);

        let actions = self.actions;
        let has_actions = self.call_sites.iter().any(|site| site.action != 0);
        if has_actions {
            body.extend(actions.records);
        }
        if !has_actions || actions.type_encoding == Encoding::OMITTED {
            out.push(Encoding::OMITTED.0);
            out.extend(body);
            return Some(());
        }
        out.push(actions.type_encoding.0);
        out.put_uleb((body.len() + actions.types.len() * actions.type_encoding.size()?) as u64);
        out.extend(body);
        for &address in actions.types.iter().rev() {
            actions.type_encoding.append(out, base, address)?;
        }
        out.extend(actions.specifications);
        Some(())
    }
}
