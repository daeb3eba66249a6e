//! Finds the drives and changers on a bus.

use serde::{Deserialize, Serialize};

use crate::{
    Bus, Error,
    link::Link,
    scsi::inquiry::{self, TYPE_CHANGER, TYPE_TAPE},
};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Identity {
    /// Good only until the device is next reset.
    pub path: String,
    pub vendor: String,
    pub product: String,
    pub revision: String,
    pub serial: String,
}

impl Identity {
    /// A drive's LTO generation, if its product name tells.
    pub fn generation(&self) -> Option<u8> {
        inquiry::generation(&self.product)
    }
}

#[derive(Debug, Default)]
pub struct Scan {
    pub drives: Vec<Identity>,
    pub changers: Vec<Identity>,
    /// Devices that would not open or answer.
    pub problems: Vec<Error>,
}

/// Sends only INQUIRY, which disturbs nobody. A device with several paths is listed once.
pub fn scan(bus: &dyn Bus) -> Result<Scan, Error> {
    let mut scan = Scan::default();
    for path in crate::link::paths(bus)? {
        let (list, link) = match Link::open(bus, &path) {
            Ok(link) if link.device_type == TYPE_TAPE => (&mut scan.drives, link),
            Ok(link) if link.device_type == TYPE_CHANGER => (&mut scan.changers, link),
            Ok(_) => continue,
            Err(problem) => {
                scan.problems.push(problem);
                continue;
            }
        };
        if list.iter().all(|known| known.serial != link.identity.serial) {
            list.push(link.identity);
        }
    }
    Ok(scan)
}
