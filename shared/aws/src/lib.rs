//! Our calls to AWS. They read a secret, send, receive and delete SQS messages, and describe EC2
//! instances.
//!
//! [`Aws`] signs every call itself, so that the Lambda binary links none of AWS's SDK. Lambda puts
//! the credentials in the environment. The CLI runs on any kind of host and needs the SDK's whole
//! chain of credentials, which the feature `sdk` adds.

mod client;
mod credentials;
mod ec2;
mod endpoint;
mod error;
mod secrets;
mod sqs;

pub use client::Aws;
pub use error::{CallError, Error};
pub use sqs::{Message, Queue};
