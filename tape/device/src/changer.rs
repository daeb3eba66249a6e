//! A library's robot.

use std::{ops::Range, sync::Arc, time::Duration};

use crate::{
    Bus, Data, Element, ElementKind, Error, Fault, Identity,
    error::optional,
    link::Link,
    scsi::{
        Cdb,
        element_status::{self, CURRENT_DATA, Detail, IDENTIFIERS, Span},
        inquiry::TYPE_CHANGER,
        opcode,
        sense::Sense,
    },
};

/// Some changers refuse to report more at once.
const ELEMENTS_PER_REQUEST: u16 = 1000;
/// A library takes stock after a reset, or when its door has been opened.
const STOCKTAKING: Duration = Duration::from_secs(30 * 60);

/// The ways to ask for drives' serial numbers. The HPE MSL3040 answers the first; some changers
/// refuse identifiers together with barcodes, or with current data.
const SERIAL_REQUESTS: [Detail; 4] = [
    Detail { barcodes: true, flags: IDENTIFIERS | CURRENT_DATA },
    Detail { barcodes: false, flags: IDENTIFIERS | CURRENT_DATA },
    Detail { barcodes: false, flags: IDENTIFIERS },
    Detail { barcodes: true, flags: IDENTIFIERS },
];

pub fn is_cleaning_barcode(barcode: &str) -> bool {
    barcode.starts_with("CLN")
}

pub struct Changer {
    bus: Arc<dyn Bus>,
    link: Link,
    picker: u16,
}

impl Changer {
    pub fn open(bus: Arc<dyn Bus>, serial: &str) -> Result<Self, Error> {
        let link = Link::find(&*bus, TYPE_CHANGER, serial)?;
        let mut changer = Self { bus, link, picker: 0 };
        changer.spans()?;
        Ok(changer)
    }

    pub fn identity(&self) -> &Identity {
        &self.link.identity
    }

    pub fn now(&self) -> Duration {
        self.link.transport.now()
    }

    /// Finds the changer again after [`Fault::Reset`]. Only an inventory tells whether a move that
    /// was under way took place.
    pub fn recover(&mut self) -> Result<(), Error> {
        self.link.reconnect(&*self.bus)
    }

    /// Every element: pickers, slots, mail slots, then drives. A drive's serial number is `None`
    /// if the changer will not tell it.
    pub fn inventory(&mut self) -> Result<Vec<Element>, Error> {
        let mut inventory = Vec::new();
        for span in self.spans()? {
            let mut elements = match optional(self.read(span, Detail { barcodes: true, flags: 0 }))?
            {
                Some(elements) => elements,
                None => self.read(span, Detail { barcodes: false, flags: 0 })?,
            };
            if span.kind == ElementKind::Drive {
                self.add_serials(span, &mut elements)?;
            }
            // An empty drive bay may go unreported, but an unreported slot could hide a cartridge.
            if span.kind == ElementKind::Slot && elements.len() < span.count.into() {
                let words = format!("it reported {} of its {} slots", elements.len(), span.count);
                return Err(self.link.stated("taking the inventory", Fault::Other, words));
            }
            inventory.extend(elements);
        }
        Ok(inventory)
    }

    /// Makes the robot look in every slot, which can take half an hour.
    pub fn rescan(&mut self) -> Result<(), Error> {
        self.when_ready(|link| link.run(Cdb::new(opcode::INITIALIZE_ELEMENT_STATUS), Data::None))
            .map(drop)
    }

    /// Returns when the move began and ended, on the bus's clock. `from` may be the picker.
    pub fn move_medium(&mut self, from: u16, to: u16) -> Result<Range<Duration>, Error> {
        let cdb = element_status::move_medium(self.picker, from, to);
        let reply = self.when_ready(|link| link.run(cdb, Data::None))?;
        let end = self.now();
        Ok(end.saturating_sub(reply.elapsed)..end)
    }

    fn when_ready<T>(&mut self, run: impl Fn(&mut Link) -> Result<T, Error>) -> Result<T, Error> {
        match run(&mut self.link) {
            Err(error) if error.sense().is_some_and(|sense| sense.is_becoming_ready()) => {
                self.link.wait_while(STOCKTAKING, Sense::is_becoming_ready)?;
                run(&mut self.link)
            }
            result => result,
        }
    }

    /// Read afresh each time, because an operator can turn slots into mail slots.
    fn spans(&mut self) -> Result<[Span; 4], Error> {
        use element_status::{ADDRESS_REPLY_BYTES, parse_addresses, read_addresses};
        let spans = self.when_ready(|link| {
            link.query(read_addresses(), ADDRESS_REPLY_BYTES, parse_addresses)
        })?;
        self.picker = spans[0].first;
        Ok(spans)
    }

    /// Reads a span in as many requests as the changer's limits make it take.
    fn read(&mut self, span: Span, detail: Detail) -> Result<Vec<Element>, Error> {
        let length = element_status::REPLY_BYTES.min(self.link.transport.max_transfer_bytes());
        let mut elements: Vec<Element> = Vec::new();
        let (mut rest, mut most) = (span, ELEMENTS_PER_REQUEST);
        while rest.count > 0 {
            let part = Span { count: rest.count.min(most), ..rest };
            let cdb = element_status::read_status(part, detail, length);
            let mut found = match self
                .when_ready(|link| link.query(cdb, length, element_status::parse_status))
            {
                Err(error) if error.fault() == Fault::Unsupported && part.count > 1 => {
                    most = part.count / 2;
                    continue;
                }
                result => result?,
            };
            found.retain(|element| element.kind == span.kind && element.address >= rest.first);
            found.sort_by_key(|element| element.address);
            found.dedup_by_key(|element| element.address);
            found.truncate(rest.count.into());
            let next = found.last().and_then(|last| last.address.checked_add(1));
            rest.count -= found.len() as u16;
            elements.extend(found);
            match next {
                Some(next) if next - span.first < span.count => rest.first = next,
                // Addresses may have gaps, so only the count says that slots are exhausted.
                Some(next) if span.kind == ElementKind::Slot => rest.first = next,
                _ => break,
            }
        }
        Ok(elements)
    }

    fn add_serials(&mut self, span: Span, drives: &mut [Element]) -> Result<(), Error> {
        for detail in SERIAL_REQUESTS {
            if drives.iter().all(|drive| drive.drive_serial.is_some()) {
                break;
            }
            for found in optional(self.read(span, detail))?.unwrap_or_default() {
                if let Some(drive) = drives.iter_mut().find(|drive| drive.address == found.address)
                {
                    drive.drive_serial = drive.drive_serial.take().or(found.drive_serial);
                }
            }
        }
        Ok(())
    }
}
