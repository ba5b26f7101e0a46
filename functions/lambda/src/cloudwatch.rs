//! Publishes a sweep's counts as CloudWatch metrics. They are logged in the embedded metric format,
//! so they need no API call and no IAM permission.

use std::io::Write;
use std::time::UNIX_EPOCH;

use reconciler_core::Counts;
use serde_json::{Value, json};

pub fn publish(namespace: &str, counts: Counts) {
    let values = [
        ("Failed", counts.failed),
        ("Unreachable", counts.unreachable),
        ("Drifting", counts.drifting),
        ("TaintDrift", counts.taint_drift),
        ("Pending", counts.pending),
        ("Remaining", counts.remaining),
    ];
    let metrics = values.map(|(name, _)| json!({"Name": name, "Unit": "Count"}));
    let mut line = Value::from_iter(values);
    line["_aws"] = json!({
        "Timestamp": UNIX_EPOCH.elapsed().unwrap_or_default().as_millis(),
        "CloudWatchMetrics": [{"Namespace": namespace, "Dimensions": [[]], "Metrics": metrics}],
    });
    // If the log cannot be written, there is nowhere to report the error.
    _ = writeln!(std::io::stdout(), "{line}");
}
