//! The C interface to the structurizer.
