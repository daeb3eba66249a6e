//! Remote nodes, which a planner sees as one.
