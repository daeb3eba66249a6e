//! A read wave on several nodes.
//!
//! Each target has a home, which opens and streams it. Other nodes that have terms of its sum first
//! leave their part in their stages, and the home copies that and adds it to its own.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use entail_wave::{
    Cause, Download, Event, Failure, OnStep, ReadReport, ReadStep, ReadWave, Summands, Target,
    Tile, Work,
};
use parking_lot::Mutex;

use crate::{
    copy::{Copies, Uncopied},
    in_parallel,
    member::Member,
    roster::Roster,
    split::{self, Homed, Part},
};

struct Reading<'a> {
    roster: &'a Roster,
    wave: &'a ReadWave,
    /// Each node, with its volumes.
    nodes: Vec<(Arc<Member>, Vec<usize>)>,
    step: OnStep<'a>,
    /// Until each is reported.
    streams: Mutex<Vec<Option<Stream>>>,
    /// The homes whose drives are not yet free.
    busy: Mutex<usize>,
}

struct Stream {
    download: Download,
    report: ReadReport,
    /// The homes that have yet to report it.
    awaited: usize,
}

/// Under the planner's names.
type Parts = HashMap<Part, Tile>;
/// By volume.
type Failures = Vec<(usize, Failure)>;

pub fn run(roster: &Roster, wave: &ReadWave, downloads: Vec<Download>, step: OnStep<'_>) {
    let owners = roster.owners(wave.volumes.iter().map(|volume| &volume.barcode));
    let (mut nodes, mut node_of) = (split::by_owner(&owners), vec![None; owners.len()]);
    for (node, (_, volumes)) in nodes.iter().enumerate() {
        volumes.iter().for_each(|&volume| node_of[volume] = Some(node));
    }
    let mut shelves = HashMap::new();
    for place in wave.targets.iter().filter_map(|target| target.shelf.as_ref()) {
        shelves.entry(place.library.as_str()).or_insert_with(|| {
            let member = roster.named(&place.library).ok().filter(|member| member.is_up())?;
            let known = nodes.iter().position(|(other, _)| other.number == member.number);
            known.or_else(|| {
                nodes.push((member, Vec::new()));
                Some(nodes.len() - 1)
            })
        });
    }
    let split = split::read(wave, &node_of, &shelves, (roster.stage_tiles() / 2).max(2));
    let (homes, helpers) = (Vec::from_iter(split.homes), Vec::from_iter(split.helpers));
    // One more than the homes, so that nothing is reported before what is common to all is known.
    let awaited = homes.len() + 1;
    let stream = |download| Some(Stream { download, report: ReadReport::default(), awaited });
    let (count, streams) =
        (downloads.len(), Mutex::new(downloads.into_iter().map(stream).collect()));
    let reading = Reading { roster, wave, nodes, step, streams, busy: Mutex::new(awaited) };

    let unreachable =
        owners.into_iter().enumerate().filter_map(|(at, owner)| Some((at, owner.err()?)));
    let terms = wave.targets.iter().flat_map(|target| &target.terms);
    let used: HashSet<_> = terms.map(|term| term.fragment.volume).collect();
    let failures = unreachable.filter(|(volume, _)| used.contains(volume)).collect();
    let mut findings = ReadReport { failures, ..ReadReport::default() };
    let mut parts = Parts::new();
    let helped = in_parallel(&helpers, |(node, targets)| reading.help(*node, targets));
    for (&(node, _), mut report) in helpers.iter().zip(helped) {
        parts.extend(report.staged.drain(..).map(|(target, tile)| ((node, target), tile)));
        findings.absorb(ReadReport { missed: Vec::new(), ..report });
    }
    reading.drives_free();
    for (stream, report) in
        reading.all_missed(split.deferred, &findings, count).into_iter().enumerate()
    {
        reading.report(stream, report);
    }
    in_parallel(&homes, |(node, targets)| reading.deliver(*node, targets, &parts, count));
}

