//! The cartridges that have been used or marked. Any other in the pool is presumed blank.

use entail_api::{Result, failed};
use entail_codec::LabelId;
use entail_wave::{Barcode, Volume};
use serde::Serialize;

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
    /// Never written again, and read only where parity cannot stand in.
    Retired,
}

/// What an operator has said of a cartridge that is not in the library.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display, strum::EnumString)]
#[strum(serialize_all = "snake_case")]
pub enum Away {
    /// It still counts toward the margin.
    Vaulted,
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
    /// Its place in the open cohort.
    pub member: Option<usize>,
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
            member: None,
            away: None,
        }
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

type Row = (String, Vec<u8>, String, String, i64, Option<i64>, i64, Option<i64>, Option<String>);

impl Db<'_> {
    pub fn cartridges(&mut self) -> Result<Vec<Cartridge>> {
        let rows: Vec<Row> = self.all(
            "SELECT barcode, label, state, note, end_block, last_index, used_bytes, member, away
             FROM cartridges ORDER BY barcode",
            args![],
        )?;
        let cartridge = |(
            barcode,
            label,
            state,
            note,
            end_block,
            last_index,
            used_bytes,
            member,
            away,
        ): Row| {
            Ok(Cartridge {
                barcode: Barcode(barcode),
                label: self.decode(&label)?,
                state: state.parse().map_err(failed)?,
                note,
                end_block: end_block as u64,
                last_index: last_index.map(|block| block as u64),
                used_bytes: used_bytes as u64,
                member: member.map(|member| member as usize),
                away: away.map(|away| away.parse()).transpose().map_err(failed)?,
            })
        };
        rows.into_iter().map(cartridge).collect()
    }

    pub fn save_cartridge(&mut self, cartridge: &Cartridge) -> Result<()> {
        self.run(
            "INSERT INTO cartridges (barcode, label, state, note, end_block, last_index, used_bytes, member, away)
             VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9)
             ON CONFLICT (barcode) DO UPDATE SET label = $2, state = $3, note = $4, end_block = $5,
                 last_index = $6, used_bytes = $7, member = $8, away = $9",
            args![
                cartridge.barcode.0.as_str(),
                cartridge.label.0.to_vec(),
                cartridge.state.to_string(),
                cartridge.note.as_str(),
                cartridge.end_block as i64,
                cartridge.last_index.map(|block| block as i64),
                cartridge.used_bytes as i64,
                cartridge.member.map(|member| member as i64),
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
