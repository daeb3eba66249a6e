//! The changer, and what is where.

use std::{ops::Range, time::Duration};

use entail_device::{Changer, Element, ElementKind};
use entail_wave::{Barcode, Cause, Failure};

use crate::node_failure;

const MOVE_TRIES: usize = 3;

pub struct Robot {
    changer: Changer,
    pub elements: Vec<Element>,
}

/// What an element holds. A cartridge with no readable barcode has an empty one.
pub fn holds(element: &Element) -> Option<Barcode> {
    element.full.then(|| Barcode(element.barcode.clone().unwrap_or_default()))
}

impl Robot {
    pub fn new(mut changer: Changer) -> Result<Self, Failure> {
        Ok(Self { elements: changer.inventory().map_err(node_failure)?, changer })
    }

    pub fn refresh(&mut self) -> Result<(), Failure> {
        let inventory = self.changer.inventory();
        let again = |_| self.changer.recover().and_then(|()| self.changer.inventory());
        self.elements = inventory.or_else(again).map_err(node_failure)?;
        Ok(())
    }

    pub fn rescan(&mut self) -> Result<(), Failure> {
        self.changer.rescan().map_err(node_failure)?;
        self.refresh()
    }

    pub fn at(&self, address: u16) -> Option<&Element> {
        self.elements.iter().find(|element| element.address == address)
    }

    pub fn full(&self, kind: ElementKind) -> impl Iterator<Item = &Element> {
        self.elements.iter().filter(move |element| element.kind == kind && element.full)
    }

    pub fn vacant(&self, kind: ElementKind) -> Result<u16, Failure> {
        let vacant = self.elements.iter().find(|element| element.kind == kind && !element.full);
        let name = if kind == ElementKind::MailSlot { "mail slot" } else { "slot" };
        vacant
            .map(|element| element.address)
            .ok_or_else(|| node_failure(format!("the library has no empty {name}")))
    }

    pub fn find(&self, barcode: &Barcode) -> Result<&Element, Failure> {
        let found = self.elements.iter().find(|element| holds(element).as_ref() == Some(barcode));
        found.ok_or_else(|| Failure::new(Cause::Unreachable, "it is not in the library"))
    }

    /// Moves a cartridge to `to`, and returns when that began and ended on the library's clock.
    pub fn fetch(&mut self, barcode: &Barcode, to: u16) -> Result<Range<Duration>, Failure> {
        self.empty_picker()?;
        self.carry(self.find(barcode)?.address, to)
    }

    /// Moves the cartridge at `from` to the slot it came from, or to any other.
    pub fn stow(&mut self, from: u16) -> Result<Range<Duration>, Failure> {
        let is_free_slot = |&address: &u16| {
            self.at(address).is_some_and(|slot| slot.kind == ElementKind::Slot && !slot.full)
        };
        let home = self.at(from).and_then(|element| element.source).filter(is_free_slot);
        let carried = self.carry(from, home.map_or_else(|| self.vacant(ElementKind::Slot), Ok)?);
        // Someone may have taken it out by hand.
        let is_gone = self.at(from).is_some_and(|element| !element.full)
            && self.full(ElementKind::Picker).next().is_none();
        carried.or_else(|failure| {
            is_gone.then(|| self.changer.now()..self.changer.now()).ok_or(failure)
        })
    }

    /// Puts away a cartridge that a failed move left in the picker.
    pub fn empty_picker(&mut self) -> Result<(), Failure> {
        let picker = self.full(ElementKind::Picker).next().map(|picker| picker.address);
        picker.map_or(Ok(()), |picker| self.stow(picker).map(drop))
    }

    fn carry(&mut self, mut from: u16, to: u16) -> Result<Range<Duration>, Failure> {
        let (origin, cartridge) = (from, self.at(from).and_then(holds));
        let mut tries = 0;
        loop {
            let error = match self.changer.move_medium(from, to) {
                Ok(times) => {
                    self.note_move(origin, from, to);
                    return Ok(times);
                }
                Err(error) => error,
            };
            tries += 1;
            // The move may have ended anywhere: where it began, in the picker, or where it should.
            self.changer.recover().and_then(|()| self.changer.rescan()).map_err(node_failure)?;
            self.refresh()?;
            match self.elements.iter().find(|element| element.full && holds(element) == cartridge) {
                Some(found) if found.address == to => {
                    return Ok(self.changer.now()..self.changer.now());
                }
                Some(found) if tries < MOVE_TRIES => from = found.address,
                _ => return Err(Failure::new(Cause::Unreachable, error)),
            }
            tracing::warn!("{error}; trying again");
        }
    }

    fn note_move(&mut self, origin: u16, from: u16, to: u16) {
        let barcode = self.at(from).and_then(|element| element.barcode.clone());
        for element in &mut self.elements {
            if element.address == from {
                (element.full, element.barcode, element.source) = (false, None, None);
            } else if element.address == to {
                (element.full, element.barcode, element.source) =
                    (true, barcode.clone(), Some(origin));
            }
        }
    }
}
