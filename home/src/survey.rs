//! Where the cartridges are, as the changer tells it to a command that does not have the drives.

use entail_api::{Result, failed, verbs::Place};
use entail_device::{Changer, ElementKind};
use entail_planner::{Room, Survey};
use entail_wave::Barcode;

use crate::{Home, LOCAL};

impl Home {
    pub(crate) fn survey(&self) -> Result<Survey> {
        let (pool, mut drives) = (self.config.library.pool()?, self.config.library.drives.len());
        let mut places =
            Vec::from_iter(pool.listed().into_iter().map(|barcode| (barcode, Place::Shelf)));
        if let Some(serial) = self.changer() {
            let elements = Changer::open(self.bus(), &serial)
                .and_then(|mut changer| changer.inventory())
                .map_err(failed)?;
            if drives == 0 {
                drives =
                    elements.iter().filter(|element| element.kind == ElementKind::Drive).count();
            }
            let place = |kind| match kind {
                ElementKind::Slot => Place::Slot,
                ElementKind::Drive => Place::Drive,
                ElementKind::Picker => Place::Picker,
                ElementKind::MailSlot => Place::MailSlot,
            };
            let found =
                elements.into_iter().filter_map(|e| Some((Barcode(e.barcode?), place(e.kind))));
            places = found.filter(|(barcode, _)| pool.contains(barcode)).collect();
        }
        let places = places
            .into_iter()
            .map(|(barcode, place)| (barcode, (place, LOCAL.to_owned())))
            .collect();
        let rooms =
            vec![Room { library: LOCAL.into(), site: self.config.node.site.clone(), up: true }];
        Ok(Survey {
            rooms,
            places,
            libraries_up: None,
            drives,
            simulated: self.simulator.is_some(),
        })
    }
}
