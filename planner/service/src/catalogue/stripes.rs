//! Stripes, and where their fragments lie.

use std::ops::Range;

use entail_api::{Result, failed};
use entail_codec::{
    block::BlockSize,
    stripe::{Code, Stripe},
};
use entail_wave::{Barcode, Fragment};

use super::{Db, args};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Location {
    /// Empty for a member that a rescue did not find.
    pub barcode: Barcode,
    pub block: u64,
    /// The serial number of the drive that wrote it.
    pub drive: String,
    /// When it was last read back.
    pub checked: i64,
}

#[derive(Debug)]
pub struct StoredStripe {
    pub number: i64,
    pub stripe: Stripe,
    pub written: i64,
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

    /// The members that are not absent.
    pub fn members(&self) -> impl Iterator<Item = (usize, &Location)> {
        self.locations.iter().enumerate().filter_map(|(member, at)| Some((member, at.as_ref()?)))
    }

    /// The blocks that hold some bytes of a member.
    pub fn extent(
        &self,
        member: usize,
        bytes: Range<u32>,
        block_size: BlockSize,
    ) -> Option<(Barcode, Range<u64>)> {
        let at = self.locations[member].as_ref()?;
        Some((
            at.barcode.clone(),
            crate::model::blocks(&self.fragment(member)?, &bytes, block_size),
        ))
    }

    pub fn data_bytes(&self) -> u64 {
        (0..self.stripe.code.k()).map(|member| u64::from(self.stripe.member_bytes(member))).sum()
    }
}

impl Db<'_> {
    /// It is forgotten again unless it is given [pieces](Self::map).
    pub fn add_stripe(
        &mut self,
        stripe: &Stripe,
        locations: &[Option<Location>],
        written: i64,
    ) -> Result<i64> {
        let (number,) =
            self.one("UPDATE archive SET last_stripe = last_stripe + 1 RETURNING last_stripe")?;
        let (k, m) = (stripe.code.k() as i64, stripe.code.m() as i64);
        self.run(
            "INSERT INTO stripes (number, k, m, written, descriptor) VALUES ($1, $2, $3, $4, $5)",
            args![number, k, m, written, entail_codec::encode(stripe)],
        )?;
        for (member, location) in locations.iter().enumerate() {
            location.iter().try_for_each(|at| self.note_sound(number, member, at))?;
        }
        stripe.anchors.iter().try_for_each(|part| self.add_anchor(part, true)).map(|()| number)
    }

    pub fn has_stripe(&mut self, number: i64) -> Result<bool> {
        Ok(!self
            .all::<(i64,)>("SELECT number FROM stripes WHERE number = $1", args![number])?
            .is_empty())
    }

    pub fn stripe(&mut self, number: i64) -> Result<StoredStripe> {
        let sql = "SELECT written, descriptor FROM stripes WHERE number = $1";
        let row: Option<(i64, Vec<u8>)> = self.all(sql, args![number])?.pop();
        let (written, descriptor) =
            row.ok_or_else(|| failed("a stripe has just been repacked; try again"))?;
        let stripe: Stripe = self.decode(&descriptor)?;
        let (mut locations, mut damaged) = (vec![None; stripe.code.width()], Vec::new());
        let sql = "SELECT member, barcode, block, drive, checked, damage FROM fragments WHERE stripe = $1";
        for (member, barcode, block, drive, checked, damage) in
            self.all::<(i64, String, i64, String, i64, Option<String>)>(sql, args![number])?
        {
            let place = locations
                .get_mut(member as usize)
                .ok_or_else(|| failed("a stripe has a stray member"))?;
            damaged.extend(damage.map(|_| member as usize));
            *place =
                Some(Location { barcode: Barcode(barcode), block: block as u64, drive, checked });
        }
        Ok(StoredStripe { number, stripe, written, locations, damaged })
    }

    /// In the order of writing. With a collection, only those that hold some of it.
    pub fn stripe_numbers(&mut self, collection: Option<&str>) -> Result<Vec<i64>> {
        let rows: Vec<(i64,)> = match collection {
            None => self.all("SELECT number FROM stripes ORDER BY number", args![])?,
            Some(collection) => self.all(
                "SELECT DISTINCT stripe FROM strands JOIN pieces ON strand = id
                 WHERE collection = $1 ORDER BY stripe",
                args![collection],
            )?,
        };
        Ok(rows.into_iter().map(|(number,)| number).collect())
    }

    /// How many stripes of each code hold some of each collection.
    pub fn stripe_counts(&mut self) -> Result<Vec<(String, Code, u64)>> {
        let rows: Vec<(String, i64, i64, i64)> = self.all(
            "SELECT collection, k, m, count(DISTINCT number)
             FROM strands JOIN pieces ON strand = id JOIN stripes ON number = stripe
             GROUP BY collection, k, m",
            args![],
        )?;
        let count = |(collection, k, m, count): (String, i64, i64, i64)| {
            Ok((collection, Code::try_from((k as u8, m as u8)).map_err(failed)?, count as u64))
        };
        rows.into_iter().map(count).collect()
    }

    /// Forgets a stripe if nothing live is left in it.
    pub fn forget_if_empty(&mut self, number: i64) -> Result<()> {
        let sql = "DELETE FROM stripes WHERE number = $1 AND NOT EXISTS (SELECT 1 FROM pieces WHERE stripe = $1)";
        if self.run(sql, args![number])? > 0 {
            self.run("DELETE FROM fragments WHERE stripe = $1", args![number])?;
        }
        Ok(())
    }
}
