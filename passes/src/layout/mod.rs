//! Block order, function order and splitting.
