//! The `entail` binary, run as its users run it. It needs bash, GNU tar, find, coreutils and, for
//! the test that needs root, unshare and mount.

mod checksums;
mod directories;
mod increments;
mod interruptions;
mod jobs;
mod layers;
mod measuring;
mod operator;
mod output;
mod pipes;
mod refusals;
mod site;
mod upkeep;
