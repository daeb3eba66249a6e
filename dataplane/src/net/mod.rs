//! Streams over TLS, served by the shards.
//!
//! Each shard has a door: a listener, and the tickets that it has given out. A stream is a task that
//! waits for its ticket's holder, talks to it, and waits again if the connection breaks.

mod door;
mod line;
mod receive;
mod send;

pub(crate) use door::close_door;
pub use door::{Endpoint, Listening};
pub(crate) use send::Sink;
