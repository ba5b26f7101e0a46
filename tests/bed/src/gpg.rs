//! Keys of Omni service accounts. GnuPG makes them, and so can judge what they sign.

use std::process::Command;

use anyhow::{Context, Result};
use base64::prelude::{BASE64_STANDARD, Engine};
use jiff::Timestamp;
use serde_json::json;

use crate::programs::{self, GPG};
use crate::{Output, Process, Scratch};

/// A key with a keyring of its own.
pub struct ServiceAccountKey {
    /// The value of `OMNI_SERVICE_ACCOUNT_KEY`.
    pub encoded: String,
    /// Its fingerprint, in hex.
    pub fingerprint: String,
    /// The last 32 bytes of its public key, which are all of an Ed25519 one.
    pub point: Vec<u8>,
    /// When it ends.
    pub not_after: Timestamp,
    /// GnuPG's agent ends when this directory goes.
    home: Scratch,
}

impl ServiceAccountKey {
    /// The account's name.
    pub const ACCOUNT: &str = "reconciler";

    /// An Ed25519 key of the last year, with this many days left. They may be negative.
    pub async fn new(days_left: i64) -> Result<Self> {
        Self::with_algorithm("ed25519", days_left).await
    }

    /// The same for any of GnuPG's algorithms.
    pub async fn with_algorithm(algorithm: &str, days_left: i64) -> Result<Self> {
        let home = Scratch::new()?;
        let created = Timestamp::now().as_second() + (days_left - 365) * 86400;
        let run = async |args: &str| anyhow::Ok(gpg(&home, args).await?.exited(0)?.stdout);
        let user = format!("<{}@example.com>", Self::ACCOUNT);
        let settings = format!("--faked-system-time={created}! --passphrase-file=/dev/null");
        run(&format!("{settings} --quick-generate-key {user} {algorithm} sign 365d")).await?;
        let pgp_key = run("--armor --export-secret-keys").await?;

        let listing = run("--list-keys --with-colons --with-key-data").await?;
        let field = |record: &str, index: usize| {
            let line = listing.lines().find(|line| line.starts_with(record));
            line.and_then(|line| line.split(':').nth(index)).context("an odd key listing")
        };
        let public = hex::decode(field("pkd:1:", 3)?)?;
        let document = json!({"name": Self::ACCOUNT, "pgp_key": pgp_key});
        Ok(Self {
            encoded: BASE64_STANDARD.encode(document.to_string()),
            fingerprint: field("fpr:", 9)?.to_owned(),
            point: public.last_chunk::<32>().context("a short key")?.to_vec(),
            not_after: Timestamp::from_second(field("pub:", 6)?.parse()?)?,
            home,
        })
    }

    /// Runs `gpg --verify`.
    pub async fn verify(&self, message: &str, signature: &[u8]) -> Result<Output> {
        self.home.write("message", message)?;
        self.home.write("signature", signature)?;
        gpg(&self.home, "--verify signature message").await
    }
}

async fn gpg(home: &Scratch, args: &str) -> Result<Output> {
    let mut command = Command::new(programs::find(&GPG).await?);
    command.current_dir(home.path()).env("GNUPGHOME", home.path());
    command.args(["--batch", "--pinentry-mode=loopback"]).args(args.split(' '));
    Process::spawn(&command)?.wait().await
}
