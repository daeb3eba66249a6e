//! What the node is doing. Nothing here waits for a drive or for the robot.

use std::time::Duration;

use entail_dataplane::{Meter, Reading};
use entail_device::Element;
use entail_wave::{LiveSlot, TapePath};

use crate::{LocalNode, Service, robot};

impl LocalNode {
    pub fn readings(&self) -> Vec<(Reading, Service)> {
        let site = &self.plant.site;
        let present = site.meters.iter().map(Meter::read).map(|reading| {
            let recorded = || site.roster.drive(&reading.serial).service;
            let service = reading.lost.clone().map_or_else(recorded, Service::Absent);
            (reading, service)
        });
        let absent = self.plant.absent.iter().map(|(serial, reason)| {
            let reading = Reading { serial: serial.clone(), ..Reading::default() };
            (reading, Service::Absent(reason.clone()))
        });
        present.chain(absent).collect()
    }

    pub fn slots(&self) -> Vec<LiveSlot> {
        let (site, mut seen) = (&self.plant.site, self.plant.site.elements.lock());
        if let Some(robot) = site.robot.as_ref().and_then(|robot| robot.try_lock()) {
            seen.clone_from(&robot.elements);
        }
        let slot = |element: &Element| LiveSlot {
            address: element.address,
            kind: element.kind.to_string(),
            barcode: robot::holds(element),
        };
        seen.iter().map(slot).collect()
    }

    /// Each drive's last few, newest first.
    pub fn paths(&self) -> Vec<TapePath> {
        self.plant.site.meters.iter().flat_map(Meter::paths).collect()
    }

    pub fn queued_mounts(&self) -> usize {
        self.plant.queued()
    }

    /// How many are in use, and how many there is room for.
    pub fn stage_tiles(&self) -> (usize, usize) {
        (self.engine.stage_used_tiles(), self.engine.stage_tiles())
    }

    pub fn delivered_bytes(&self) -> u64 {
        self.engine.delivered_bytes()
    }

    /// Whether every shard answers within `limit`.
    pub fn is_alive(&self, limit: Duration) -> bool {
        self.engine.is_alive(limit)
    }
}
