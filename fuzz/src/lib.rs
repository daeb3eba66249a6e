//! Fuzz targets. Each gives bytes to a parser, and then uses what it accepts as the product would.
//! Where a checksum or a cipher stands before the parser, the target applies it first.

mod disk;
mod exchange;
mod forms;
mod guest;
mod network;
mod sample;
mod scsi;
mod tape;
mod text;

pub type Seeds = Vec<Vec<u8>>;

pub struct Target {
    pub name: &'static str,
    /// Valid inputs.
    pub seeds: fn() -> Seeds,
    /// `None` if the input is refused. A finding is a panic, a hang or too much memory.
    pub run: fn(&[u8]) -> Option<()>,
}

macro_rules! targets {
    ($($module:ident: $($name:ident),*;)*) => {
        pub const TARGETS: &[Target] = &[$($(
            Target { name: stringify!($name), seeds: $module::$name::seeds, run: $module::$name::run },
        )*)*];
    };
}

targets! {
    tape: trailer, label, index, anchor, sealed_entry, entry, members, records, zstd_chunk;
    scsi: drive_replies, changer_replies, scsi_capture;
    disk: plain_key_file, wrapped_key_file, shares, config, journal;
    network: token, agent_token, stream_head, wave, node_reply, session_call, verb;
    guest: image, rows, wrapper;
    exchange: bag, model, ltfs;
    text: selector, names, certificate, receipt, extents, manifest;
}
