//! Keeps credentials out of errors and logs.
//!
//! kube's errors quote what a credential plugin printed, which can be the token. They are replaced
//! inside the client, so that no request, list or watch can pass one on.

use std::io::IsTerminal;

use kube::client::{AuthError, RustlsTlsError};
use kube::config::ExecInteractiveMode;
use reconciler_model::causes;
use tower::BoxError;
use tower::util::MapErrLayer;

/// A client whose errors hold no credential, whether a plugin fails now or at a later refresh.
pub(crate) fn client(mut config: kube::Config) -> Result<kube::Client, String> {
    // An interactive plugin writes to our standard error. Unless that is a terminal, it is the log.
    if let Some(plugin) = &mut config.auth_info.exec
        && !std::io::stderr().is_terminal()
    {
        plugin.interactive_mode = Some(ExecInteractiveMode::Never);
    }
    let builder = crate::proxied::builder(config).map_err(describe)?;
    Ok(builder.with_layer(&MapErrLayer::new(redact)).build())
}

fn describe(error: kube::Error) -> String {
    match error {
        kube::Error::Auth(error) => describe_auth(&error),
        // It quotes the line at fault, which is the whole key if its line breaks were lost.
        kube::Error::RustlsTls(RustlsTlsError::InvalidIdentityPem(_)) => {
            "its client certificate or key is not valid PEM".into()
        }
        error => causes(&error),
    }
}

fn redact(error: BoxError) -> BoxError {
    match error.downcast::<AuthError>() {
        Ok(error) => describe_auth(&error).into(),
        Err(error) => error,
    }
}

fn describe_auth(error: &AuthError) -> String {
    let problem = match error {
        AuthError::AuthExecRun { out, .. } => format!("failed with {}", out.status),
        AuthError::AuthExecParse(_) | AuthError::ParseTokenKey(_) => {
            "printed no ExecCredential".into()
        }
        AuthError::MalformedTokenExpirationDate(_) => "printed an invalid expiry time".into(),
        error => return causes(error),
    };
    format!("the kubeconfig's credential plugin {problem} (run it by hand to see its output)")
}
