//! The driver against the simulator, and the mechanics alone.

mod cartridges;
mod changer;
mod faults;
mod mechanics;
mod persistence;
mod records;
mod rig;
mod timing;
