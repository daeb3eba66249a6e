//! Persistent reservations, which keep other hosts off a drive.

use super::{Cdb, Malformed, counted, get, opcode, put};

pub const READ_RESERVATION: u8 = 0x01;
pub const RESERVE: u8 = 0x01;
pub const RELEASE: u8 = 0x02;
pub const PREEMPT: u8 = 0x04;
pub const REGISTER_AND_IGNORE: u8 = 0x06;
pub const EXCLUSIVE_ACCESS: u8 = 0x03;
/// Of the parameters sent, and of the reply that names the holder.
pub const DATA_BYTES: usize = 24;

pub fn read_holder() -> Cdb {
    Cdb::new(opcode::RESERVE_IN).byte(1, READ_RESERVATION).field(7..9, DATA_BYTES as u64)
}

/// The key that holds the reservation, if any does.
pub fn parse_holder(bytes: &[u8]) -> Result<Option<u64>, Malformed> {
    let (list, _) = counted(bytes, 4..8, 8).ok_or(Malformed("reservation"))?;
    Ok(get(list, 0..8))
}

/// `other_key` is the key to register, or the one to preempt.
pub fn change(action: u8, own_key: u64, other_key: u64) -> (Cdb, [u8; DATA_BYTES]) {
    let mut parameters = [0; DATA_BYTES];
    put(&mut parameters, 0..8, own_key);
    put(&mut parameters, 8..16, other_key);
    let kind = if action == REGISTER_AND_IGNORE { 0 } else { EXCLUSIVE_ACCESS };
    let cdb = Cdb::new(opcode::RESERVE_OUT).byte(1, action).byte(2, kind);
    (cdb.field(5..9, DATA_BYTES as u64), parameters)
}
