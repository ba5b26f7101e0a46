//! What Lambda does between an SQS queue and a function.

use anyhow::Result;
use serde_json::{Value, json};
use tokio::task::JoinSet;

use crate::{Lambda, Moto, Product, Scratch};

/// The Terraform module's default.
const MAXIMUM_CONCURRENCY: usize = 2;

/// Invokes the function with batches of up to ten messages. Like AWS's, it reads no message while
/// every invocation that it may make is running. Dropping it kills the sandboxes.
pub struct EventSourceMapping {
    /// The queue's URL.
    pub queue: String,
    _pollers: JoinSet<Result<()>>,
    _product: Product,
}

impl EventSourceMapping {
    /// Makes a queue, and starts sandboxes of `product` that are told of it as by the Terraform module.
    pub async fn start(moto: &'static Moto, product: &Product) -> Result<Self> {
        let queue = moto.queue("").await?;
        let mut pollers = JoinSet::new();
        let mut product = Product { home: Scratch::new()?, env: product.env.clone() };
        moto.serve(&mut product);
        product.set("TALOS_RECONCILER_QUEUE_URL", &queue);
        for _ in 0..MAXIMUM_CONCURRENCY {
            pollers.spawn(poll(moto, queue.clone(), product.lambda().await?));
        }
        Ok(Self { queue, _pollers: pollers, _product: product })
    }
}

async fn poll(moto: &Moto, queue: String, lambda: Lambda) -> Result<()> {
    let account_and_name = url::Url::parse(&queue)?.path().replace('/', ":");
    let arn = format!("arn:aws:sqs:eu-west-1{account_and_name}");
    let record = |message: &Value| {
        json!({
            "messageId": message["MessageId"],
            "body": message["Body"],
            "eventSource": "aws:sqs",
            "eventSourceARN": arn,
        })
    };
    loop {
        let messages = moto.poll(&queue, 5).await?;
        if messages.is_empty() {
            continue;
        }
        let batch = json!({"Records": Vec::from_iter(messages.iter().map(record))});
        let failures = lambda.invoke(&batch).await?["batchItemFailures"].to_string();
        let is_done = |message: &&Value| !failures.contains(&message["MessageId"].to_string());
        for message in messages.iter().filter(is_done) {
            let input = json!({"ReceiptHandle": message["ReceiptHandle"]});
            moto.sqs("DeleteMessage", &queue, input).await?;
        }
    }
}
