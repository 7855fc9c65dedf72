//! ROCm's profile files.
