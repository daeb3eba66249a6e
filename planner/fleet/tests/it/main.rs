//! A fleet and its nodes on loopback, with links that can be cut.

mod api;
mod link;
mod nodes;
mod plumbing;
mod rig;
mod streams;
