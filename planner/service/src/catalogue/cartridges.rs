//! The cartridges that have been used or marked. Any other in the pool is presumed blank.

use entail_api::{Result, failed};
use entail_codec::LabelId;
use entail_wave::{Barcode, Volume};
use serde::Serialize;
use sqlx::{Row, any::AnyRow};

use super::{Db, args};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, strum::Display, strum::EnumString)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum CartridgeState {
    /// The only state in which it is written.
    Open,
    Full,
    /// Read-only until it is thawed.
    Frozen,
    /// It has given trouble.
    Suspect,
    /// It holds someone else's data.
    Foreign,
    /// It holds an LTFS volume, or part of one.
    Ltfs,
    /// Never written again, and read only where parity cannot stand in.
    Retired,
    /// Nothing needs what it holds. It waits for an operator to label it again.
    Released,
}

/// What an operator has said of a cartridge that is not in the library.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display, strum::EnumString)]
#[strum(serialize_all = "snake_case")]
pub enum Away {
    /// It still counts toward the margin.
    Vaulted,
    /// Vaulted, and a recall is waiting for it.
    Called,
    Lost,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Cartridge {
    pub barcode: Barcode,
    pub label: LabelId,
    pub state: CartridgeState,
    /// Why it is in that state.
    pub note: String,
    /// 0 until the label is known to be written.
    pub end_block: u64,
    pub last_index: Option<u64>,
    pub used_bytes: u64,
    /// Unix seconds.
    pub labelled: i64,
    /// Its open cohort, and its place there.
    pub cohort: String,
    pub member: Option<usize>,
    /// Where it was last seen.
    pub library: String,
    pub site: String,
    pub away: Option<Away>,
}

impl Cartridge {
    /// With a new label, still to be written.
    pub fn blank(barcode: Barcode) -> Self {
        Self {
            barcode,
            label: LabelId(rand::random()),
            state: CartridgeState::Open,
            note: String::new(),
            end_block: 0,
            last_index: None,
            used_bytes: 0,
            labelled: super::now(),
            cohort: String::new(),
            member: None,
            library: String::new(),
            site: String::new(),
            away: None,
        }
    }

    /// As far as anyone has looked.
    pub fn is_blank(&self) -> bool {
        self.state == CartridgeState::Open && self.used_bytes == 0
    }

    pub fn volume(&self) -> Volume {
        Volume { barcode: self.barcode.clone(), label: self.label }
    }

    /// Takes it out of the cohort, unless the state is open.
    pub fn set_state(&mut self, state: CartridgeState, note: impl ToString) {
        (self.state, self.note) = (state, note.to_string());
        self.member = self.member.filter(|_| state == CartridgeState::Open);
    }
}

impl Db<'_> {
    pub fn cartridges(&mut self) -> Result<Vec<Cartridge>> {
        let cartridge = |row: AnyRow| -> Result<_, Box<dyn std::error::Error>> {
            let optional = |column: &str| row.try_get::<Option<i64>, _>(column);
            Ok(Cartridge {
                barcode: Barcode(row.try_get("barcode")?),
                label: entail_codec::decode(&row.try_get::<Vec<u8>, _>("label")?)?,
                state: row.try_get::<String, _>("state")?.parse()?,
                note: row.try_get("note")?,
                end_block: row.try_get::<i64, _>("end_block")? as u64,
                last_index: optional("last_index")?.map(|block| block as u64),
                used_bytes: row.try_get::<i64, _>("used_bytes")? as u64,
                labelled: row.try_get("labelled")?,
                cohort: row.try_get("cohort")?,
                member: optional("member")?.map(|member| member as usize),
                library: row.try_get("library")?,
                site: row.try_get("site")?,
                away: row
                    .try_get::<Option<String>, _>("away")?
                    .map(|away| away.parse())
                    .transpose()?,
            })
        };
        let mut all = Vec::new();
        self.each("SELECT * FROM cartridges", |row| {
            cartridge(row).map(|c| all.push(c)).map_err(failed)
        })?;
        all.sort_by(|a, b| a.barcode.cmp(&b.barcode));
        Ok(all)
    }

    /// Changes the record of each of these that has one.
    pub fn change_cartridges(
        &mut self,
        barcodes: &[Barcode],
        mut change: impl FnMut(&mut Cartridge),
    ) -> Result<()> {
        let mut known = self.cartridges()?;
        known.iter_mut().filter(|known| barcodes.contains(&known.barcode)).try_for_each(|known| {
            change(known);
            self.save_cartridge(known)
        })
    }

    pub fn save_cartridge(&mut self, cartridge: &Cartridge) -> Result<()> {
        self.run(
            "INSERT INTO cartridges (barcode, label, state, note, end_block, last_index, used_bytes,
                 labelled, cohort, member, library, site, away)
             VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13)
             ON CONFLICT (barcode) DO UPDATE SET label = $2, state = $3, note = $4, end_block = $5,
                 last_index = $6, used_bytes = $7, labelled = $8, cohort = $9, member = $10,
                 library = $11, site = $12, away = $13",
            args![
                cartridge.barcode.0.as_str(),
                cartridge.label.0.to_vec(),
                cartridge.state.to_string(),
                cartridge.note.as_str(),
                cartridge.end_block as i64,
                cartridge.last_index.map(|block| block as i64),
                cartridge.used_bytes as i64,
                cartridge.labelled,
                cartridge.cohort.as_str(),
                cartridge.member.map(|member| member as i64),
                cartridge.library.as_str(),
                cartridge.site.as_str(),
                cartridge.away.map(|away| away.to_string())
            ],
        )
        .map(drop)
    }

    /// Stops further writing to a cartridge that gave trouble in a recall.
    pub fn suspect(&mut self, barcode: &Barcode, note: &str) -> Result<()> {
        self.run(
            "UPDATE cartridges SET state = 'suspect', note = $2, member = NULL
             WHERE barcode = $1 AND state IN ('open', 'full')",
            args![barcode.0.as_str(), note],
        )
        .map(drop)
    }
}
