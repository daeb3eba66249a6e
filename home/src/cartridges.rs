//! What an operator does with cartridges, which takes both the catalogue and the library.

use std::collections::BTreeMap;

use entail_api::{Result, failed};
use entail_codec::{LabelId, volume::FIRST_DATA_BLOCK};
use entail_device::{Changer, ElementKind};
use entail_node::SelfTest;
use entail_planner::{Away, Cartridge, CartridgeState};
use entail_wave::{Barcode, Cause, Failure, Volume};
use serde::Serialize;

use crate::{Home, Session};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Place {
    Slot,
    Drive,
    Picker,
    MailSlot,
    /// Where there is no changer.
    Shelf,
    Vaulted,
    Lost,
    /// Gone from the library, and nobody has said where.
    Missing,
}

impl Place {
    pub fn is_at_hand(self) -> bool {
        matches!(self, Self::Slot | Self::Drive | Self::Picker | Self::Shelf)
    }
}

#[derive(Debug, Serialize)]
pub struct CartridgeInfo {
    pub barcode: Barcode,
    /// `blank` until it has been looked at.
    pub state: String,
    pub place: Place,
    pub used_bytes: u64,
    pub label: Option<String>,
    pub note: String,
}

impl Home {
    /// Every cartridge of the pool that is in the library or in the catalogue.
    pub fn cartridges(&self) -> Result<Vec<CartridgeInfo>> {
        let pool = self.config.library.pool()?;
        let mut places: BTreeMap<_, _> =
            pool.listed().into_iter().map(|barcode| (barcode, Place::Shelf)).collect();
        if let Some(serial) = self.changer() {
            let elements =
                Changer::open(self.bus(), &serial).and_then(|mut changer| changer.inventory());
            let place = |kind| match kind {
                ElementKind::Slot => Place::Slot,
                ElementKind::Drive => Place::Drive,
                ElementKind::Picker => Place::Picker,
                ElementKind::MailSlot => Place::MailSlot,
            };
            let found = elements
                .map_err(failed)?
                .into_iter()
                .filter_map(|e| Some((Barcode(e.barcode?), place(e.kind))));
            places = found.filter(|(barcode, _)| pool.contains(barcode)).collect();
        }
        let info = |cartridge: Cartridge, place| CartridgeInfo {
            state: match cartridge.state {
                CartridgeState::Open if cartridge.end_block == 0 => "blank".to_owned(),
                state => state.to_string(),
            },
            label: (cartridge.end_block > 0).then(|| cartridge.label.to_string()),
            barcode: cartridge.barcode,
            used_bytes: cartridge.used_bytes,
            note: cartridge.note,
            place,
        };
        let mut all = Vec::new();
        for cartridge in self.store.cartridges()? {
            let place = match (places.remove(&cartridge.barcode), cartridge.away) {
                (_, Some(Away::Lost)) => Place::Lost,
                (None, Some(Away::Vaulted)) => Place::Vaulted,
                (place, _) => place.unwrap_or(Place::Missing),
            };
            all.push(info(cartridge, place));
        }
        all.extend(
            places.into_iter().map(|(barcode, place)| info(Cartridge::blank(barcode), place)),
        );
        all.sort_by(|a, b| a.barcode.cmp(&b.barcode));
        Ok(all)
    }

    pub fn cartridge(&self, barcode: &Barcode) -> Result<CartridgeInfo> {
        let found = self.cartridges()?.into_iter().find(|info| info.barcode == *barcode);
        found.ok_or_else(|| {
            failed(format!("the pool has no cartridge {barcode}; see 'entail cartridge list'"))
        })
    }
}

impl Session {
    fn record(&self, barcode: &Barcode) -> Result<Cartridge> {
        match self.home.store.cartridges()?.into_iter().find(|known| known.barcode == *barcode) {
            Some(known) => Ok(known),
            None => self.home.cartridge(barcode).map(|_| Cartridge::blank(barcode.clone())),
        }
    }

    /// Freezes, retires or, with `Open`, thaws a cartridge. Its data stays readable.
    pub fn set_state(&self, barcode: &Barcode, state: CartridgeState, note: &str) -> Result<()> {
        let mut cartridge = self.record(barcode)?;
        if cartridge.state == CartridgeState::Retired && state != CartridgeState::Retired {
            return Err(failed(format!("cartridge {barcode} is retired, which is for good")));
        }
        cartridge.set_state(state, note);
        self.home.store.save_cartridge(&cartridge)
    }

    /// Says that a cartridge is vaulted or lost or, with `None`, neither.
    pub fn set_away(&self, barcode: &Barcode, away: Option<Away>) -> Result<()> {
        self.home.store.save_cartridge(&Cartridge { away, ..self.record(barcode)? })
    }

    /// Moves a cartridge to a mail slot. From then on it counts as vaulted.
    pub fn export(&self, barcode: &Barcode) -> Result<u16> {
        let slot = self.node()?.export(barcode)?;
        self.moved(barcode, Some(Away::Vaulted)).map(|()| slot)
    }

    pub fn import(&self, named: &[Barcode]) -> Result<Vec<Barcode>> {
        let imported = self.node()?.import(named)?;
        imported.iter().try_for_each(|barcode| self.moved(barcode, None)).map(|()| imported)
    }

    fn moved(&self, barcode: &Barcode, away: Option<Away>) -> Result<()> {
        let known = self.home.store.cartridges()?.iter().any(|known| known.barcode == *barcode);
        if known { self.set_away(barcode, away) } else { Ok(()) }
    }

    pub fn label(&self, barcode: &Barcode, erase: bool) -> Result<()> {
        let node = self.node()?;
        self.with_new_label(barcode, |volume, spare| node.label(volume, spare, erase))
    }

    pub fn self_test(
        &self,
        serial: &str,
        scratch: &Barcode,
        erase: bool,
        bytes: u64,
    ) -> Result<SelfTest> {
        let node = self.node()?;
        self.with_new_label(scratch, |volume, spare| {
            node.self_test(serial, volume, spare, erase, bytes)
        })
    }

    /// A cartridge that holds any fragment is never labelled again.
    fn with_new_label<T>(
        &self,
        barcode: &Barcode,
        work: impl FnOnce(&Volume, Option<LabelId>) -> Result<T, Failure>,
    ) -> Result<T> {
        let (store, old) = (&self.home.store, self.record(barcode)?);
        let fragments: i64 = store.fragments_on(barcode)?.iter().map(|(_, count, _)| count).sum();
        if fragments > 0 {
            return Err(failed(format!(
                "cartridge {barcode} holds {fragments} fragments of this archive, so it is never overwritten"
            )));
        }
        if old.state == CartridgeState::Retired {
            return Err(failed(format!("cartridge {barcode} is retired, which is for good")));
        }
        let mut new = Cartridge::blank(barcode.clone());
        // Until the outcome is known, it bears one label or the other and must not be written.
        new.set_state(
            CartridgeState::Frozen,
            "its labelling was cut short; label it again, with --erase",
        );
        store.save_cartridge(&new)?;
        let result = work(&new.volume(), Some(old.label));
        match &result {
            Ok(_) => store.save_cartridge(&Cartridge {
                label: new.label,
                end_block: FIRST_DATA_BLOCK,
                ..Cartridge::blank(new.barcode)
            })?,
            Err(failure) if matches!(failure.cause, Cause::Foreign | Cause::ReadOnly) => {
                store.save_cartridge(&old)?
            }
            Err(_) => {}
        }
        Ok(result?)
    }
}
