//! `/metrics`, in Prometheus's text format.

use std::{collections::BTreeMap, time::Duration};

use entail_api::{
    Call, Result, failed,
    verbs::{Status, ask},
};
use hdrhistogram::Histogram;
use parking_lot::Mutex;
use prometheus::proto::{
    Counter, Gauge, LabelPair, Metric, MetricFamily, MetricType, Quantile, Summary,
};

use crate::leader::Leader;

/// Since the start, by route.
#[derive(Default)]
pub struct Latencies(Mutex<BTreeMap<String, Route>>);

struct Route {
    microseconds: Histogram<u64>,
    seconds: f64,
    by_status: BTreeMap<u16, u64>,
}

impl Latencies {
    pub fn record(&self, route: &str, status: u16, took: Duration) {
        let mut routes = self.0.lock();
        let route = routes.entry(route.to_owned()).or_insert_with(|| Route {
            microseconds: Histogram::new(2).expect("two significant figures are allowed"),
            seconds: 0.0,
            by_status: BTreeMap::new(),
        });
        route.microseconds.record(took.as_micros() as u64).ok();
        route.seconds += took.as_secs_f64();
        *route.by_status.entry(status).or_default() += 1;
    }
}

impl Route {
    fn summary(&self) -> Summary {
        let quantile = |share| {
            let mut quantile = Quantile::default();
            quantile.set_quantile(share);
            quantile.set_value(self.microseconds.value_at_quantile(share) as f64 / 1e6);
            quantile
        };
        let mut summary = Summary::default();
        summary.set_quantile([0.5, 0.9, 0.99].map(quantile).into());
        summary.set_sample_count(self.microseconds.len());
        summary.set_sample_sum(self.seconds);
        summary
    }
}

#[derive(Default)]
struct Page(BTreeMap<&'static str, MetricFamily>);

type Labels<'a> = &'a [(&'a str, &'a str)];

impl Page {
    fn add(
        &mut self,
        kind: MetricType,
        name: &'static str,
        help: &str,
        labels: Labels<'_>,
    ) -> &mut Metric {
        let family = self.0.entry(name).or_default();
        family.set_name(format!("entail_planner_{name}"));
        family.set_help(help.to_owned());
        family.set_field_type(kind);
        let pair = |&(name, value): &(&str, &str)| {
            let mut pair = LabelPair::default();
            pair.set_name(name.to_owned());
            pair.set_value(value.to_owned());
            pair
        };
        let mut metric = Metric::default();
        metric.set_label(labels.iter().map(pair).collect());
        family.mut_metric().push_mut(metric)
    }

    fn gauge(&mut self, name: &'static str, help: &str, labels: Labels<'_>, value: f64) {
        let mut gauge = Gauge::default();
        gauge.set_value(value);
        self.add(MetricType::GAUGE, name, help, labels).set_gauge(gauge);
    }

    fn archive(&mut self, leader: &Leader) -> Result<()> {
        let safety = ask(&leader.service, &Status {}, &Call::default())?;
        for it in &safety.collections {
            let labels = &[("collection", it.collection.as_str())];
            self.gauge(
                "margin",
                "Cartridges that the weakest stripe can still lose",
                labels,
                it.margin as f64,
            );
            self.gauge(
                "stripes_short",
                "Stripes that have lost a member",
                labels,
                it.stripes_short as f64,
            );
        }
        let nodes = leader.fleet.nodes();
        for node in &nodes {
            self.gauge(
                "node_up",
                "Whether a node answers",
                &[("node", &node.name)],
                node.up.into(),
            );
        }
        let queued = nodes.iter().flat_map(|node| &node.health).map(|it| it.queued_mounts as u64);
        let [sessions, commits, recalls] = leader.sessions.census().map(|count| count as u64);
        let bad_copies = safety.key_copies.iter().filter(|copy| copy.problem.is_some()).count();
        for (name, help, value) in [
            ("not_on_tape_bytes", "Data that is not yet on tape", safety.bytes_not_on_tape),
            (
                "not_on_tape_records",
                "Tags, policies and orders that wait for a flush",
                safety.records_not_on_tape,
            ),
            ("fragments_to_repair", "Damaged or lost fragments", safety.fragments_to_repair),
            ("blank_cartridges", "Blank cartridges in the pool", safety.blank_cartridges),
            ("missing_cartridges", "Neither in a library nor vaulted", safety.missing.len() as u64),
            (
                "pick_list_cartridges",
                "Vaulted cartridges that a recall waits for",
                safety.pick_list.len() as u64,
            ),
            (
                "orders_pending",
                "Redactions that some holder of keys has not confirmed",
                safety.orders_pending,
            ),
            (
                "key_copies_behind",
                "Copies of the key file that are missing, damaged or stale",
                bad_copies as u64,
            ),
            (
                "lagging",
                "Whether the catalogue is older than the cartridges",
                safety.lagging.into(),
            ),
            ("queued_mounts", "Mounts that wait for a drive", queued.sum()),
            ("sessions", "Clients", sessions),
            ("open_commits", "Commits under way", commits),
            ("open_recalls", "Recalls under way", recalls),
        ] {
            self.gauge(name, help, &[], value as f64);
        }
        if let Some((_, time)) = safety.oldest_check {
            let help = "When the cartridge that has gone longest unchecked was last read back";
            self.gauge("oldest_check_timestamp_seconds", help, &[], time.as_second() as f64);
        }
        Ok(())
    }
}

pub fn text(leader: &Leader, latencies: &Latencies) -> Result<String> {
    let mut page = Page::default();
    page.archive(leader)?;
    for (name, route) in &*latencies.0.lock() {
        page.add(MetricType::SUMMARY, "request_seconds", "Time to answer", &[("route", name)])
            .set_summary(route.summary());
        for (status, &count) in &route.by_status {
            let (mut counter, status) = (Counter::default(), status.to_string());
            counter.set_value(count as f64);
            let labels = &[("route", name.as_str()), ("status", &status)];
            page.add(MetricType::COUNTER, "requests_total", "Requests answered", labels)
                .set_counter(counter);
        }
    }
    prometheus::TextEncoder.encode_to_string(&Vec::from_iter(page.0.into_values())).map_err(failed)
}
