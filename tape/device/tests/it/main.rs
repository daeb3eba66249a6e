//! The parsers, on real replies and on damaged ones. The driver's tests are with the simulator.

mod captures;
mod fuzz;
mod replies;
mod sg;
