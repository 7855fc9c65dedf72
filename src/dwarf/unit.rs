//! Reads units, abbreviations and attributes, keeping the place of each so that it can be overwritten.

use std::ops::Range;

use gimli::constants::*;

use super::edits::{Outcome, Problem};
use crate::base::bytes::{Append, Cursor, number};

pub const DAMAGED_ENTRY: Problem = Problem::new("a damaged entry in .debug_info");
const DAMAGED_TABLE: Problem = Problem::new("a damaged table in .debug_abbrev");

/// A cursor whose addresses are offsets in `section`.
pub fn cursor_at(section: &[u8], offset: u64) -> Option<Cursor<'_>> {
    let rest = section.get(usize::try_from(offset).ok()?..)?;
    Some(Cursor::new(rest, offset))
}

/// What follows a length, and the size of offsets in it.
pub fn take_contribution<'a>(cursor: &mut Cursor<'a>) -> Option<(Cursor<'a>, u8)> {
    let (length, offset_size) = match cursor.u32()? {
        u32::MAX => (cursor.u64()?, 8),
        length => (length.into(), 4),
    };
    Some((cursor.split(length)?, offset_size))
}

pub fn take_number(cursor: &mut Cursor, size: u8) -> Option<u64> {
    cursor.take(size.into()).map(number)
}

#[derive(Clone, Copy)]
pub struct Unit<'a> {
    pub offset: u64,
    pub version: u16,
    pub offset_size: u8,
    pub is_type_unit: bool,
    pub split_id: Option<u64>,
    pub abbreviations: u64,
    /// Where the header gives `abbreviations`.
    pub abbreviations_field: u64,
    pub entries: Cursor<'a>,
}

impl<'a> Unit<'a> {
    /// Nothing follows a unit whose length is wrong.
    pub fn all_from(section: &'a [u8], offset: u64) -> impl Iterator<Item = Outcome<Self>> {
        let mut next = cursor_at(section, offset);
        std::iter::from_fn(move || {
            let mut cursor = next.filter(|cursor| !cursor.is_empty())?;
            let offset = cursor.address();
            next = take_contribution(&mut cursor).map(|_| cursor);
            Some(Self::at(section, offset))
        })
    }

    pub fn at(section: &'a [u8], offset: u64) -> Outcome<Self> {
        let found = cursor_at(section, offset).and_then(|mut rest| take_contribution(&mut rest));
        let (content, offset_size) =
            found.ok_or(Problem::new("a truncated unit in .debug_info"))?;
        Self::parse(offset, content, offset_size)
    }

    fn parse(offset: u64, mut cursor: Cursor<'a>, offset_size: u8) -> Outcome<Self> {
        let version = cursor.u16().ok_or(DAMAGED_ENTRY)?;
        if !(2..=5).contains(&version) {
            return Err(format!("DWARF version {version}").into());
        }
        let mut parse = || {
            let (kind, mut address_size) = match version {
                5 => (DwUt(cursor.u8()?), cursor.u8()?),
                _ => (DW_UT_compile, 0),
            };
            let abbreviations_field = cursor.address();
            let abbreviations = take_number(&mut cursor, offset_size)?;
            if version < 5 {
                address_size = cursor.u8()?;
            }
            let is_split = kind == DW_UT_skeleton || kind == DW_UT_split_compile;
            let split_id = if is_split { Some(cursor.u64()?) } else { None };
            (address_size == 8).then_some(Self {
                offset,
                version,
                offset_size,
                is_type_unit: kind == DW_UT_type || kind == DW_UT_split_type,
                split_id,
                abbreviations,
                abbreviations_field,
                entries: cursor,
            })
        };
        parse().ok_or(Problem::new("a damaged unit header in .debug_info"))
    }

