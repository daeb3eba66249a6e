//! What a planner in service keeps besides the archive: tokens, nodes and the log of actions.
