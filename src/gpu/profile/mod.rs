//! GPU profiles: tracing, conversion and reports.
