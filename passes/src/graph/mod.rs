//! Control-flow graphs: orders, dominators, components and loops.
