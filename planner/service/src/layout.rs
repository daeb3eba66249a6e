//! Which cartridges may take which members of a collection's stripes. Pure, once it is made.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use entail_api::{Affinity, Domain, Policy, Result, failed};
use entail_codec::stripe::Code;
use entail_order::Media;
use entail_wave::{Barcode, Library};
use globset::{GlobBuilder, GlobSet, GlobSetBuilder};
use itertools::Itertools;

use crate::{Away, Cartridge, CartridgeState, Shared};

#[derive(Clone)]
pub struct Layout {
    /// With the parities of any offsite copy, which are its last members.
    pub code: Code,
    /// Collections with the same one share cartridges.
    pub cohort: String,
    /// A medium that is being left behind.
    pub shunned: Option<Media>,
    policy: Policy,
    offsite_members: usize,
    pool: GlobSet,
    offsite: GlobSet,
    /// By any collection, as its pool, or for its offsite copy.
    claimed: GlobSet,
    vault_bound: GlobSet,
}

pub fn patterns<'a>(patterns: impl IntoIterator<Item = &'a String>) -> Result<GlobSet> {
    let mut set = GlobSetBuilder::new();
    for pattern in patterns {
        set.add(GlobBuilder::new(pattern.trim()).case_insensitive(true).build().map_err(failed)?);
    }
    set.build().map_err(failed)
}

impl Shared {
    pub fn layout(&self, collection: &str) -> Result<Arc<Layout>> {
        let all = self.store.catalogue.db().records_everywhere::<Policy>(None)?;
        let policy = all.iter().find(|(of, _)| of == collection).map(|(_, policy)| policy.clone());
        let Policy { code, pool, domain, offsite, retention, affinity, .. } =
            policy.clone().unwrap_or_default();
        let code = code.map_or(self.settings.code, |code| code.0);
        let (code, offsite_members) =
            if offsite.is_empty() { (code, 0) } else { (code.with_whole_copy(), code.k()) };
        let company = if affinity == Affinity::Access {
            format!("@{collection}")
        } else {
            retention.to_string()
        };
        Ok(Arc::new(Layout {
            code,
            cohort: format!("{code} {domain} {pool:?} {offsite:?} {company}"),
            shunned: None,
            policy: policy.unwrap_or_default(),
            offsite_members,
            pool: patterns(&pool)?,
            offsite: patterns(&offsite)?,
            claimed: patterns(all.iter().flat_map(|(_, policy)| &policy.pool))?,
            vault_bound: patterns(all.iter().flat_map(|(_, policy)| &policy.offsite))?,
        }))
    }
}

/// What a pass has ruled out so far.
#[derive(Default)]
pub struct Taken {
    /// The one member that each cartridge may take. One that has another already may take none.
    pub cartridges: HashMap<Barcode, Option<usize>>,
    /// Likewise for libraries or sites.
    pub domains: HashMap<String, usize>,
}

impl Layout {
    /// For a stripe that may have been written under an earlier policy.
    pub fn for_code(&self, code: Code) -> Self {
        match code == self.code {
            true => self.clone(),
            false => Self {
                code,
                offsite_members: 0,
                cohort: format!("{code} for {}", self.cohort),
                ..self.clone()
            },
        }
    }

    pub fn is_vault_bound(&self, barcode: &Barcode) -> bool {
        self.vault_bound.is_match(&barcode.0)
    }

    fn is_offsite(&self, member: usize) -> bool {
        member >= self.code.width() - self.offsite_members
    }

    /// Whether a cartridge is in the pool for a member.
    pub fn admits(&self, member: usize, barcode: &Barcode) -> bool {
        let in_pool = match self.is_offsite(member) {
            true => self.offsite.is_match(&barcode.0),
            false if self.is_vault_bound(barcode) => false,
            false if self.pool.is_empty() => !self.claimed.is_match(&barcode.0),
            false => self.pool.is_match(&barcode.0),
        };
        in_pool && self.shunned.is_none_or(|media| Media::of_barcode(&barcode.0) != Some(media))
    }

