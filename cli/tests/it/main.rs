//! The `entail` binary, run as its users run it. It needs bash, GNU tar, find, coreutils, setsid, python3 and, for
//! the test that needs root, unshare and mount.

mod bags;
mod bin_pdfs;
mod bin_store;
mod browser;
mod checksums;
mod console;
mod daemons;
mod database;
mod directories;
mod extracts;
mod increments;
mod interruptions;
mod jobs;
mod keys;
mod labels;
mod layers;
mod ltfs;
mod measuring;
mod node;
mod old_catalogues;
mod operator;
mod outages;
mod output;
mod pipes;
mod postgresql;
mod proxy;
mod refusals;
mod released;
mod service;
mod settings;
mod site;
mod upkeep;
mod versions;
mod withdrawal;
