//! Who gets which drive. A state machine with no I/O.

use entail_order::Media;
use entail_wave::Barcode;

/// A request for a drive.
#[derive(Clone, Debug, Default)]
pub struct Want {
    /// The cartridge to have in it. With none, it keeps whatever it has.
    pub barcode: Option<Barcode>,
    pub avoid: Vec<usize>,
    /// This drive and no other, even if it is out of service.
    pub only: Option<usize>,
}

impl Want {
    pub fn cartridge(barcode: &Barcode) -> Self {
        Self { barcode: Some(barcode.clone()), ..Self::default() }
    }

    pub fn drive(drive: usize) -> Self {
        Self { only: Some(drive), ..Self::default() }
    }
}

#[derive(Clone, Debug, Default)]
pub struct DriveState {
    pub generation: Option<u8>,
    pub in_service: bool,
    pub holds: Option<Barcode>,
    /// What it is working on. That cartridge may still be on its way.
    pub serving: Option<Want>,
    /// When it last finished, in turns.
    pub last_used: u64,
}

pub struct Dispatcher<T> {
    pub drives: Vec<DriveState>,
    queue: Vec<(Want, T)>,
    turn: u64,
}

impl<T> Dispatcher<T> {
    pub fn new(drives: Vec<DriveState>) -> Self {
        Self { drives, queue: Vec::new(), turn: 0 }
    }

    pub fn submit(&mut self, want: Want, job: T) {
        self.queue.push((want, job));
    }

    pub fn queued(&self) -> usize {
        self.queue.len()
    }

    pub fn suits(&self, drive: usize, want: &Want) -> bool {
        let state = &self.drives[drive];
        let media = want.barcode.as_ref().and_then(|barcode| Media::of_barcode(&barcode.0));
        let fits = media.zip(state.generation).is_none_or(|(media, drive)| media.fits_drive(drive));
        fits && !want.avoid.contains(&drive) && want.only.map_or(state.in_service, |d| d == drive)
    }

    /// The drive that has a want's cartridge, or is about to.
    fn holder(&self, want: &Want) -> Option<usize> {
        let barcode = Some(want.barcode.as_ref()?);
        self.drives.iter().position(|drive| {
            let coming = drive.serving.as_ref().and_then(|want| want.barcode.as_ref());
            drive.holds.as_ref() == barcode || coming == barcode
        })
    }

    /// The idle drive to give a cartridge to: an empty one, or the one unused for longest. A drive
    /// whose own cartridge is wanted keeps it.
    fn best_idle(&self, want: &Want) -> Option<usize> {
        let wanted = |drive| self.queue.iter().any(|(other, _)| self.holder(other) == Some(drive));
        (0..self.drives.len())
            .filter(|&drive| self.drives[drive].serving.is_none() && self.suits(drive, want))
            .filter(|&drive| !wanted(drive))
            .min_by_key(|&drive| (self.drives[drive].holds.is_some(), self.drives[drive].last_used))
    }

    /// What an idle drive should do now. It then counts as busy until [`Self::finish`].
    pub fn next(&mut self, drive: usize) -> Option<Order<T>> {
        let find =
            |test: &dyn Fn(&Want) -> bool| self.queue.iter().position(|(want, _)| test(want));
        let here = |want: &Want| self.holder(want) == Some(drive);
        let ready = find(&|want| (want.barcode.is_none() || here(want)) && self.suits(drive, want));
        if ready.is_none() && find(&here).is_some() {
            self.drives[drive].serving = Some(Want::default());
            return Some(Order::GiveUp);
        }
        let fetchable =
            |want: &Want| self.holder(want).is_none() && self.best_idle(want) == Some(drive);
        let (want, job) = self.queue.remove(ready.or_else(|| find(&fetchable))?);
        self.drives[drive].serving = Some(want.clone());
        Some(Order::Serve(want, job))
    }

    pub fn finish(&mut self, drive: usize, holds: Option<Barcode>, in_service: bool) {
        self.turn += 1;
        let state = &mut self.drives[drive];
        *state = DriveState { holds, in_service, serving: None, last_used: self.turn, ..*state };
    }

    /// Takes out the jobs that no drive can ever serve, or whose cartridge `stuck_in` keeps.
    pub fn hopeless(&mut self, stuck_in: Option<usize>) -> Vec<T> {
        let (mut jobs, mut at) = (Vec::new(), 0);
        while let Some((want, _)) = self.queue.get(at) {
            let stuck = stuck_in.is_some_and(|drive| self.holder(want) == Some(drive));
            if stuck || !(0..self.drives.len()).any(|drive| self.suits(drive, want)) {
                jobs.push(self.queue.remove(at).1);
            } else {
                at += 1;
            }
        }
        jobs
    }
}

pub enum Order<T> {
    Serve(Want, T),
    /// Put the cartridge back: it is wanted in another drive.
    GiveUp,
}

#[cfg(test)]
mod tests {
    use super::*;

    fn plant(holding: &[Option<&str>]) -> Dispatcher<&'static str> {
        let drive = |holds: &Option<&str>| DriveState {
            generation: Some(9),
            in_service: true,
            holds: holds.map(|barcode| Barcode(barcode.into())),
            ..DriveState::default()
        };
        Dispatcher::new(holding.iter().map(drive).collect())
    }

    fn want(barcode: &str) -> Want {
        Want::cartridge(&Barcode(barcode.into()))
    }

    fn served(plant: &mut Dispatcher<&'static str>, drive: usize) -> Option<&'static str> {
        plant.next(drive).map(|order| match order {
            Order::Serve(_, job) => job,
            Order::GiveUp => "give up",
        })
    }

    #[test]
    fn two_wants_of_one_cartridge_share_one_mount() {
        let mut plant = plant(&[None, None]);
        plant.submit(want("A"), "first");
        plant.submit(want("A"), "second");
        assert_eq!((served(&mut plant, 0), served(&mut plant, 1)), (Some("first"), None));
        plant.finish(0, want("A").barcode, true);
        assert_eq!((served(&mut plant, 1), served(&mut plant, 0)), (None, Some("second")));
    }

    #[test]
    fn a_mounted_cartridge_is_served_first_and_an_empty_drive_filled_first() {
        let mut plant = plant(&[Some("A"), Some("B"), None]);
        plant.submit(want("C"), "c");
        plant.submit(want("A"), "a");
        assert_eq!([0, 1, 2].map(|drive| served(&mut plant, drive)), [Some("a"), None, Some("c")]);
    }

    #[test]
    fn a_drive_gives_up_a_cartridge_that_is_wanted_elsewhere() {
        let mut plant = plant(&[Some("A"), None]);
        plant.submit(Want { avoid: vec![0], ..want("A") }, "a");
        assert_eq!((served(&mut plant, 1), served(&mut plant, 0)), (None, Some("give up")));
        plant.finish(0, None, true);
        assert_eq!(served(&mut plant, 1), Some("a"));
    }

    #[test]
    fn a_want_that_fits_no_drive_is_hopeless() {
        let mut plant = plant(&[None]);
        plant.submit(want("E00001LA"), "LTO-10");
        plant.submit(want("E00001L8"), "LTO-8");
        assert_eq!(plant.hopeless(None), ["LTO-10"]);
    }
}
