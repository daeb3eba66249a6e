//! What scrub, repair and status ask of the fragments.

use entail_api::Result;
use entail_wave::Barcode;

use super::{Db, Location, StoredStripe, args};

/// One cartridge's fragments, counted.
pub struct Holding {
    pub barcode: Barcode,
    pub damaged: u64,
    /// When the one that has gone longest without it was last read back.
    pub oldest_check: i64,
}

impl Db<'_> {
    /// Longest unchecked first. With `drive`, only what that drive wrote.
    pub fn holdings(&mut self, drive: Option<&str>) -> Result<Vec<Holding>> {
        let rows: Vec<(String, i64, i64)> = self.all(
            "SELECT barcode, count(damage), min(checked) FROM fragments
             WHERE $1 = '' OR drive = $1 GROUP BY barcode ORDER BY min(checked), barcode",
            args![drive.unwrap_or_default()],
        )?;
        let holding = |(barcode, damaged, oldest_check): (String, i64, i64)| Holding {
            barcode: Barcode(barcode),
            damaged: damaged as u64,
            oldest_check,
        };
        Ok(rows.into_iter().map(holding).collect())
    }

    /// The stripe and member of each fragment on a cartridge, in block order.
    pub fn members_on(
        &mut self,
        barcode: &Barcode,
        only_damaged: bool,
    ) -> Result<Vec<(i64, usize)>> {
        let rows: Vec<(i64, i64)> = self.all(
            "SELECT stripe, member FROM fragments
             WHERE barcode = $1 AND ($2 = 0 OR damage IS NOT NULL) ORDER BY block",
            args![barcode.0.as_str(), i64::from(only_damaged)],
        )?;
        Ok(rows.into_iter().map(|(stripe, member)| (stripe, member as usize)).collect())
    }

    pub fn stripe(&mut self, number: i64) -> Result<StoredStripe> {
        let rows: Vec<(Vec<u8>,)> =
            self.all("SELECT descriptor FROM stripes WHERE number = $1", args![number])?;
        self.with_locations(number, rows.first().map_or(&[], |(descriptor,)| descriptor))
    }

    /// Records that a fragment has been read back whole, where it was or in a new place.
    pub fn note_sound(&mut self, stripe: i64, member: usize, at: &Location) -> Result<()> {
        self.run(
            "UPDATE fragments SET barcode = $3, block = $4, drive = $5, checked = $6, damage = NULL
             WHERE stripe = $1 AND member = $2",
            args![
                stripe,
                member as i64,
                at.barcode.0.as_str(),
                at.block as i64,
                at.drive.as_str(),
                jiff::Timestamp::now().as_second()
            ],
        )
        .map(drop)
    }
}
