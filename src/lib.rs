//! A post-link optimizer for x86-64 ELF programs.

#[doc(hidden)]
pub mod cli;
mod gpu;
mod measure;
mod output_file;
mod page;
mod text;
