//! Processes a batch of SQS messages.

use std::collections::{BTreeMap, BTreeSet};

use aws_lambda_events::sqs::{SqsBatchResponse, SqsMessage};
use futures::future::join_all;
use lambda_runtime::Diagnostic;
use reconciler_aws::Queue;
use reconciler_core::Reconciler;
use reconciler_events::message::{self, Content};
use reconciler_model::Report;
use tokio::time::Instant;

use crate::{errors, polling};

/// Processes a batch, and returns the messages that SQS should deliver again. If the batch came
/// from `queue`, it also [polls](polling) `queue` while the batch runs.
pub async fn consume(
    reconciler: &Reconciler,
    records: &[SqsMessage],
    queue: Option<&Queue>,
    deadline: Instant,
) -> Result<SqsBatchResponse, Diagnostic> {
    let batch = work_on_batch(reconciler, records, deadline);
    // A FIFO queue's messages must fail in order, which only a batch's answer can express.
    let first = records.first().filter(|record| !is_fifo(record));
    let source = first.and_then(|record| record.event_source_arn.as_ref());
    let Some(queue) = queue.filter(|queue| source.is_some_and(|arn| queue.has_arn(arn))) else {
        return batch.await;
    };
    let is_done = async |body: &str| {
        let Some(content) = decode(reconciler, body, None) else { return false };
        let report = work_on(reconciler, content, deadline).await;
        errors::ensure_loaded(&report).is_ok() && !report.is_worth_retrying()
    };
    polling::during(batch, queue, is_done, deadline).await
}

async fn work_on_batch(
    reconciler: &Reconciler,
    records: &[SqsMessage],
    deadline: Instant,
) -> Result<SqsBatchResponse, Diagnostic> {
    // Messages with the same content are processed only once.
    let mut asked = BTreeMap::<_, Vec<_>>::new();
    let mut failed = BTreeSet::new();
    for (index, record) in records.iter().enumerate() {
        let body = record.body.as_deref().unwrap_or_default();
        match decode(reconciler, body, record.message_id.as_deref()) {
            Some(content) => asked.entry(content).or_default().push(index),
            None => _ = failed.insert(index),
        }
    }
    let work = asked
        .into_iter()
        .map(async |(content, indices)| (work_on(reconciler, content, deadline).await, indices));
    for (report, indices) in join_all(work).await {
        errors::ensure_loaded(&report)?;
        if report.is_worth_retrying() {
            failed.extend(indices);
        }
    }
    response(records, &failed)
}

/// Retrying a malformed message cannot help, but failing it moves it to the dead-letter queue.
fn decode(reconciler: &Reconciler, body: &str, id: Option<&str>) -> Option<Content> {
    let content =
        message::content(body.as_bytes(), &|node| reconciler.settings().may_need_work(node));
    content.inspect_err(|problem| tracing::warn!(id, "a message is malformed: {problem}")).ok()
}

async fn work_on(reconciler: &Reconciler, content: Content, deadline: Instant) -> Report {
    match content {
        Content::Hints(hints) => reconciler.handle(&hints, deadline).await,
        Content::Call(request) => reconciler.run(&request, deadline).await,
    }
}

fn is_fifo(record: &SqsMessage) -> bool {
    record.event_source_arn.as_ref().is_some_and(|arn| arn.ends_with(".fifo"))
}

fn response(
    records: &[SqsMessage],
    failed: &BTreeSet<usize>,
) -> Result<SqsBatchResponse, Diagnostic> {
    let mut response = SqsBatchResponse::default();
    let mut stopped = BTreeSet::new();
    for (index, record) in records.iter().enumerate() {
        // In a FIFO queue, a failure also fails every later message of the same group.
        let group = is_fifo(record).then(|| record.attributes.get("MessageGroupId"));
        if failed.contains(&index) || group.is_some_and(|group| stopped.contains(&group)) {
            stopped.extend(group);
            let id = record.message_id.as_ref().filter(|id| !id.is_empty());
            response.add_failure(id.ok_or_else(|| errors::bad_payload("a message has no id"))?);
        }
    }
    Ok(response)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_failure_in_a_fifo_queue_takes_the_rest_of_its_group_with_it() {
        for (queue, expected) in [("hints", &["1"][..]), ("hints.fifo", &["1", "3"])] {
            let records = [("0", "a"), ("1", "a"), ("2", "b"), ("3", "a")].map(|(id, group)| {
                let attributes = json!({"MessageGroupId": group});
                let record =
                    json!({"messageId": id, "eventSourceARN": queue, "attributes": attributes});
                serde_json::from_value(record).unwrap()
            });
            let failures = response(&records, &[1].into()).unwrap().batch_item_failures;
            assert!(
                failures.iter().map(|failure| &failure.item_identifier).eq(expected),
                "{queue}"
            );
        }
    }
}
