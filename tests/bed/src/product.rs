//! Runs the product as a user would: a binary, files and environment variables.

use std::collections::BTreeMap;
use std::process::Command;

use anyhow::Result;

use crate::{Output, Process, Scratch, binary};

/// An installation of the product: an empty home directory, and no variables but those set here.
pub struct Product {
    /// Its home and working directory.
    pub home: Scratch,
    /// Its whole environment.
    pub env: BTreeMap<String, String>,
}

impl Product {
    /// An installation with these credentials, in the files `kubeconfig` and `talosconfig`.
    pub fn new(kubeconfig: &str, talosconfig: &str) -> Result<Self> {
        let home = Scratch::new()?;
        let env = [
            ("HOME", home.path().display().to_string()),
            ("KUBECONFIG", home.write("kubeconfig", kubeconfig)?),
            ("TALOSCONFIG", home.write("talosconfig", talosconfig)?),
        ];
        Ok(Self { home, env: env.map(|(key, value)| (key.to_owned(), value)).into() })
    }

    /// Sets a variable for later commands.
    pub fn set(&mut self, key: &str, value: impl Into<String>) {
        self.env.insert(key.to_owned(), value.into());
    }

    /// Gives later commands this config, in the file `ccm-config.yaml`.
    pub fn configure(&mut self, config: &str) -> Result<()> {
        self.set("TALOS_RECONCILER_CLOUD_CONFIG", self.home.write("ccm-config.yaml", config)?);
        Ok(())
    }

    /// A command for one of the binaries, to be given to [`Process::spawn`].
    pub fn command(&self, name: &str) -> Result<Command> {
        let mut command = Command::new(binary(name)?);
        command.current_dir(self.home.path()).envs(&self.env);
        // AWS's SDK would otherwise ask an address that is not on loopback.
        command.env("AWS_EC2_METADATA_DISABLED", "true");
        Ok(command)
    }

    /// Starts `talos-reconciler` with these arguments.
    pub fn spawn(&self, args: &[&str]) -> Result<Process> {
        Process::spawn(self.command("talos-reconciler")?.args(args))
    }

    /// Runs `talos-reconciler` to its end.
    pub async fn run(&self, args: &[&str]) -> Result<Output> {
        self.spawn(args)?.wait().await
    }
}
