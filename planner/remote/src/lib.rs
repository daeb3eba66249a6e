//! A planner at a URL.
