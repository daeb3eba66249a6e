//! Where each cartridge is: what the libraries say, set beside what operators have said.

use std::collections::BTreeMap;

use entail_api::{Result, verbs::Place};
use entail_order::Media;
use entail_wave::{Barcode, Inventory};

use crate::{Away, Cartridge, Shared, catalogue::StoredStripe};

/// What the libraries say.
#[derive(Clone, Debug, Default)]
pub struct Survey {
    /// Each with the name of its library.
    pub places: BTreeMap<Barcode, (Place, String)>,
    /// `None` if there is only the one that was surveyed, whatever its name has been.
    pub libraries_up: Option<Vec<String>>,
    pub rooms: Vec<Room>,
    pub drives: usize,
    /// Whether every library is known to be simulated.
    pub simulated: bool,
}

/// A library, whose node has a shelf.
#[derive(Clone, Debug, serde::Serialize, serde::Deserialize)]
pub struct Room {
    pub library: String,
    pub site: String,
    #[serde(skip)]
    pub up: bool,
}

impl PartialEq for Room {
    fn eq(&self, other: &Self) -> bool {
        self.library == other.library
    }
}

impl From<&Inventory> for Survey {
    fn from(inventory: &Inventory) -> Self {
        let libraries = || inventory.libraries.iter();
        let places = inventory
            .cartridges()
            .map(|(code, at)| (code.clone(), (Place::Library, at.name.clone())));
        Self {
            places: places.collect(),
            libraries_up: Some(
                libraries().filter(|l| l.cartridges.is_some()).map(|l| l.name.clone()).collect(),
            ),
            rooms: libraries()
                .map(|l| Room {
                    library: l.name.clone(),
                    site: l.site.clone(),
                    up: l.cartridges.is_some(),
                })
                .collect(),
            drives: inventory.drives,
            simulated: libraries().count() > 0 && libraries().all(|library| library.simulated),
        }
    }
}

impl Survey {
    /// That of most of the cartridges.
    pub fn media(&self) -> Media {
        let counts = itertools::Itertools::counts(
            self.places.keys().filter_map(|code| Media::of_barcode(&code.0)),
        );
        counts
            .into_iter()
            .max_by_key(|&(media, count)| (count, media))
            .map_or(Media::Lto9, |(media, _)| media)
    }
}

#[derive(Clone)]
pub struct Standing {
    pub survey: Survey,
    pub cartridges: BTreeMap<Barcode, Cartridge>,
}

impl Standing {
    pub fn place(&self, barcode: &Barcode) -> Place {
        let known = self.cartridges.get(barcode);
        // A library that has not been heard from since the planner started is down too.
        let is_down =
            |library| self.survey.libraries_up.as_ref().is_some_and(|up| !up.contains(library));
        match (self.survey.places.get(barcode), known.and_then(|cartridge| cartridge.away)) {
            (_, Some(Away::Lost)) => Place::Lost,
            (Some((place, _)), _) => *place,
            (None, Some(_)) => Place::Vaulted,
            _ if known.is_some_and(|cartridge| {
                !cartridge.library.is_empty() && is_down(&cartridge.library)
            }) =>
            {
                Place::Offline
            }
            _ => Place::Missing,
        }
    }

    pub fn is_vaulted(&self, barcode: &Barcode) -> bool {
        matches!(self.place(barcode), Place::Vaulted | Place::MailSlot)
    }

    /// Whether what it holds counts toward the margin.
    pub fn counts(&self, barcode: &Barcode) -> bool {
        !matches!(self.place(barcode), Place::Lost | Place::Missing)
    }

    /// A stripe's members that are damaged or gone.
    pub fn lacking(&self, stripe: &StoredStripe) -> Vec<usize> {
        let lacks = |member, at: &Barcode| stripe.damaged.contains(&member) || !self.counts(at);
        stripe
            .members()
            .filter(|(member, at)| lacks(*member, &at.barcode))
            .map(|(member, _)| member)
            .collect()
    }
}

impl Shared {
    /// It starts no node, if there is another way to know.
    pub fn standing(&self) -> Result<Standing> {
        match self.surveyor.as_ref().filter(|_| self.linked().is_none()) {
            Some(survey) => self.standing_by(survey()?),
            None => self.reach(),
        }
    }

    /// Only what the node's drives can reach is at hand.
    pub fn reach(&self) -> Result<Standing> {
        let survey = Survey::from(&self.link()?.scheduler.inventory()?);
        let libraries_up = survey.libraries_up.filter(|_| self.surveyor.is_none());
        self.standing_by(Survey { libraries_up, ..survey })
    }

    pub fn standing_by(&self, survey: Survey) -> Result<Standing> {
        let cartridges = self.store.cartridges()?.into_iter().map(|c| (c.barcode.clone(), c));
        Ok(Standing { survey, cartridges: cartridges.collect() })
    }
}
