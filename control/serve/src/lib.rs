//! A node's HTTP control plane and its journal.