    /// The first entry, read without the cost of the whole table of abbreviations.
    pub fn root(&self, abbreviations: &[u8]) -> Outcome<Root<'a>> {
        let mut cursor = self.entries;
        let mut attributes = Vec::new();
        let code = cursor.uleb().ok_or(DAMAGED_ENTRY)?;
        if code != 0 && !self.is_type_unit {
            let mut table = cursor_at(abbreviations, self.abbreviations).ok_or(DAMAGED_TABLE)?;
            let mut shape = Shape::default();
            while table.uleb().ok_or(DAMAGED_TABLE)? != code {
                shape.read(&mut table).ok_or(DAMAGED_TABLE)?;
            }
            shape.read(&mut table).ok_or(DAMAGED_TABLE)?;
            self.read_attributes(&mut cursor, &shape, &mut attributes)?;
        }
        Ok(Root(attributes))
    }

    pub fn read_attributes(
        &self,
        cursor: &mut Cursor<'a>,
        shape: &Shape,
        attributes: &mut Vec<Attribute<'a>>,
    ) -> Outcome<()> {
        attributes.clear();
        for &(mut field) in &shape.fields {
            while field.form == DW_FORM_indirect {
                field.form = DwForm(take_constant(cursor).ok_or(DAMAGED_ENTRY)?);
            }
            let start = *cursor;
            let value = match self.fixed_size(field.form) {
                Some(0) => Some(field.constant as u64),
                Some(size) => take_number(cursor, size),
                None => take_variable(cursor, field.form)?,
            };
            attributes.push(Attribute {
                field,
                value: value.ok_or(DAMAGED_ENTRY)?,
                bytes: &start.rest()[..(cursor.address() - start.address()) as usize],
            });
        }
        Ok(())
    }

    fn fixed_size(&self, form: DwForm) -> Option<u8> {
        Some(match form {
            DW_FORM_flag_present | DW_FORM_implicit_const => 0,
            DW_FORM_data1 | DW_FORM_ref1 | DW_FORM_flag | DW_FORM_strx1 | DW_FORM_addrx1 => 1,
            DW_FORM_data2 | DW_FORM_ref2 | DW_FORM_strx2 | DW_FORM_addrx2 => 2,
            DW_FORM_strx3 | DW_FORM_addrx3 => 3,
            DW_FORM_data4 | DW_FORM_ref4 | DW_FORM_ref_sup4 | DW_FORM_strx4 | DW_FORM_addrx4 => 4,
            DW_FORM_addr | DW_FORM_data8 | DW_FORM_ref8 | DW_FORM_ref_sig8 | DW_FORM_ref_sup8 => 8,
            DW_FORM_data16 => 16,
            DW_FORM_ref_addr if self.version == 2 => 8,
            DW_FORM_ref_addr | DW_FORM_sec_offset | DW_FORM_strp | DW_FORM_line_strp
            | DW_FORM_strp_sup | DW_FORM_GNU_ref_alt | DW_FORM_GNU_strp_alt => self.offset_size,
            _ => return None,
        })
    }

    /// The form of an offset into another section.
    pub fn offset_form(&self) -> DwForm {
        match (self.version, self.offset_size) {
            (4.., _) => DW_FORM_sec_offset,
            (_, 4) => DW_FORM_data4,
            _ => DW_FORM_data8,
        }
    }

    /// Whether an attribute of this kind may hold a code address, or lead to a list of them.
    fn may_hold_address(&self, field: &Field) -> bool {
        match field.name {
            DW_AT_low_pc | DW_AT_entry_pc | DW_AT_call_return_pc | DW_AT_call_pc | DW_AT_ranges
            | DW_AT_start_scope | DW_AT_stmt_list => true,
            _ => field.form == DW_FORM_indirect || self.is_location_list(field),
        }
    }

    pub fn is_location_list(&self, field: &Field) -> bool {
        let is_location = matches!(
            field.name,
            DW_AT_location
                | DW_AT_frame_base
                | DW_AT_string_length
                | DW_AT_return_addr
                | DW_AT_static_link
                | DW_AT_segment
                | DW_AT_use_location
                | DW_AT_vtable_elem_location
        );
        // Before DWARF 4, a member's plain offset has the form of a list's.
        let is_member = field.name == DW_AT_data_member_location && self.version >= 4;
        field.form == DW_FORM_loclistx
            || (field.form == self.offset_form() && (is_location || is_member))
    }
}

/// An index into `.debug_addr`, then four bytes to add to the address.
pub const FORM_INDEX_AND_OFFSET: DwForm = DwForm(0x2001);

fn take_constant(cursor: &mut Cursor) -> Option<u16> {
    cursor.uleb()?.try_into().ok()
}

/// `None` if the bytes ran out.
fn take_variable(cursor: &mut Cursor, form: DwForm) -> Outcome<Option<u64>> {
    let block_size = match form {
        DW_FORM_udata
        | DW_FORM_ref_udata
        | DW_FORM_strx
        | DW_FORM_addrx
        | DW_FORM_loclistx
        | DW_FORM_rnglistx
        | DW_FORM_GNU_addr_index
        | DW_FORM_GNU_str_index => {
            return Ok(cursor.uleb());
        }
        FORM_INDEX_AND_OFFSET => return Ok(cursor.uleb().filter(|_| cursor.u32().is_some())),
        // A 128-bit constant is too long for `sleb`, and its value is of no use here.
        DW_FORM_sdata => {
            let last = cursor.rest().iter().position(|byte| byte & 0x80 == 0);
            last.map(|last| last as u64 + 1)
        }
        DW_FORM_string => return Ok(cursor.c_string().map(|_| 0)),
        DW_FORM_block1 => take_number(cursor, 1),
        DW_FORM_block2 => take_number(cursor, 2),
        DW_FORM_block4 => take_number(cursor, 4),
        DW_FORM_block | DW_FORM_exprloc => cursor.uleb(),
        _ => return Err(format!("attribute form {:#x}", form.0).into()),
    };
    Ok(block_size.and_then(|size| cursor.take(size)).map(|_| 0))
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Field {
    pub name: DwAt,
    pub form: DwForm,
    /// For `DW_FORM_implicit_const`.
    pub constant: i64,
}

impl Field {
    pub fn new(name: DwAt, form: DwForm) -> Self {
        Self {
            name,
            form,
            constant: 0,
        }
    }
}

#[derive(Clone, Copy)]
pub struct Attribute<'a> {
    pub field: Field,
    pub value: u64,
    pub bytes: &'a [u8],
}

