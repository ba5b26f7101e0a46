//! The reconciler as an AWS Lambda function.
//!
//! One function takes every trigger: [`payload`] tells them apart, and [`function`] gives each the
//! answer that its sender understands. All work ends before the answer, since the sandbox is then
//! frozen.

mod cloudwatch;
mod errors;
mod flags;
mod function;
mod gateway;
mod payload;
mod polling;
mod queue;
mod secret;

use std::cell::Cell;
use std::env;
use std::process::ExitCode;

use bytes::Bytes;
use clap::FromArgMatches;
use lambda_runtime::tower::util::MapRequestLayer;
use lambda_runtime::{Diagnostic, LambdaEvent, LambdaInvocation, Runtime, service_fn};
use reconciler_host::print_error;

use crate::flags::Flags;
use crate::function::Function;

/// What Lambda sets, and its runtime library cannot start without.
const RUNTIME_VARIABLES: [&str; 4] = [
    "AWS_LAMBDA_RUNTIME_API",
    "AWS_LAMBDA_FUNCTION_NAME",
    "AWS_LAMBDA_FUNCTION_VERSION",
    "AWS_LAMBDA_FUNCTION_MEMORY_SIZE",
];

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    let matches = reconciler_host::args::command::<Flags>().try_get_matches();
    let flags = match matches.and_then(|matches| Flags::from_arg_matches(&matches)) {
        Err(help) if !help.use_stderr() => help.exit(),
        flags => flags,
    };
    if let Some(name) = RUNTIME_VARIABLES.into_iter().find(|name| env::var_os(name).is_none()) {
        print_error(&format!("{name} is not set; this program runs in AWS Lambda"));
        return ExitCode::from(2);
    }
    reconciler_host::crypto();
    // With bad settings, fail each invocation with an error that names them. If we exited instead,
    // Lambda would only start us again.
    let function = match flags {
        Ok(flags) => Function::start(flags).await.map_err(|error| error.to_string()),
        Err(error) => Err(first_paragraph(&error)),
    };
    let function = function.inspect_err(|error| print_error(error));
    // The runtime library would reject a payload that is not JSON with an error type of its own. So
    // we give it `null` to parse, and pass the real bytes through this cell. That is safe because
    // invocations come one at a time.
    let payload = Cell::new(Bytes::new());
    let keep_payload = MapRequestLayer::new(|mut invocation: LambdaInvocation| {
        payload.set(std::mem::replace(&mut invocation.body, Bytes::from_static(b"null")));
        invocation
    });
    let invoke = async |event: LambdaEvent<()>| -> Result<_, Diagnostic> {
        let function = function.as_ref().map_err(errors::bad_settings)?;
        function.invoke(payload.take(), &event.context).await
    };
    if let Err(error) = Runtime::new(service_fn(&invoke)).layer(keep_payload).run().await {
        print_error(&format!("the Lambda runtime API failed: {error}"));
    }
    ExitCode::FAILURE
}

/// A usage error without the advice that is meant for a terminal.
fn first_paragraph(error: &clap::Error) -> String {
    let text = error.to_string();
    let paragraph = text.split("\n\n").next().unwrap_or_default();
    paragraph.trim_start_matches("error: ").trim().to_owned()
}
