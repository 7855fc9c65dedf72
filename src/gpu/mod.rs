//! GPU code and GPU profiles.

pub mod code;
pub mod profile;
