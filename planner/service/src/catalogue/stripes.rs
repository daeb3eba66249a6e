//! Stripes, where their fragments lie, and which strands they hold.

use entail_api::{Result, failed};
use entail_codec::{StrandId, stripe::Stripe};
use entail_wave::{Barcode, Fragment};

use super::{Db, args};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Location {
    pub barcode: Barcode,
    pub block: u64,
    /// The serial number of the drive that wrote it.
    pub drive: String,
}

#[derive(Debug)]
pub struct StoredStripe {
    pub number: i64,
    pub stripe: Stripe,
    /// By member. An absent one has none.
    pub locations: Vec<Option<Location>>,
    /// The members with damage on record.
    pub damaged: Vec<usize>,
}

impl StoredStripe {
    /// Its `volume` is filled in when a wave is made.
    pub fn fragment(&self, member: usize) -> Option<Fragment> {
        let (block, bytes) =
            (self.locations[member].as_ref()?.block, self.stripe.member_bytes(member));
        Some(Fragment { volume: 0, block, bytes, stripe: self.stripe.id, member: member as u8 })
    }
}

impl Db<'_> {
    pub fn add_stripe(
        &mut self,
        stripe: &Stripe,
        locations: &[Option<Location>],
        checked: i64,
    ) -> Result<i64> {
        let sql = "INSERT INTO stripes (descriptor) VALUES ($1) RETURNING number";
        let (number,) = self.all::<(i64,)>(sql, args![entail_codec::encode(stripe)])?[0];

        for (member, location) in locations.iter().enumerate() {
            let Some(Location { barcode, block, drive }) = location else { continue };
            self.run(
                "INSERT INTO fragments (stripe, member, barcode, block, drive, checked)
                 VALUES ($1, $2, $3, $4, $5, $6)",
                args![
                    number,
                    member as i64,
                    barcode.0.as_str(),
                    *block as i64,
                    drive.as_str(),
                    checked
                ],
            )?;
        }
        for piece in stripe.xorbs.iter().flatten() {
            let sql = "INSERT INTO strands (strand, start, stripe) VALUES ($1, $2, $3)";
            self.run(sql, args![piece.strand.0.to_vec(), piece.range.start as i64, number])?;
        }
        Ok(number)
    }

    /// The stripe with the last piece of `strand` that starts at or before `offset`.
    pub fn stripe_before(&mut self, strand: StrandId, offset: u64) -> Result<Option<StoredStripe>> {
        let found: Option<(i64, Vec<u8>)> = self
            .all(
                "SELECT number, descriptor FROM strands JOIN stripes ON number = stripe
                 WHERE strand = $1 AND start <= $2 ORDER BY start DESC LIMIT 1",
                args![strand.0.to_vec(), offset as i64],
            )?
            .pop();
        found.map(|(number, descriptor)| self.with_locations(number, &descriptor)).transpose()
    }

    pub(super) fn with_locations(
        &mut self,
        number: i64,
        descriptor: &[u8],
    ) -> Result<StoredStripe> {
        let stripe: Stripe = self.decode(descriptor)?;
        let (mut locations, mut damaged) = (vec![None; stripe.code.width()], Vec::new());
        let sql = "SELECT member, barcode, block, drive, damage FROM fragments WHERE stripe = $1";
        for (member, barcode, block, drive, damage) in
            self.all::<(i64, String, i64, String, Option<String>)>(sql, args![number])?
        {
            let place = locations
                .get_mut(member as usize)
                .ok_or_else(|| failed("a stripe has a stray member"))?;
            damaged.extend(damage.map(|_| member as usize));
            *place = Some(Location { barcode: Barcode(barcode), block: block as u64, drive });
        }
        Ok(StoredStripe { number, stripe, locations, damaged })
    }

    /// Of the fragment that starts at `block`, or with none, of all on the cartridge.
    pub fn note_damage(
        &mut self,
        barcode: &Barcode,
        block: Option<u64>,
        message: &str,
    ) -> Result<()> {
        let blocks = block.map_or(0..=i64::MAX, |block| block as i64..=block as i64);
        let (now, sql) = (
            jiff::Timestamp::now().as_second(),
            "UPDATE fragments SET damage = $4, checked = $5 WHERE barcode = $1 AND block BETWEEN $2 AND $3",
        );
        self.run(sql, args![barcode.0.as_str(), *blocks.start(), *blocks.end(), message, now])
            .map(drop)
    }

    pub fn forget_stripe(
        &mut self,
        StoredStripe { number, stripe, .. }: &StoredStripe,
    ) -> Result<()> {
        for piece in stripe.xorbs.iter().flatten() {
            let sql = "DELETE FROM strands WHERE strand = $1 AND start = $2";
            self.run(sql, args![piece.strand.0.to_vec(), piece.range.start as i64])?;
        }
        self.run("DELETE FROM fragments WHERE stripe = $1", args![*number])?;
        self.run("DELETE FROM stripes WHERE number = $1", args![*number]).map(drop)
    }

    /// For each drive that wrote to a cartridge: its fragments there, and how many are damaged.
    pub fn fragments_on(&mut self, barcode: &Barcode) -> Result<Vec<(String, i64, i64)>> {
        let sql = "SELECT drive, count(*), count(damage) FROM fragments WHERE barcode = $1 GROUP BY drive";
        self.all(sql, args![barcode.0.as_str()])
    }
}
