//! `talos-reconciler completions`.

use clap_complete::Shell;

use crate::Cli;
use crate::output::print_verbatim;

#[derive(clap::Args)]
pub struct Args {
    /// The shell to write the script for
    shell: Shell,
}

pub fn run(args: &Args) -> anyhow::Result<bool> {
    let mut command = reconciler_host::args::command::<Cli>();
    let name = command.get_name().to_owned();
    // The generator panics when it cannot write, as into a closed pipe.
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut command, name, &mut script);
    // Its bash script spells the dash in our name in two ways, and so finds no subcommand's flags.
    let script = String::from_utf8(script)?;
    print_verbatim(&script.replace("talos__subcmd__reconciler", "talos__reconciler"))?;
    Ok(true)
}
