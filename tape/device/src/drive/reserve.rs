//! Holds a drive's persistent reservation.

use super::Drive;
use crate::{
    Data, Error, Fault,
    error::optional,
    scsi::{
        mode,
        reservation::{self, PREEMPT, REGISTER_AND_IGNORE, RELEASE, RESERVE},
    },
};

/// Whose reservation may be taken.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Takeover {
    OwnKey,
    AnyKey,
}

impl Drive {
    pub(super) fn reserve(&mut self, takeover: Takeover) -> Result<(), Error> {
        const OPERATION: &str = "reserving";
        let key = self.options.reservation_key;
        if key == 0 {
            return Err(self.link.stated(OPERATION, Fault::Other, "a reservation key cannot be 0"));
        }
        self.reserved = false;
        // Look first: processes of one host share its registration, so registering would quietly
        // take the reservation from a neighbour with another key.
        let Some(holder) = optional(self.holder())? else { return Ok(()) };
        if let Some(other) = holder.filter(|&held| held != key && takeover == Takeover::OwnKey) {
            let words = format!("key {other:016x} holds it; if that host is dead, preempt it");
            return Err(self.link.stated(OPERATION, Fault::Reserved, words));
        }
        if optional(self.change_reservation(REGISTER_AND_IGNORE, 0, key))?.is_none() {
            return Ok(());
        }
        match (self.change_reservation(RESERVE, key, 0), holder) {
            (Err(error), Some(holder)) if error.fault() == Fault::Reserved => {
                self.change_reservation(PREEMPT, key, holder)?;
            }
            (result, _) => result?,
        }
        (self.reserved, self.features.reservations) = (true, true);
        Ok(())
    }

    /// A drive forgets its reservation when it loses power.
    pub(super) fn confirm_reservation(&mut self) -> Result<(), Error> {
        if self.features.reservations && self.holder()? != Some(self.options.reservation_key) {
            self.reserve(Takeover::OwnKey)?;
        }
        Ok(())
    }

    pub(super) fn release(&mut self) -> Result<(), Error> {
        let key = self.options.reservation_key;
        if self.features.reservations && !(self.reserved && self.holder()? == Some(key)) {
            return Ok(());
        }
        // Left on, block protection would make the next program's records four bytes too long.
        let restored = match self.features.block_protection {
            true => self.set(mode::BLOCK_PROTECTION, 0).map(drop),
            false => Ok(()),
        };
        if self.reserved {
            self.change_reservation(RELEASE, key, 0)?;
            self.change_reservation(REGISTER_AND_IGNORE, 0, 0)?;
        }
        restored
    }

    fn holder(&mut self) -> Result<Option<u64>, Error> {
        let cdb = reservation::read_holder();
        self.link.query(cdb, reservation::DATA_BYTES, reservation::parse_holder)
    }

    fn change_reservation(&mut self, action: u8, own: u64, other: u64) -> Result<(), Error> {
        let (cdb, parameters) = reservation::change(action, own, other);
        self.link.run(cdb, Data::ToDevice(&parameters)).map(drop)
    }
}
