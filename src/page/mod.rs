//! The parts that every report shares.
