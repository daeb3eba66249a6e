//! A planner, a node and a simulated library in one process, driven through a home.

mod cartridges;
mod faults;
mod format;
mod health;
mod history;
mod layouts;
mod loss;
mod model;
mod quirks;
mod repack;
mod rig;
mod sharing;
mod sizes;
mod tape;
mod upkeep;
