//! Checks whether credentials are about to expire, and what else makes Omni refuse them. Omni gives
//! the same error for every cause.

use jiff::{SignedDuration, Timestamp};
use reconciler_cluster::kubeconfig::{RENEW_IN_OMNI, Validity};
use reconciler_core::{RENEW_OMNI_KEY, Settings};
use reconciler_model::Controller;
use reconciler_talos::{OmniKey, Talos};
use tokio::time::Instant;

use super::finding::Finding;

/// Time enough for a person to notice and to act.
const WARNING_PERIOD: SignedDuration = SignedDuration::from_hours(30 * 24);
/// A `talos.dev` ServiceAccount's certificate lasts 6 h.
const POD_LIFETIME: SignedDuration = SignedDuration::from_mins(6 * 60 + 10);
/// Talos renews a pod's certificate when an hour is left, and the kubelet updates the mounted
/// Secret within minutes.
const POD_WARNING_PERIOD: SignedDuration = SignedDuration::from_mins(30);
/// Omni refuses a signature whose time is further than this from its own.
const MAX_SKEW: SignedDuration = SignedDuration::from_mins(5);
/// A skew this large means that a clock is not synchronised.
const NOTABLE_SKEW: SignedDuration = SignedDuration::from_mins(1);

pub(super) fn kubeconfig(validity: Validity, now: Timestamp) -> Finding {
    if let Some(start) = validity.not_before.filter(|start| now < *start) {
        return too_early("kubeconfig", start, now);
    }
    let Some(end) = validity.not_after else {
        return Finding::ok("kubeconfig", "its credentials have no expiry time");
    };
    let remedy = if end.is_from_omni {
        RENEW_IN_OMNI
    } else {
        "replace them; the token of `talos-reconciler setup kubeconfig` does not expire"
    };
    let is_near = end.time.duration_since(now) < WARNING_PERIOD;
    expiry_finding("kubeconfig", "its credentials expire", end.time, is_near, remedy)
}

pub(super) async fn talos(talos: &Talos, settings: &Settings, deadline: Instant) -> Vec<Finding> {
    let Some(key) = talos.omni_key() else {
        return vec![talosconfig(talos.validity().start, talos.validity().end, Timestamp::now())];
    };
    let route = format!("it goes through Omni to the cluster {}", talos.cluster_name());
    let clock = match talos.omni_time(deadline).await {
        Ok(Some(theirs)) => clock(Timestamp::now().duration_since(theirs)),
        Ok(None) => Finding::skipped("omni-clock", "Omni's answer has no Date header"),
        Err(_) => Finding::skipped("omni-clock", "Omni was not reached"),
    };
    let lifecycle = settings.runs(Controller::Lifecycle).then(|| {
        let detail = "cloud-node-lifecycle deletes no Node through Omni";
        Finding::warning(
            "controllers",
            detail,
            "run that controller in the cluster, or leave it out",
        )
    });
    let route_and_key = [Finding::ok("talosconfig", route), omni_key(&key, Timestamp::now())];
    route_and_key.into_iter().chain([clock]).chain(lifecycle).collect()
}

fn clock(skew: SignedDuration) -> Finding {
    let side = if skew.is_negative() { "behind" } else { "ahead of" };
    let detail = format!("our clock is {} s {side} Omni's", skew.abs().as_secs());
    let remedy = "set the clocks right: Omni refuses every call when they are 300 s apart";
    match skew.abs() {
        skew if skew > MAX_SKEW => Finding::failed("omni-clock", detail, remedy),
        skew if skew > NOTABLE_SKEW => Finding::warning("omni-clock", detail, remedy),
        _ => Finding::ok("omni-clock", "our clock agrees with Omni's"),
    }
}

fn talosconfig(start: Timestamp, end: Timestamp, now: Timestamp) -> Finding {
    if end == Timestamp::MAX {
        return Finding::ok("talosconfig", "it has no client certificate that could expire");
    }
    if now < start {
        return too_early("talosconfig", start, now);
    }
    let (what, period, remedy) = if end.duration_since(start) <= POD_LIFETIME {
        let remedy = "Talos should have renewed it: check that the talos.dev ServiceAccount exists, \
                      and that the machine config still allows its namespace and role";
        (
            "its certificate is short-lived, like those that Talos renews for pods, and expires",
            POD_WARNING_PERIOD,
            remedy,
        )
    } else {
        let remedy = "make a new one: `talosctl config new FILE --roles os:reader --crt-ttl 8760h`";
        ("its certificate expires", WARNING_PERIOD, remedy)
    };
    expiry_finding("talosconfig", what, end, end.duration_since(now) < period, remedy)
}

/// Only a warning, since it is the server's clock that counts.
fn too_early(check: &'static str, start: Timestamp, now: Timestamp) -> Finding {
    let detail = format!("its certificate is not valid until {start:.0}, and it is {now:.0} here");
    Finding::warning(check, detail, "set the clocks right, here and on the machine that issued it")
}

fn omni_key(key: &OmniKey, now: Timestamp) -> Finding {
    let what = format!("the key of {}", key.account());
    let Some(end) = key.not_after() else {
        return Finding::ok("omni-key", format!("{what} has no expiry time"));
    };
    let is_near = end.duration_since(now) < WARNING_PERIOD;
    expiry_finding("omni-key", &format!("{what} expires"), end, is_near, RENEW_OMNI_KEY)
}

fn expiry_finding(
    check: &'static str,
    what: &str,
    end: Timestamp,
    is_near: bool,
    remedy: &str,
) -> Finding {
    let detail = format!("{what} at {end:.0}");
    if is_near { Finding::warning(check, detail, remedy) } else { Finding::ok(check, detail) }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::doctor::finding::Health;

    #[test]
    fn a_pods_certificate_is_near_its_end_only_when_its_renewal_is_overdue() {
        let minute = |n: i64| Timestamp::from_second(60 * n).unwrap();
        let status = |age, left| talosconfig(minute(0), minute(age + left), minute(age)).status;
        assert_eq!(status(-1, 361), Health::Warning);
        assert_eq!(status(0, 360), Health::Ok);
        assert_eq!(status(305, 55), Health::Ok);
        assert_eq!(status(340, 20), Health::Warning);
        assert_eq!(status(365 * 1440, 300), Health::Warning);
        assert_eq!(status(0, 31 * 1440), Health::Ok);
    }
}
