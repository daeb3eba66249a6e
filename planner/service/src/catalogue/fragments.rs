//! What scrub, repair and status ask of the fragments.

use entail_api::{Result, verbs::Written};
use entail_wave::Barcode;

use super::{Db, Location, args, now};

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

    /// Whether a rescue has left any fragment on no known cartridge.
    pub fn has_unplaced(&mut self) -> Result<bool> {
        Ok(!self.members_on(&Barcode(String::new()), false)?.is_empty())
    }

    /// For each drive that wrote to a cartridge.
    pub fn fragments_on(&mut self, barcode: &Barcode) -> Result<Vec<Written>> {
        let sql = "SELECT drive, count(*), count(damage) FROM fragments WHERE barcode = $1 GROUP BY drive";
        let written = |(drive, fragments, damaged): (String, i64, i64)| Written {
            drive,
            fragments: fragments as u64,
            damaged: damaged as u64,
        };
        Ok(self.all(sql, args![barcode.0.as_str()])?.into_iter().map(written).collect())
    }

    /// Records that a fragment is whole, where it was or in a new place.
    pub fn note_sound(&mut self, stripe: i64, member: usize, at: &Location) -> Result<()> {
        let Location { barcode, block, drive, checked } = at;
        self.run(
            "INSERT INTO fragments (stripe, member, barcode, block, drive, checked)
             SELECT number, $2, $3, $4, $5, $6 FROM stripes WHERE number = $1
             ON CONFLICT (stripe, member) DO UPDATE
             SET barcode = $3, block = $4, drive = $5, checked = $6, damage = NULL",
            args![
                stripe,
                member as i64,
                barcode.0.as_str(),
                *block as i64,
                drive.as_str(),
                *checked
            ],
        )
        .map(drop)
    }

    /// Of the fragment that starts at `block`, or with none, of all on the cartridge.
    pub fn note_damage(
        &mut self,
        barcode: &Barcode,
        block: Option<u64>,
        message: &str,
    ) -> Result<()> {
        let blocks = block.map_or(0..=i64::MAX, |block| block as i64..=block as i64);
        self.run(
            "UPDATE fragments SET damage = $4, checked = $5 WHERE barcode = $1 AND block BETWEEN $2 AND $3",
            args![barcode.0.as_str(), *blocks.start(), *blocks.end(), message, now()],
        )
        .map(drop)
    }

    /// Its fragments are then on no cartridge, for a repair to find.
    pub fn disown(&mut self, barcode: &Barcode) -> Result<()> {
        self.run("UPDATE fragments SET barcode = '' WHERE barcode = $1", args![barcode.0.as_str()])
            .map(drop)
    }
}
