//! Parses command lines with the conventions of Kubernetes's own programs.

use std::time::Duration;

use clap::{Arg, ArgAction, Command, Parser};
use jiff::SignedDuration;
use reconciler_model::names::is_subdomain;
use url::Url;

use crate::{logs_json, print_error};

/// Parses the command line and the environment, or exits with status 2.
pub fn parse<T: Parser>() -> T {
    let matches = command::<T>().try_get_matches();
    matches.and_then(|matches| T::from_arg_matches(&matches)).unwrap_or_else(|error| {
        if error.use_stderr() && logs_json() {
            print_error(error.to_string().trim_start_matches("error: ").trim());
            std::process::exit(error.exit_code());
        }
        error.exit()
    })
}

/// Builds `T`'s command with our conventions: every flag has an environment variable, a boolean
/// flag accepts `=true` and `=false`, and the last value of a repeated flag wins.
pub fn command<T: Parser>() -> Command {
    conventional(T::command())
}

fn conventional(command: Command) -> Command {
    command.args_override_self(true).mut_args(conventional_flag).mut_subcommands(conventional)
}

fn conventional_flag(mut arg: Arg) -> Arg {
    let Some(long) = arg.get_long() else { return arg };
    let variable = format!("TALOS_RECONCILER_{}", long.to_uppercase().replace('-', "_"));
    // Deployment templates often set an empty variable to mean "unset".
    if std::env::var_os(&variable).is_none_or(|value| !value.is_empty()) {
        arg = arg.env(variable).hide_env_values(true);
    }
    if matches!(arg.get_action(), ArgAction::SetTrue) {
        arg = arg.action(ArgAction::Set).num_args(0..=1).require_equals(true).value_name("BOOL");
        arg = arg.default_value("false").hide_default_value(true).default_missing_value("true");
        arg = arg.value_parser(switch);
    }
    arg
}

fn switch(text: &str) -> Result<bool, &'static str> {
    match text.to_lowercase().as_str() {
        "1" | "t" | "true" => Ok(true),
        "0" | "f" | "false" => Ok(false),
        _ => Err("write true or false"),
    }
}

/// Parses a duration such as `500ms`, `90s` or `1h30m`.
pub fn duration(text: &str) -> Result<Duration, &'static str> {
    // A longer duration is no different in practice, and could overflow an `Instant`.
    const CENTURY: Duration = Duration::from_secs(100 * 365 * 24 * 3600);
    let parsed = text.parse::<SignedDuration>().ok().filter(SignedDuration::is_positive);
    let parsed =
        parsed.ok_or("write a positive duration with a unit, such as 500ms, 90s or 1h30m")?;
    Ok(parsed.unsigned_abs().min(CENTURY))
}

/// Parses an http or https URL.
pub fn url(text: &str) -> Result<Url, &'static str> {
    let url = Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    url.ok_or("write a URL that starts with https:// or http://")
}

/// Parses a DNS label, such as the name of a namespace.
pub fn label(name: &str) -> Result<String, &'static str> {
    let is_valid = is_subdomain(name) && !name.contains('.') && name.len() <= 63;
    is_valid.then(|| name.to_owned()).ok_or("use up to 63 lower-case letters, digits and '-'")
}

/// Parses the name of a Kubernetes object.
pub fn object_name(name: &str) -> Result<String, &'static str> {
    is_subdomain(name).then(|| name.to_owned()).ok_or("use lower-case letters, digits, '-' and '.'")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_are_written_as_in_go() {
        for (text, ms) in [("500ms", 500), ("1.5s", 1500), ("1m30s", 90_000), ("1h0m0s", 3_600_000)]
        {
            assert_eq!(duration(text), Ok(Duration::from_millis(ms)));
        }
        for text in ["", "5", "0s", "-1s", "soon"] {
            assert!(duration(text).is_err(), "{text}");
        }
    }
}
