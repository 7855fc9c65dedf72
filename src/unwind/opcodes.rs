//! The numbers in call-frame programs (DWARF 5, section 6.4.2), as bytes that a pattern can match.

/// What distances in code, and offsets on the stack, are multiplied by in the entries that rbolt writes.
pub const CODE_FACTOR: u8 = 1;
pub const DATA_FACTOR: i32 = -8;

/// The next three opcodes hold their first operand in these bits.
pub const OPERAND_BITS: u8 = 0x3f;
pub const ADVANCE: u8 = gimli::DW_CFA_advance_loc.0;
pub const OFFSET: u8 = gimli::DW_CFA_offset.0;
pub const RESTORE: u8 = gimli::DW_CFA_restore.0;

pub const NOP: u8 = gimli::DW_CFA_nop.0;
pub const ADVANCE_1: u8 = gimli::DW_CFA_advance_loc1.0;
pub const ADVANCE_2: u8 = gimli::DW_CFA_advance_loc2.0;
pub const ADVANCE_4: u8 = gimli::DW_CFA_advance_loc4.0;
pub const OFFSET_EXTENDED: u8 = gimli::DW_CFA_offset_extended.0;
pub const RESTORE_EXTENDED: u8 = gimli::DW_CFA_restore_extended.0;
pub const UNDEFINED: u8 = gimli::DW_CFA_undefined.0;
pub const SAME_VALUE: u8 = gimli::DW_CFA_same_value.0;
pub const REGISTER: u8 = gimli::DW_CFA_register.0;
pub const REMEMBER_STATE: u8 = gimli::DW_CFA_remember_state.0;
pub const RESTORE_STATE: u8 = gimli::DW_CFA_restore_state.0;
pub const DEF_CFA: u8 = gimli::DW_CFA_def_cfa.0;
pub const DEF_CFA_REGISTER: u8 = gimli::DW_CFA_def_cfa_register.0;
pub const DEF_CFA_OFFSET: u8 = gimli::DW_CFA_def_cfa_offset.0;
pub const DEF_CFA_EXPRESSION: u8 = gimli::DW_CFA_def_cfa_expression.0;
pub const EXPRESSION: u8 = gimli::DW_CFA_expression.0;
pub const OFFSET_EXTENDED_SF: u8 = gimli::DW_CFA_offset_extended_sf.0;
pub const DEF_CFA_SF: u8 = gimli::DW_CFA_def_cfa_sf.0;
pub const DEF_CFA_OFFSET_SF: u8 = gimli::DW_CFA_def_cfa_offset_sf.0;
pub const VAL_OFFSET: u8 = gimli::DW_CFA_val_offset.0;
pub const VAL_OFFSET_SF: u8 = gimli::DW_CFA_val_offset_sf.0;
pub const VAL_EXPRESSION: u8 = gimli::DW_CFA_val_expression.0;
pub const ARGS_SIZE: u8 = gimli::DW_CFA_GNU_args_size.0;
pub const NEGATE_RA_STATE: u8 = gimli::DW_CFA_AARCH64_negate_ra_state.0;

/// The operation of an expression that gives a register plus an offset.
pub fn plus_register(register: u8) -> u8 {
    gimli::DW_OP_breg0.0 + register
}
