//! Where each verb is carried out.

use entail_api::{Call, Result, Version, certificate::Certificate, verbs::*};

use crate::{Service, extract, history, redact, rescue, upkeep};

macro_rules! answers {
    ($($name:ident($verb:ident) -> $reply:ident in $module:ident;)*) => {
        impl Answer for Service {
            $(fn $name(&self, verb: $verb, call: &Call) -> Result<$reply> {
                // An old copy of the catalogue must not act on what it believes.
                if !$verb::ONLY_LOOKS && $verb::NAME != CatchUp::NAME && $verb::NAME != Import::NAME {
                    rescue::catch_up_if_behind(&self.0, call)?;
                }
                $module::$name(&self.0, verb, call)
            })*
        }
    };
}

answers! {
    collections(Collections) -> VersionList in history;
    describe(Describe) -> Description in history;
    configure(Configure) -> Description in history;
    versions(Versions) -> VersionList in history;
    open_branch(OpenBranch) -> Branch in history;
    close_branch(CloseBranch) -> Description in history;
    tag(Tag) -> Version in history;
    untag(Untag) -> Description in history;
    note(Note) -> Version in history;
    merge(Merge) -> Merged in history;
    diff(Diff) -> Differences in history;
    hold(Hold) -> Description in history;
    lift_hold(LiftHold) -> Description in history;
    gc(Gc) -> Collected in history;
    redact(Redact) -> Redaction in redact;
    redactions(Redactions) -> Orders in redact;

    cut(MakeCut) -> Cut in extract;
    freeze(Freeze) -> Extract in extract;
    compose(Compose) -> Extracts in extract;
    shape(AskShape) -> Shape in extract;
    resolve_citation(Resolve) -> Extract in extract;
    certificate(Certify) -> Certificate in extract;
    extracts(ListExtracts) -> Extracts in extract;
    release(Release) -> Extract in extract;

    read_cost(Forecast) -> ReadCost in upkeep;
    status(Status) -> Safety in upkeep;
    locate(Where) -> Whereabouts in upkeep;
    report(Report) -> Audit in upkeep;
    scrub(Scrub) -> Scrubs in upkeep;
    repair(Repair) -> Repaired in upkeep;
    repack(Repack) -> Repacked in upkeep;
    flush(Flush) -> Flushed in upkeep;
    cartridges(Cartridges) -> CartridgeList in upkeep;
    cartridge_contents(Contents) -> CartridgeContents in upkeep;
    mark_cartridge(Mark) -> CartridgeList in upkeep;
    label_cartridges(Relabel) -> CartridgeList in upkeep;
    import(Import) -> CartridgeList in upkeep;
    export(Export) -> CartridgeList in upkeep;
    catch_up(CatchUp) -> Rescued in rescue;
}
