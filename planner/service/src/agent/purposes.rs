//! Approvers, Purposes, their tokens, pledges and loci.

use std::{collections::BTreeMap, sync::Arc};

use entail_api::{
    Approver, At, Call, Error, Moment, Result, Selector, VersionRef, failed, token, verbs::*,
};
use entail_codec::{
    entry::{Kind, Provenance},
    keys::KeyTree,
    order::{Approval, Hash},
};
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::{Book, Principal, Sealed, bad_request, gates, hidden, jobs};
use crate::{Shared, history};

const MAX_PENDING: usize = 1000;
const MAX_ITEMS: usize = 100;
const MAX_SELECTOR_BYTES: usize = 1 << 20;

#[derive(Clone, Serialize, Deserialize)]
pub struct Charter {
    /// Without its selector.
    pub request: RequestPurpose,
    pub select: Option<Sealed<String>>,
    /// How many files were in scope, if a cap is a share of them.
    in_scope: Option<u64>,
    requested_by: String,
    approvals: BTreeMap<String, Approval>,
    approved: bool,
    revoked: bool,
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Account {
    pub calls: u64,
    pub spent: Spending,
}

impl Charter {
    /// `None` if its selector has been destroyed.
    pub fn terms(&self, tree: &KeyTree) -> Result<Option<RequestPurpose>> {
        let select = self.select.as_ref().map(|sealed| sealed.open(tree)).transpose()?;
        Ok((select != Some(None))
            .then(|| RequestPurpose { select: select.flatten(), ..self.request.clone() }))
    }

    pub fn caps(&self) -> Caps {
        let caps = &self.request.caps;
        let share =
            self.in_scope.zip(caps.max_percent).map(|(all, own)| all * u64::from(own) / 100);
        Caps { max_leaves: share.into_iter().chain(caps.max_leaves).min(), ..caps.clone() }
    }