impl Reading<'_> {
    fn share(&self, targets: Vec<Target>, ordered: bool) -> ReadWave {
        let ReadWave { block_size, ref volumes, .. } = *self.wave;
        ReadWave { block_size, ordered, volumes: volumes.clone(), targets }
    }

    fn is_unwanted(&self) -> bool {
        let streams = self.streams.lock();
        let mut left = streams.iter().flatten().peekable();
        left.peek().is_some() && left.all(|stream| stream.download.is_closed())
    }

    /// What a node's failure means for the planner: with other nodes, no more than that its own
    /// cartridges cannot be had.
    fn blame(&self, node: usize, failure: Failure) -> Failures {
        let (member, volumes) = &self.nodes[node];
        let has_others = self.roster.members().len() > 1 && !member.common.fenced.is_set();
        let failure = match failure.cause {
            Cause::Node if has_others => member.unreachable(failure),
            _ => failure,
        };
        volumes.iter().map(|&volume| (volume, failure.clone())).collect()
    }

    /// Puts a node's report in the planner's terms, but for its targets' numbers.
    fn translate(&self, node: usize, report: &mut ReadReport, closed: bool) {
        let member = &self.nodes[node].0;
        report.staged.iter_mut().for_each(|(_, tile)| *tile = member.outward(*tile));
        let fatal =
            Vec::from_iter(report.failures.extract_if(.., |(_, failure)| failure.is_fatal()));
        if let Some((_, mut failure)) = fatal.into_iter().next() {
            if !closed && failure != Failure::hung_up() {
                member.excuse(&mut failure);
            }
            report.failures.splice(..0, self.blame(node, failure));
        }
    }

    fn help(&self, node: usize, targets: &[Target]) -> ReadReport {
        let work = Work::Read {
            wave: self.share(targets.to_vec(), false),
            streams: 1,
            summands: Vec::new(),
        };
        let mut whole = ReadReport::default();
        let hear = |event| {
            if let Event::Report { mut report, .. } = event {
                self.translate(node, &mut report, false);
                whole = report;
            }
        };
        let ended = self.nodes[node]
            .0
            .submit(&work)
            .and_then(|wave| wave.follow(&|| self.is_unwanted(), hear));
        whole
            .failures
            .extend(ended.err().into_iter().flat_map(|failure| self.blame(node, failure)));
        whole
    }

    /// Copies the helpers' parts to a home, and releases the originals. A window that lacks any of its
    /// parts is left out.
    fn summands(
        &self,
        node: usize,
        targets: &[Homed],
        parts: &Parts,
    ) -> Result<(Vec<Summands>, Copies), Failures> {
        let asked =
            || targets.iter().flat_map(|homed| &homed.help).flatten().flat_map(|(_, asked)| asked);
        let tiles = || asked().filter_map(|part| parts.get(part).copied());
        let copies = Copies::make(self.roster, tiles(), &self.nodes[node].0);
        for (holder, tiles) in self.roster.holders(tiles()) {
            holder.into_iter().for_each(|holder| holder.release(tiles.clone()));
        }
        let copies = copies.map_err(|why| match why {
            Uncopied::Source(helper, failure) => {
                let helper = self.nodes.iter().position(|(member, _)| member.number == helper);
                self.blame(helper.unwrap_or(node), failure)
            }
            Uncopied::Other(failure) => self.blame(node, failure),
        })?;
        let complete = |(start, asked): &(u32, Vec<_>)| {
            let tiles = asked.iter().map(|part| Some(copies.local(*parts.get(part)?)));
            Some((*start, tiles.collect::<Option<_>>()?))
        };
        let of_target = |(target, homed): (usize, &Homed)| {
            Some(Summands {
                target,
                windows: homed.help.as_ref()?.iter().filter_map(complete).collect(),
            })
        };
        Ok((targets.iter().enumerate().filter_map(of_target).collect(), copies))
    }

    fn deliver(&self, node: usize, targets: &[Homed], parts: &Parts, streams: usize) {
        let (mut free, mut reported) = (false, vec![false; streams]);
        let hear = |event| match event {
            Event::Ticket { stream, ticket } => {
                self.download(stream)
                    .into_iter()
                    .for_each(|download| download.pull(ticket.clone()));
            }
            Event::DrivesFree if !std::mem::replace(&mut free, true) => self.drives_free(),
            Event::Report { stream, mut report } if reported.get(stream) == Some(&false) => {
                reported[stream] = true;
                self.translate(
                    node,
                    &mut report,
                    self.download(stream).is_none_or(|d| d.is_closed()),
                );
                let numbers = report.missed.iter_mut().map(|missed| &mut missed.target);
                let numbers = numbers.chain(report.staged.iter_mut().map(|(target, _)| target));
                numbers
                    .for_each(|number| *number = targets[(*number).min(targets.len() - 1)].number);
                self.report(stream, report);
            }
            _ => {}
        };
        let member = &self.nodes[node].0;
        let ended = self.summands(node, targets, parts).and_then(|(summands, _copies)| {
            let target = |homed: &Homed| Target {
                terms: homed.terms.clone(),
                ..self.wave.targets[homed.number].clone()
            };
            let mut wave = self.share(targets.iter().map(target).collect(), self.wave.ordered);
            member
                .common
                .withhold_revoked(wave.targets.iter_mut().flat_map(|target| &mut target.pieces));
            let running = member.submit(&Work::Read { wave, streams, summands });
            let ended = running.and_then(|running| running.follow(&|| self.is_unwanted(), hear));
            ended.map_err(|failure| self.blame(node, failure))
        });
        if !free {
            self.drives_free();
        }
        // It cannot say what it delivered, so all is asked for again, and the consumer drops what it has.
        let failures = ended.err().unwrap_or_else(|| self.blame(node, member.confused()));
        let lost = targets
            .iter()
            .map(|homed| homed.number)
            .filter(|&n| !reported[self.wave.targets[n].stream]);
        let reports =
            self.all_missed(lost, &ReadReport { failures, ..ReadReport::default() }, streams);
        for (stream, report) in
            reports.into_iter().enumerate().filter(|&(stream, _)| !reported[stream])
        {
            self.report(stream, report);
        }
    }

    /// For each stream, `findings` and the whole of its own among `targets`.
    fn all_missed(
        &self,
        targets: impl IntoIterator<Item = usize>,
        findings: &ReadReport,
        streams: usize,
    ) -> Vec<ReadReport> {
        let mut reports = vec![findings.clone(); streams];
        for (number, target) in
            targets.into_iter().map(|number| (number, &self.wave.targets[number]))
        {
            let windows = target.windows(self.wave.block_size);
            windows.into_iter().for_each(|window| reports[target.stream].miss(number, window));
        }
        reports
    }

    fn download(&self, stream: usize) -> Option<Download> {
        Some(self.streams.lock().get(stream)?.as_ref()?.download.clone())
    }

    fn drives_free(&self) {
        let mut busy = self.busy.lock();
        *busy -= 1;
        if *busy == 0 {
            (self.step)(ReadStep::DrivesFree);
        }
    }

    fn report(&self, stream: usize, report: ReadReport) {
        let whole = self.streams.lock()[stream].take_if(|own| {
            own.report.absorb(report);
            own.awaited -= 1;
            own.awaited == 0
        });
        if let Some(Stream { download, report, .. }) = whole {
            drop(download);
            (self.step)(ReadStep::Report { stream, report });
        }
    }
}
