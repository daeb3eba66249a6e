//! Which cartridges hold which files.

use entail_api::{
    Call, PathText, Result, Selector, failed,
    verbs::{Audit, AuditedFile, PAGE_ITEMS, Report, Where, Whereabouts},
};
use entail_codec::{
    entry::{Content, EntryPath},
    order::Hash,
};
use jiff::Timestamp;

use crate::{Shared, locate::Locator};

fn add(found: &mut Whereabouts, locator: &mut Locator, content: &Content) -> Result<()> {
    let whole = locator.visit_parts(&content.parts, |place| {
        for (member, at) in place.stripe.members() {
            if member == place.member {
                *found.data.entry(at.barcode.clone()).or_default() += place.bytes;
                found.damaged |= place.stripe.damaged.contains(&member) || at.barcode.0.is_empty();
                found.verified =
                    found.verified.into_iter().chain(Timestamp::from_second(at.checked)).min();
            } else if !found.rebuild.contains(&at.barcode) {
                found.rebuild.insert(at.barcode.clone());
            }
        }
    })?;
    found.damaged |= !whole;
    Ok(())
}

fn tidy(mut found: Whereabouts) -> Whereabouts {
    found.data.retain(|barcode, _| !barcode.0.is_empty());
    found.rebuild.retain(|barcode| !barcode.0.is_empty() && !found.data.contains_key(barcode));
    Whereabouts { verified: found.verified.filter(|_| !found.damaged), ..found }
}

pub fn locate(shared: &Shared, Where { source, path }: Where, _: &Call) -> Result<Whereabouts> {
    let (version, entries) =
        shared.entries(&source, &Selector::within(path.0.clone()), &EntryPath::default())?;
    let (mut found, mut locator, mut any) =
        (Whereabouts::default(), Locator::new(shared.store.clone()), false);
    for entry in entries {
        entry?.content().map(|content| add(&mut found, &mut locator, content)).transpose()?;
        any = true;
    }
    if any { Ok(tidy(found)) } else { Err(failed(format!("{version} has no {path}"))) }
}

pub fn report(shared: &Shared, Report { source, pick, after }: Report, _: &Call) -> Result<Audit> {
    let (version, entries) =
        shared.entries(&source, &pick.selector()?, &after.unwrap_or_default().0)?;
    let (mut audit, mut locator) =
        (Audit { version, files: Vec::new(), next: None }, Locator::new(shared.store.clone()));
    for entry in entries {
        let (entry, mut on) = (entry?, Whereabouts::default());
        let Some(content) = entry.content() else { continue };
        if audit.files.len() == PAGE_ITEMS {
            audit.next = Some(PathText(entry.path));
            break;
        }
        add(&mut on, &mut locator, content)?;
        audit.files.push(AuditedFile {
            path: entry.path.to_string(),
            size: content.size,
            sha256: Hash(content.sha256),
            on: tidy(on),
        });
    }
    Ok(audit)
}
