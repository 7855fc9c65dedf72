//! Profiles of CPU programs.
