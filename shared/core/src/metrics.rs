//! Prometheus metrics. Those that upstream has keep its names, labels and buckets.

use std::sync::Arc;
use std::time::Instant;

use jiff::Timestamp;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::Histogram;
use prometheus_client::registry::Registry;
use reconciler_model::{Failure, Node, ObjectResult, Outcome, Step};
use reconciler_talos::Observer;

type Labels<const N: usize> = [(&'static str, &'static str); N];

pub(crate) struct Metrics {
    registry: Registry,
    talos_seconds: Family<Labels<1>, Histogram>,
    talos_errors: Family<Labels<1>, Counter>,
    transformer_seconds: Family<Labels<1>, Histogram>,
    transformer_errors: Family<Labels<1>, Counter>,
    results: Family<Labels<2>, Counter>,
    /// It only rises, but a counter would get `_total` added to upstream's name.
    csrs: Family<Labels<1>, Gauge>,
    release_seconds: Histogram,
}

impl Metrics {
    pub(crate) fn new() -> Self {
        let mut metrics = Self {
            registry: Registry::default(),
            talos_seconds: Family::new_with_constructor(|| {
                Histogram::new([0.1, 0.25, 0.5, 1., 2.5, 5., 10., 30.])
            }),
            talos_errors: Family::default(),
            transformer_seconds: Family::new_with_constructor(|| {
                Histogram::new([0.001, 0.01, 0.05, 0.1])
            }),
            transformer_errors: Family::default(),
            results: Family::default(),
            csrs: Family::default(),
            // A Node's creation time is in whole seconds, so finer buckets would mislead.
            release_seconds: Histogram::new([1., 2., 5., 10., 30., 60., 120., 300., 900.]),
        };
        let registry = &mut metrics.registry;
        registry.register(
            "talosccm_api_request_duration_seconds",
            "Time of successful Talos calls",
            metrics.talos_seconds.clone(),
        );
        registry.register(
            "talosccm_api_request_errors",
            "Failed Talos calls",
            metrics.talos_errors.clone(),
        );
        registry.register(
            "talosccm_transformer_duration_seconds",
            "Time to apply the rules to a Node and plan it",
            metrics.transformer_seconds.clone(),
        );
        registry.register(
            "talosccm_transformer_errors",
            "Attempts that a rule made fail",
            metrics.transformer_errors.clone(),
        );
        registry.register(
            "talos_reconciler_results",
            "Objects reconciled",
            metrics.results.clone(),
        );
        registry.register(
            "talos_reconciler_registration_to_release_seconds",
            "Time from a Node's creation to the removal of its uninitialized taint",
            metrics.release_seconds.clone(),
        );
        registry.register(
            "talosccm_csr_approval_count",
            "Certificate requests decided",
            metrics.csrs.clone(),
        );
        metrics
    }

    pub(crate) fn talos_observer(&self) -> Observer {
        let seconds = self.talos_seconds.clone();
        let errors = self.talos_errors.clone();
        Arc::new(move |request, took| {
            let labels = [("request", request)];
            // Create the series on success too, so that `rate()` sees the first error.
            errors.get_or_create(&labels).inc_by(took.is_none().into());
            if let Some(took) = took {
                seconds.get_or_create(&labels).observe(took.as_secs_f64());
            }
        })
    }

    /// Runs `plan`, and notes its time or a rule's failure.
    pub(crate) fn transforming<T>(
        &self,
        plan: impl FnOnce() -> Result<T, Failure>,
    ) -> Result<T, Failure> {
        let labels = [("type", "metadata")];
        let started = Instant::now();
        let result = plan();
        let failed = result.as_ref().is_err_and(|failure| failure.step == Step::Transform);
        self.transformer_errors.get_or_create(&labels).inc_by(failed.into());
        if result.is_ok() {
            let seconds = started.elapsed().as_secs_f64();
            self.transformer_seconds.get_or_create(&labels).observe(seconds);
        }
        result
    }

    pub(crate) fn count(&self, result: &ObjectResult) {
        match result.outcome {
            Outcome::Approved => _ = self.csrs.get_or_create(&[("status", "approve")]).inc(),
            Outcome::Denied => _ = self.csrs.get_or_create(&[("status", "deny")]).inc(),
            _ => {}
        }
        let labels = [("kind", result.kind.as_str()), ("outcome", result.outcome.as_str())];
        self.results.get_or_create(&labels).inc();
    }

    pub(crate) fn released(&self, node: &Node) {
        if let Some(created) = node.metadata.creation_timestamp {
            self.release_seconds
                .observe(Timestamp::now().duration_since(created).as_secs_f64().max(0.));
        }
    }

    pub(crate) fn encode(&self) -> String {
        let mut text = String::new();
        // Writing to a String cannot fail.
        _ = prometheus_client::encoding::text::encode(&mut text, &self.registry);
        text
    }
}
