//! `cargo benchmark`: the product against the floor, and against upstream if that is given.
//!
//! Times differ from machine to machine and from minute to minute, so every target is a ratio
//! between things that were measured in turns in the same run.

mod backfill;
mod burst;
mod chart;
mod comparison;
mod floor;
mod hints;
mod hung;
mod join;
mod peer;
mod plot;
mod registration;
mod results;
mod rig;
mod sweep;
mod triggers;

use std::path::PathBuf;

use anyhow::Result;
use clap::{Parser, ValueEnum};

use crate::results::Table;

/// Measures talos-reconciler against a real kube-apiserver and a simulated Talos
#[derive(Parser)]
struct Args {
    /// A talos-cloud-controller-manager binary to measure too, and to compare Nodes with
    #[arg(long, value_name = "PATH")]
    peer: Option<PathBuf>,

    /// Run only these parts
    #[arg(long, value_enum, value_delimiter = ',')]
    only: Vec<Part>,

    /// How often each single Node is measured
    #[arg(long, default_value_t = 200, value_parser = clap::value_parser!(u32).range(10..))]
    samples: u32,

    /// How often each backfill, sweep and wake-up is measured. Large Nodes get a third of that,
    /// and the part `join` a fifth
    #[arg(long, default_value_t = 15, value_parser = clap::value_parser!(u32).range(1..))]
    rounds: u32,

    /// How many Nodes wait in the part `join`
    #[arg(long, default_value_t = 5000, value_parser = clap::value_parser!(u32).range(1..=16000))]
    join_nodes: u32,

    /// Draw the results in this SVG file
    #[arg(long, value_name = "FILE")]
    plot: Option<PathBuf>,
}

impl Args {
    /// The rounds of a measurement that takes long.
    fn long_rounds(&self) -> u32 {
        self.rounds.div_ceil(3)
    }
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Part {
    Hints,
    Registration,
    Backfill,
    Burst,
    Join,
    Hung,
    Sweep,
    /// It needs root, and the image of `infra/package`
    Wake,
    /// It needs the same
    Idle,
    Comparison,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let mut args = Args::parse();
    args.peer = args.peer.map(std::fs::canonicalize).transpose()?;
    // Now, or the first sample would include the build.
    test_bed::binary("talos-reconciler")?;
    let wanted = |part| args.only.is_empty() || args.only.contains(&part);
    let mut table = Table::default();
    if wanted(Part::Hints) {
        hints::measure(&args, &mut table).await?;
    }
    if wanted(Part::Registration) {
        registration::measure(&args, &mut table).await?;
    }
    if wanted(Part::Backfill) {
        backfill::measure(&args, &mut table).await?;
    }
    if wanted(Part::Burst) {
        burst::measure(&args, &mut table).await?;
    }
    if wanted(Part::Join) {
        join::measure(&args, &mut table).await?;
    }
    if wanted(Part::Hung) {
        hung::measure(&args, &mut table).await?;
    }
    if wanted(Part::Sweep) {
        sweep::measure(&args, &mut table).await?;
    }
    if wanted(Part::Wake) {
        chart::wake(&args, &mut table).await?;
    }
    if wanted(Part::Idle) {
        chart::idle(&args, &mut table).await?;
    }
    println!("{table}");
    if let Some(path) = &args.plot {
        std::fs::write(path, plot::draw(&table))?;
    }
    if let Some(peer) = args.peer.as_ref().filter(|_| wanted(Part::Comparison)) {
        comparison::print(peer).await?;
    }
    Ok(())
}