pub fn find<'s, 'a>(attributes: &'s [Attribute<'a>], name: DwAt) -> Option<&'s Attribute<'a>> {
    attributes.iter().find(|found| found.field.name == name)
}

/// The attributes of a unit's first entry.
pub struct Root<'a>(pub Vec<Attribute<'a>>);

impl<'a> Root<'a> {
    /// The first of `names` that it has.
    pub fn get(&self, names: &[DwAt]) -> Option<&Attribute<'a>> {
        names.iter().find_map(|&name| find(&self.0, name))
    }

    pub fn value(&self, names: &[DwAt]) -> Option<u64> {
        self.get(names).map(|attribute| attribute.value)
    }
}

/// What an abbreviation says.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub struct Shape {
    pub tag: u16,
    pub has_children: bool,
    pub fields: Vec<Field>,
}

impl Shape {
    fn read(&mut self, cursor: &mut Cursor) -> Option<()> {
        (self.tag, self.has_children) = (take_constant(cursor)?, cursor.u8()? != 0);
        self.fields.clear();
        loop {
            let mut field =
                Field::new(DwAt(take_constant(cursor)?), DwForm(take_constant(cursor)?));
            match field.form {
                DW_FORM_null => return Some(()),
                DW_FORM_implicit_const => field.constant = cursor.sleb()?,
                _ => {}
            }
            self.fields.push(field);
        }
    }

    pub fn write(&self, code: u64, out: &mut Vec<u8>) {
        out.put_uleb(code);
        out.put_uleb(self.tag.into());
        out.push(self.has_children.into());
        for field in &self.fields {
            out.put_uleb(field.name.0.into());
            out.put_uleb(field.form.0.into());
            if field.form == DW_FORM_implicit_const {
                out.put_sleb(field.constant);
            }
        }
        out.extend([0, 0]);
    }
}

pub struct Abbreviation {
    pub code: u64,
    pub shape: Shape,
    /// Its place among the table's bytes.
    pub place: Range<usize>,
    pub may_hold_address: bool,
    /// That of all its attributes, if it is always the same.
    pub size: Option<u64>,
}

pub struct Abbreviations<'a> {
    /// By code.
    sorted: Vec<Abbreviation>,
    /// Without the terminator.
    pub bytes: &'a [u8],
}

impl<'a> Abbreviations<'a> {
    pub fn parse(section: &'a [u8], unit: &Unit) -> Outcome<Self> {
        let bytes = cursor_at(section, unit.abbreviations);
        let bytes = bytes.ok_or(DAMAGED_TABLE)?.rest();
        let mut cursor = Cursor::new(bytes, 0);
        let mut sorted = Vec::new();
        loop {
            let start = cursor.address() as usize;
            let code = cursor.uleb32().ok_or(DAMAGED_TABLE)?.into();
            if code == 0 {
                sorted.sort_by_key(|abbreviation: &Abbreviation| abbreviation.code);
                let bytes = &bytes[..start];
                return Ok(Self { sorted, bytes });
            }
            let mut shape = Shape::default();
            shape.read(&mut cursor).ok_or(DAMAGED_TABLE)?;
            let fields = || shape.fields.iter();
            sorted.push(Abbreviation {
                code,
                place: start..cursor.address() as usize,
                may_hold_address: fields().any(|field| unit.may_hold_address(field)),
                size: fields()
                    .map(|f| unit.fixed_size(f.form).map(u64::from))
                    .sum(),
                shape,
            });
        }
    }

    pub fn get(&self, code: u64) -> Option<&Abbreviation> {
        // Codes nearly always count up from 1.
        let guess = self.sorted.get((code as usize).wrapping_sub(1));
        guess.filter(|found| found.code == code).or_else(|| {
            let index = self.sorted.binary_search_by_key(&code, |found| found.code);
            Some(&self.sorted[index.ok()?])
        })
    }

    pub fn any(&self, test: impl Fn(&Shape) -> bool) -> bool {
        self.sorted.iter().any(|found| test(&found.shape))
    }

    pub fn first_free_code(&self) -> u64 {
        self.sorted.last().map_or(1, |last| last.code + 1)
    }
}
