//! Certificates, and the HTTP server and client that both services use.
//!
//! An archive has one authority. Each certificate that it issues names a role and a holder, as the
//! DNS names `<role>.entail` and `<name>.<role>.entail`. Callers check those, never the address that
//! they dialled: a machine can move, and a node cannot pass for a planner.

mod authority;
mod client;
mod description;
mod guard;
mod identity;
mod problem;
mod proof;
mod server;
pub mod systemd;

pub use authority::{Authority, Issued, KeyRequest, provide};
pub use client::{CallError, Client};
pub use description::widen_unsigned;
pub use guard::{Caller, Limits};
pub use identity::{Identity, Peer, Role, Trust};
pub use problem::Problem;
pub use server::{Security, Server};

/// Why certificates, a server or a client could not be set up.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Error(String);

impl Error {
    fn about<E: std::fmt::Display>(what: impl std::fmt::Display) -> impl FnOnce(E) -> Self {
        move |cause| Self(format!("{what}: {cause}"))
    }
}