    pub fn state(&self) -> PurposeState {
        match () {
            () if self.revoked => PurposeState::Revoked,
            () if self.request.until.has_passed() => PurposeState::Expired,
            () if !self.approved => PurposeState::Pending,
            () if self.request.from.is_some_and(|from| !from.has_passed()) => {
                PurposeState::Approved
            }
            () => PurposeState::Active,
        }
    }
}

/// What a Purpose's files have all passed.
pub fn scope(terms: &RequestPurpose) -> Result<Selector> {
    let classes = match &terms.classes[..] {
        [] => r#"not provenance_class("agent_derived", "quarantined")"#.to_owned(),
        classes => {
            format!("provenance_class({})", classes.iter().map(|it| format!("{it:?}")).join(", "))
        }
    };
    Ok(Selector::plain(terms.select.as_deref().unwrap_or("all"))?.confined(&classes.parse()?))
}

impl Book {
    pub fn approvers(&mut self) -> Result<Board> {
        Ok(self.board.get("")?.map(|(board, _)| board.clone()).unwrap_or_default())
    }
}

/// By name. One that is not an approver's signature of `terms` is an error.
fn signers(
    board: &Board,
    terms: Hash,
    approvals: &[Approval],
) -> Result<BTreeMap<String, Approval>> {
    let name = |approval: &Approval| {
        let refuse = |problem: String| Error::refused("APPROVAL_NEEDED", problem, &[]);
        let found = board.approvers.iter().find(|(_, key)| **key == approval.key);
        let (name, _) =
            found.ok_or_else(|| refuse(format!("{} is not on the board", approval.key)))?;
        let stale = || refuse(format!("{name}'s approval is of other terms than {terms}"));
        approval.is_for(terms).then(|| (name.clone(), approval.clone())).ok_or_else(stale)
    };
    approvals.iter().map(name).collect()
}

fn demand_board(board: &Board) -> Result<()> {
    let message = "nobody can approve that yet; 'entail set-board' names the approvers";
    (board.threshold > 0)
        .then_some(())
        .ok_or_else(|| Error::refused("APPROVAL_NEEDED", message, &[]))
}

/// The names of those who have signed, if they are enough.
pub fn demand_quorum(board: &Board, terms: Hash, approvals: &[Approval]) -> Result<Vec<String>> {
    demand_board(board)?;
    let (have, need) = (signers(board, terms, approvals)?, board.threshold);
    if have.len() >= need.into() {
        return Ok(have.into_keys().collect());
    }
    let message = format!(
        "it has {} of the {need} approvals that it needs; have approvers run 'entail key approve {terms} --key FILE', and give what that prints as --approval",
        have.len()
    );
    Err(Error::refused(
        "APPROVAL_NEEDED",
        message,
        &[("have", have.len() as u64), ("need", need.into())],
    ))
}

pub fn set_board(shared: &Shared, verb: SetBoard, _: &Call) -> Result<Board> {
    let SetBoard { approvers, threshold, approval } = verb;
    let board = Board {
        threshold,
        approvers: approvers.iter().map(|Approver(name, key)| (name.to_string(), *key)).collect(),
    };
    let distinct = board.approvers.values().map(|key| key.0).unique().count();
    if distinct != approvers.len()
        || distinct > MAX_ITEMS
        || !(1..=distinct).contains(&threshold.into())
    {
        return Err(bad_request(
            "a board has up to 100 approvers, each with its own name and key, and a threshold from 1 to their number",
        ));
    }
    shared.agency.ledger.change(|book| {
        let (old, changes) = book.board.get("")?.cloned().unwrap_or_default();
        if old.threshold > 0 && old != board {
            let terms = Hash::of(&("entail board", shared.store.archive(), changes, &board));
            demand_quorum(&old, terms, &approval)?;
        }
        book.board.put("", (board.clone(), changes + 1));
        Ok(board)
    })
}

fn describe(book: &mut Book, tree: &KeyTree, id: Hash) -> Result<Purpose> {
    let threshold = book.approvers()?.threshold;
    let charter = book.purposes.get(&id.to_string())?.ok_or_else(|| hidden("Purpose", id))?;
    let terms = charter.terms(tree)?.unwrap_or_else(|| charter.request.clone());
    let short =
        if charter.approved { 0 } else { threshold.saturating_sub(charter.approvals.len() as u8) };
    Ok(Purpose {
        id,
        state: charter.state(),
        approved_by: charter.approvals.keys().cloned().collect(),
        approvals_needed: short,
        requested_by: charter.requested_by.clone(),
        terms: serde_json::to_value(terms).map_err(failed)?,
    })
}

/// Fixes a request's versions. A Purpose's token learns nothing from that, so its request keeps to numbers.
fn settle(shared: &Shared, principal: &Principal, verb: &mut RequestPurpose) -> Result<()> {
    history::check_text("an authority", &verb.authority)?;
    let RequestPurpose { scope, classes, loci, jurisdictions, institutions, writes, .. } = &*verb;
    let lists = [
        scope.len(),
        classes.len(),
        loci.len(),
        jurisdictions.len(),
        institutions.len(),
        writes.len(),
    ];
    loci.iter()
        .chain(jurisdictions)
        .try_for_each(|text| history::check_text("a site or a tag", text))?;
    let problem = match () {
        () if verb.authority.trim().is_empty() => "needs an authority",
        () if scope.is_empty() || lists.iter().any(|&items| items > MAX_ITEMS) => {
            "has 1 to 100 collections, and up to 100 of anything else"
        }
        () if verb.select.as_ref().is_some_and(|text| text.len() > MAX_SELECTOR_BYTES) => {
            "has a selector of at most 1 MiB"
        }
        () if verb.until.has_passed() || verb.from.is_some_and(|from| from >= verb.until) => {
            "must end in the future, and after it starts"
        }
        () if verb.caps.max_depth > Some(token::MAX_DEPTH) => "allows a depth of at most 32",
        () if verb.caps.max_percent > Some(100) => "covers at most 100 percent",
        () => "",
    };
    if !problem.is_empty() {
        return Err(bad_request(format!("a Purpose {problem}")));
    }
    for class in &mut verb.classes {
        *class = class.parse::<Provenance>().map_err(bad_request)?.to_string();
    }
    for version in &mut verb.scope {
        let is_bare = *version == VersionRef::from(version.collection.clone());
        if principal.is_owner() {
            let found = principal.version(shared, version)?;
            *version = if is_bare { found.collection.into() } else { found };
        } else if !is_bare && !matches!(version.at, At::Number(_)) {
            return Err(bad_request("name each version by its number"));
        }
    }
    self::scope(verb).map(drop)
}

pub fn request_purpose(shared: &Shared, mut verb: RequestPurpose, call: &Call) -> Result<Purpose> {
    let (principal, tree) = (Principal::of(shared, call)?, shared.store.keys()?);
    settle(shared, &principal, &mut verb)?;
    // The salt keeps the id from confirming a guess at the selector.
    let terms = (
        shared.store.archive(),
        rand::random::<[u8; 16]>(),
        serde_json::to_string(&verb).map_err(failed)?,
    );
    let id = Hash::of(&("entail purpose", terms));
    shared.agency.ledger.change(|book| {
        demand_board(&book.approvers()?)?;
        let requested_by = format!("{} ({:.16})", principal.actors.join("/"), principal.purpose);
        let from_same =
            |it: &&Charter| it.requested_by.ends_with(&format!("({:.16})", principal.purpose));
        let all = book.purposes.all()?.values().filter(from_same);
        if all.filter(|it| it.state() == PurposeState::Pending).count() >= MAX_PENDING {
            return Err(Error::refused(
                "LIMIT",
                "the limit is 1,000 requests that await approval",
                &[],
            ));
        }
        let select = verb.select.take().map(|text| book.seal(&text)).transpose()?;
        let (approvals, in_scope, approved, revoked) = Default::default();
        let charter =
            Charter { request: verb, select, in_scope, requested_by, approvals, approved, revoked };
        book.purposes.put(&id.to_string(), charter);
        describe(book, &tree, id)
    })
}

fn count_scope(shared: &Shared, terms: &RequestPurpose) -> Result<u64> {
    let selector = scope(terms)?;
    // Of several versions of one collection, the last that is named stands for all.
    terms.scope.iter().rev().unique_by(|version| &version.collection).try_fold(
        0,
        |count, version| {
            let source = entail_api::Source::Version(version.clone());
            let (_, mut entries) = shared.entries(&source, &selector, &Default::default())?;
            entries.fold_ok(count, |count, entry| count + u64::from(entry.kind != Kind::Directory))
        },
    )
}

pub fn approve_purpose(shared: &Shared, verb: ApprovePurpose, _: &Call) -> Result<Purpose> {
    let (ledger, tree, name) =
        (&shared.agency.ledger, shared.store.keys()?, verb.purpose.to_string());
    let charter =
        ledger.book().purposes.get(&name)?.cloned().ok_or_else(|| hidden("Purpose", &name))?;
    let terms =
        charter.terms(&tree)?.filter(|terms| terms.caps.max_percent.is_some() && !charter.approved);
    let in_scope = terms.map(|terms| count_scope(shared, &terms)).transpose()?;
    ledger.change(|book| {
        let board = book.approvers()?;
        let signed = signers(&board, verb.purpose, &verb.approval)?;
        if let Some(charter) = book.purposes.edit(&name)?.filter(|charter| !charter.approved) {
            charter.approvals.extend(signed);
            charter.approvals.retain(|name, own| board.approvers.get(name) == Some(&own.key));
            (charter.approved, charter.in_scope) =
                (charter.approvals.len() >= board.threshold.into(), in_scope);
        }
        describe(book, &tree, verb.purpose)
    })
}

pub fn purposes(shared: &Shared, _: ListPurposes, _: &Call) -> Result<Governance> {
    let (tree, book) = (shared.store.keys()?, &mut *shared.agency.ledger.book());
    let ids = Vec::from_iter(book.purposes.all()?.keys().filter_map(|id| id.parse().ok()));
    Ok(Governance {
        board: book.approvers()?,
        pledges: book.pledges.all()?.clone(),
        loci: book.loci.all()?.clone(),
        purposes: ids.into_iter().map(|id| describe(book, &tree, id)).collect::<Result<_>>()?,
    })
}

pub fn mint(shared: &Shared, Mint { purpose, actor }: Mint, _: &Call) -> Result<Minted> {
    let tree = shared.store.keys()?;
    let Purpose { state, approvals_needed, .. } =
        describe(&mut shared.agency.ledger.book(), &tree, purpose)?;
    match state {
        PurposeState::Active | PurposeState::Approved => token::mint(&tree, purpose, &actor),
        PurposeState::Pending => {
            let message = format!(
                "the Purpose needs {approvals_needed} more approval(s); see 'entail approve-purpose'"
            );
            Err(Error::refused("APPROVAL_NEEDED", message, &[("need", approvals_needed.into())]))
        }
        _ => {
            Err(Error::refused("AUTHORITY_EXPIRED", "the Purpose has ended, or been revoked", &[]))
        }
    }
}

pub fn attenuate(
    _: &Shared,
    Attenuate { actor, caveats }: Attenuate,
    call: &Call,
) -> Result<Minted> {
    let unfit = || bad_request("only a Purpose's token can be attenuated; 'entail mint' makes one");
    token::attenuate(call.token.as_deref().ok_or_else(unfit)?, &actor, &caveats)
}

pub fn revoke(shared: &Arc<Shared>, Revoke { point }: Revoke, call: &Call) -> Result<Revoked> {
    let (principal, name) = (Principal::of(shared, call)?, point.to_string());
    let doomed = shared.agency.ledger.change(|book| {
        // A token's word counts only for itself, and for what was made from it.
        let below = principal.points.last().copied();
        if let Some(charter) = book.purposes.edit(&name)?.filter(|_| below.is_none()) {
            charter.revoked = true;
        } else {
            let all = book.revoked.edit_or_default(&name)?;
            all.extend((!all.contains(&below)).then_some(below));
        }
        let live =
            Vec::from_iter(book.jobs.all()?.iter().map(|(id, job)| (id.clone(), job.clone())));
        let mut doomed = Vec::new();
        for (id, job) in live {
            let named = job.points.contains(&point) && book.is_revoked(&job.points)?;
            doomed.extend((named || below.is_none() && job.purpose == name).then_some(id));
        }
        Ok(doomed)
    })?;
    jobs::end_all(shared, &doomed, JobState::Cancelled)?;
    Ok(Revoked { point, jobs: doomed.len() as u64 })
}

pub fn pledge(shared: &Shared, verb: Pledge, _: &Call) -> Result<Pledged> {
    let limits = [verb.drive_seconds, verb.byte_days, verb.compute_seconds, verb.pin_bytes];
    let named = gates::TERMS.into_iter().zip(limits);
    shared.agency.ledger.change(|book| {
        let pledged = book.pledges.edit_or_default(verb.institution.as_str())?;
        pledged.entitlement =
            named.filter_map(|((name, _), limit)| Some((name.into(), limit?))).collect();
        Ok(pledged.clone())
    })
}

pub fn declare_locus(shared: &Shared, verb: DeclareLocus, _: &Call) -> Result<Locus> {
    for text in verb.jurisdictions.iter().flatten().chain([&verb.site]) {
        history::check_text("a site or a tag", text)?;
    }
    shared.agency.ledger.change(|book| {
        let locus = book.loci.edit_or_default(&verb.site)?;
        locus.shelf_size = verb.shelf_size.or(locus.shelf_size);
        verb.jurisdictions.into_iter().for_each(|tags| locus.jurisdictions = tags);
        Ok(locus.clone())
    })
}

pub fn coverage(shared: &Shared, verb: AskCoverage, call: &Call) -> Result<Coverage> {
    let principal = Principal::of(shared, call)?;
    let own = principal.purpose.parse().ok();
    let purpose = verb
        .purpose
        .or(own)
        .ok_or_else(|| bad_request("name a Purpose; 'entail purposes' lists them"))?;
    let (name, rules) = (purpose.to_string(), principal.strictest_rules(shared)?);
    let mut book = shared.agency.ledger.book();
    let charter = book.purposes.get(&name)?.filter(|_| own.is_none_or(|own| own == purpose));
    let caps = charter.ok_or_else(|| hidden("Purpose", purpose))?.caps();
    let Account { calls, spent } = book.accounts.get(&name)?.copied().unwrap_or_default();
    let covered = rules.shown(book.seen.get(&name)?.map(|seen| seen.extent).unwrap_or_default());
    Ok(Coverage { purpose, covered, caps, spent, calls })
}

pub fn capabilities(shared: &Shared, _: AskCapabilities, call: &Call) -> Result<Capabilities> {
    let (principal, tree) = (Principal::of(shared, call)?, shared.store.keys()?);
    let min_cell = principal.strictest_rules(shared)?.min_cell;
    let book = &mut *shared.agency.ledger.book();
    let mut purpose =
        principal.purpose.parse().ok().map(|id| describe(book, &tree, id)).transpose()?;
    // An attenuated token need not know what its parents may see.
    purpose.iter_mut().for_each(|purpose| purpose.terms["select"] = serde_json::Value::Null);
    let seen =
        [("leaves", "files"), ("bytes", "bytes"), ("units", "consent units"), ("calls", "calls")];
    let limits = [
        ("min_cell", min_cell),
        ("page_members", PAGE_ITEMS as u64),
        ("open_bytes", super::open::MAX_BYTES),
        ("token_depth", token::MAX_DEPTH.into()),
        ("output_files", entail_api::locus::MAX_OUTPUT_FILES as u64),
    ];
    Ok(Capabilities {
        purpose,
        actors: principal.actors.clone(),
        scope: principal.scope.to_string(),
        verbs: agents_verbs()
            .filter(|verb| principal.may_call(verb))
            .map(String::from)
            .sorted()
            .collect(),
        selector_grammar: 1,
        cost_model: 1,
        scarcity: gates::TERMS
            .into_iter()
            .chain(seen)
            .map(|(name, unit)| (name.into(), unit.into()))
            .collect(),
        limits: limits.into_iter().map(|(name, limit)| (name.into(), limit)).collect(),
        calibration: super::plant::past_error(book)?,
        key: tree.signer().public_key(),
    })
}

/// The end of a Purpose's authority, or the start of time if it has none.
pub fn authority_until(book: &mut Book, purpose: &str) -> Result<Option<Moment>> {
    let until = |it: &Charter| {
        if it.revoked { Moment(jiff::Timestamp::UNIX_EPOCH) } else { it.request.until }
    };
    Ok(book.purposes.get(purpose)?.map(until))
}
