//! Counts on a graph: where to measure them, and how to recover the rest.
