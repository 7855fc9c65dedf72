//! Where on the chip an SPM value was counted.

use std::fmt::Write;

use rustc_hash::FxHashSet;

use super::{Profile, Series};

/// `None` is a dimension that the counter lacks on its agent, which is never the same as index 0.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, serde::Serialize)]
pub struct Location {
    pub xcc: Option<u32>,
    pub shader_engine: Option<u32>,
    pub shader_array: Option<u32>,
    pub wgp: Option<u32>,
    pub instance: Option<u32>,
}

impl Location {
    /// Decodes `(wgp << 24) | (sa << 16) | se`. A negative value marks a global counter, which has
    /// none of the three.
    pub fn from_packed_shader_engine(packed: i32) -> Self {
        let Ok(packed) = u32::try_from(packed) else {
            return Self::default();
        };
        Self {
            shader_engine: Some(packed & 0xffff),
            shader_array: Some(packed >> 16 & 0xff),
            wgp: Some(packed >> 24),
            ..Self::default()
        }
    }

    /// A negative index, be it written as a signed or an unsigned number, is an absent dimension.
    pub(super) fn index(stored: i64) -> Option<u32> {
        i32::try_from(stored).ok()?.try_into().ok()
    }

    /// Splits rocprofiler-sdk's counter instance id into the counter's id and a location.
    ///
    /// The id holds 0 for a dimension that is absent, so the caller must clear those that the
    /// counter's dimension list lacks.
    pub fn from_instance_id(id: u64) -> (u64, Self) {
        let field = |shift: u32| Some((id >> shift & 0x3f) as u32);
        let location = Self {
            xcc: field(0),
            shader_engine: field(12),
            shader_array: field(24),
            wgp: field(30),
            instance: field(36),
        };
        (id >> 48, location)
    }

    /// The field for a dimension, under the names that rocprofv3's JSON and CSV use.
    pub(super) fn dimension(&mut self, name: &str) -> Option<&mut Option<u32>> {
        let name = name.trim().to_ascii_uppercase();
        Some(match name.strip_prefix("DIMENSION_").unwrap_or(&name) {
            "XCC" => &mut self.xcc,
            "SE" | "SHADER_ENGINE" => &mut self.shader_engine,
            "SA" | "SHADER_ARRAY" => &mut self.shader_array,
            "WGP" => &mut self.wgp,
            "INSTANCE" => &mut self.instance,
            _ => return None,
        })
    }

    /// The counter's name as AMD's converter spells it in CSV. The `short` form, that of rocpd
    /// 3.0.3 and 3.0.4, is used only where it loses nothing.
    pub fn label(&self, counter: &str, short: bool) -> String {
        let (xcc, instance) = (("XCC", self.xcc), ("Instance", self.instance));
        let engine = ("SE", self.shader_engine);
        let (array, wgp) = (("SA", self.shader_array), ("WGP", self.wgp));
        let dimensions = if short && self.shader_array.is_none() && self.wgp.is_none() {
            &[xcc, engine, instance][..]
        } else {
            &[xcc, instance, engine, array, wgp]
        };
        let mut label = counter.to_owned();
        for (position, (name, index)) in dimensions.iter().enumerate() {
            let separator = if position == 0 { "[" } else { ", " };
            let index = index.map(|index| index.to_string()).unwrap_or_default();
            let _ = write!(label, "{separator}{name}: {index}");
        }
        label + "]"
    }

    /// The reverse of [`Location::label`]: the counter, its location, and whether the form is short.
    pub(super) fn parse_label(label: &str) -> Option<(&str, Self, bool)> {
        let (counter, dimensions) = label.strip_suffix(']')?.rsplit_once('[')?;
        let mut location = Self::default();
        let mut count = 0;
        for dimension in dimensions.split(',') {
            let (name, index) = dimension.split_once(':')?;
            *location.dimension(name)? = match index.trim() {
                "" => None,
                index => Self::index(index.parse().ok()?),
            };
            count += 1;
        }
        Some((counter, location, count <= 3))
    }
}

/// Older profilers had one field for the shader engine, and packed the array and the WGP into it.
/// The number has found its way into every format. A plain engine number would unpack to array 0
/// and WGP 0, so a counter is taken to be packed only if one of its numbers is too large for that.
pub(super) fn unpack_shader_engines(profile: &mut Profile) {
    let key = |series: &Series| (series.agent, &profile.counters[series.counter.index()].name);
    let is_packed = |series: &Series| series.location.shader_engine > Some(0xffff);
    let packed: FxHashSet<_> = profile
        .series
        .iter()
        .filter(|it| is_packed(it))
        .map(key)
        .collect();
    for series in &mut profile.series {
        let Location {
            xcc,
            instance,
            shader_array,
            wgp,
            ..
        } = series.location;
        if let Some(engine) = series.location.shader_engine
            && (is_packed(series)
                || (shader_array.or(wgp).is_none() && packed.contains(&key(series))))
        {
            let unpacked = Location::from_packed_shader_engine(engine.cast_signed());
            series.location = Location {
                xcc,
                instance,
                ..unpacked
            };
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(indices: [i32; 5]) -> Location {
        let [xcc, shader_engine, shader_array, wgp, instance] =
            indices.map(|index| u32::try_from(index).ok());
        Location {
            xcc,
            shader_engine,
            shader_array,
            wgp,
            instance,
        }
    }

    #[test]
    fn packed_shader_engine() {
        let decode = Location::from_packed_shader_engine;
        assert_eq!(decode(0x0201_0003), at([-1, 3, 1, 2, -1]));
        assert_eq!(decode(4), at([-1, 4, 0, 0, -1]));
        assert_eq!(decode(-1), Location::default());
        assert_eq!(decode(i32::MIN), Location::default());
    }

    #[test]
    fn instance_id() {
        let decode = Location::from_instance_id;
        assert_eq!(decode(281_476_067_233_792), (1, at([0, 1, 1, 1, 0])));
        assert_eq!(decode(563_018_672_898_048), (2, at([0, 0, 0, 0, 1])));
        let agent_bits = 0x3f << 18;
        assert_eq!(decode(7 << 48 | agent_bits | 63), (7, at([63, 0, 0, 0, 0])));
    }

    #[test]
    fn labels_keep_absent_apart_from_zero() {
        for (indices, short, label) in [
            (
                [-1, 0, 1, 2, 0],
                false,
                "C[XCC: , Instance: 0, SE: 0, SA: 1, WGP: 2]",
            ),
            (
                [0, -1, -1, -1, 0],
                false,
                "C[XCC: 0, Instance: 0, SE: , SA: , WGP: ]",
            ),
            ([1, 0, -1, -1, 0], true, "C[XCC: 1, SE: 0, Instance: 0]"),
        ] {
            assert_eq!(at(indices).label("C", short), label);
            assert_eq!(
                Location::parse_label(label),
                Some(("C", at(indices), short))
            );
        }
        assert_eq!(Location::parse_label("TCC_HIT[3]"), None);
    }
}