    /// What a member there would take from the others, besides its cartridge. An offsite copy is
    /// bound for its vault, wherever it is written.
    pub fn domain<'a>(&self, member: usize, cartridge: &'a Cartridge) -> Option<&'a String> {
        match self.policy.domain {
            _ if self.is_offsite(member) => None,
            Domain::Cartridge => None,
            Domain::Library => Some(&cartridge.library),
            Domain::Site => Some(&cartridge.site),
        }
    }

    /// Gives each of `members` a cartridge: the one that the cohort has, or another that is open, or a
    /// blank. Returns every record that has changed, those of the members first and in their order.
    pub fn choose(
        &self,
        members: &[usize],
        known: Vec<Cartridge>,
        reachable: &[(&Barcode, &Library)],
        taken: &mut Taken,
    ) -> Result<Vec<Cartridge>, String> {
        let listed: HashSet<_> = known.iter().map(|cartridge| cartridge.barcode.clone()).collect();
        let whereabouts: HashMap<_, _> = reachable.iter().copied().collect();
        let blanks =
            reachable.iter().map(|&(barcode, _)| barcode).filter(|code| !listed.contains(code));
        let mut all = known;
        all.extend(blanks.sorted().map(|barcode| Cartridge::blank(barcode.clone())));
        for cartridge in &mut all {
            if let Some(library) = whereabouts.get(&cartridge.barcode) {
                (cartridge.library, cartridge.site) = (library.name.clone(), library.site.clone());
            }
        }
        let suits = |c: &Cartridge, member: usize, taken: &Taken| {
            c.state == CartridgeState::Open
                && c.away != Some(Away::Lost)
                && whereabouts.contains_key(&c.barcode)
                && self.admits(member, &c.barcode)
                && taken.cartridges.get(&c.barcode).is_none_or(|&had| had == Some(member))
                && self
                    .domain(member, c)
                    .and_then(|d| taken.domains.get(d))
                    .is_none_or(|&had| had == member)
        };
        let seat = |c: &Cartridge| c.member.filter(|_| c.cohort == self.cohort);
        let (mut chosen, mut unseated) = (HashMap::new(), Vec::new());
        // Those that are seated keep their domains, and so choose first.
        let order =
            members.iter().sorted_by_key(|&&member| !all.iter().any(|c| seat(c) == Some(member)));
        for &member in order.collect_vec() {
            let seated = all.extract_if(.., |c| seat(c) == Some(member)).collect_vec();
            let (fit, unfit): (Vec<_>, Vec<_>) =
                seated.into_iter().partition(|c| suits(c, member, taken));
            unseated.extend(unfit.into_iter().map(|c| Cartridge { member: None, ..c }));
            // Spread over libraries, so that fewer members go down with one node.
            let crowd = |c: &Cartridge| {
                let others =
                    chosen.values().chain(all.iter().filter(|other| seat(other).is_some()));
                others.filter(|other: &&Cartridge| other.library == c.library).count()
            };
            let crowds: HashMap<_, _> = all
                .iter()
                .unique_by(|c| &c.library)
                .map(|c| (c.library.clone(), crowd(c)))
                .collect();
            let mut cartridge = match fit.into_iter().next() {
                Some(cartridge) => cartridge,
                None => {
                    let free =
                        all.iter().positions(|c| c.member.is_none() && suits(c, member, taken));
                    let best = free.min_by_key(|&at| crowds[&all[at].library]);
                    all.remove(best.ok_or_else(|| self.shortage(member))?)
                }
            };
            (cartridge.cohort, cartridge.member) = (self.cohort.clone(), Some(member));
            taken.cartridges.insert(cartridge.barcode.clone(), Some(member));
            taken
                .domains
                .extend(self.domain(member, &cartridge).map(|domain| (domain.clone(), member)));
            chosen.insert(member, cartridge);
        }
        Ok(members.iter().filter_map(|member| chosen.remove(member)).chain(unseated).collect())
    }

    fn shortage(&self, member: usize) -> String {
        let Policy { pool, offsite, domain, .. } = &self.policy;
        let mut text = "no blank cartridge is left".to_owned();
        if self.is_offsite(member) {
            text += &format!(" in the offsite pool {}", offsite.join(", "));
        } else if !pool.is_empty() {
            text += &format!(" in the pool {}", pool.join(", "));
        }
        if *domain != Domain::Cartridge && !self.is_offsite(member) {
            text += &format!(" in a {domain} that is up and has no other member of the stripe");
        }
        text + &self.shunned.map(|media| format!(" that is not {media}")).unwrap_or_default()
    }
}
