//! Samples, and the table that holds them against their targets.

use std::fmt;
use std::time::Duration;

/// Repeated measurements of one quantity.
#[derive(Clone, Debug)]
pub struct Samples {
    values: Vec<f64>,
    unit: &'static str,
}

impl Samples {
    pub fn new(unit: &'static str) -> Self {
        Self { values: Vec::new(), unit }
    }

    pub fn of(value: f64, unit: &'static str) -> Self {
        Self { values: vec![value], unit }
    }

    pub fn all(values: Vec<f64>, unit: &'static str) -> Self {
        Self { values, unit }
    }

    pub fn push(&mut self, value: f64) {
        self.values.push(value);
    }

    pub fn time(&mut self, time: Duration) {
        self.push(time.as_secs_f64() * if self.unit == "ms" { 1e3 } else { 1. });
    }

    pub fn median(&self) -> f64 {
        self.rank(0.5)
    }

    /// The same, each raised by `amount`.
    pub fn plus(&self, amount: f64) -> Self {
        Self { values: self.values.iter().map(|value| value + amount).collect(), unit: self.unit }
    }

    /// By nearest rank, so of few samples the 99th percentile is the worst.
    fn rank(&self, share: f64) -> f64 {
        let mut sorted = self.values.clone();
        sorted.sort_by(f64::total_cmp);
        sorted[((sorted.len() as f64 * share).ceil() as usize).max(1) - 1]
    }
}

impl fmt::Display for Samples {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let digits = match self.median() {
            ..10. => 2,
            ..200. => 1,
            _ => 0,
        };
        write!(f, "{:.digits$} {}", self.median(), self.unit)?;
        if self.values.len() > 1 { write!(f, " ({:.digits$})", self.rank(0.99)) } else { Ok(()) }
    }
}

/// One target: the median of `ours` may be `limit` times that of `baseline`.
pub struct Row {
    pub measure: String,
    pub ours: Samples,
    pub against: &'static str,
    pub baseline: Samples,
    pub limit: f64,
}

impl Row {
    pub fn ratio(&self) -> f64 {
        self.ours.median() / self.baseline.median()
    }

    pub fn is_met(&self) -> bool {
        self.ratio() <= self.limit
    }
}

#[derive(Default)]
pub struct Table {
    pub rows: Vec<Row>,
    /// What was counted rather than timed.
    notes: Vec<String>,
}

impl Table {
    pub fn add(
        &mut self,
        measure: impl Into<String>,
        ours: &Samples,
        (against, baseline): (&'static str, &Samples),
        limit: f64,
    ) {
        let row = Row {
            measure: measure.into(),
            ours: ours.clone(),
            against,
            baseline: baseline.clone(),
            limit,
        };
        eprintln!("{row}");
        self.rows.push(row);
    }

    pub fn note(&mut self, note: String) {
        eprintln!("{note}");
        self.notes.push(note);
    }
}

impl fmt::Display for Row {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { measure, ours, against, baseline, limit } = self;
        let verdict = if self.is_met() { "met" } else { "**missed**" };
        write!(
            f,
            "| {measure} | {ours} | {against}: {baseline} | {:.2} | {limit:.2} | {verdict} |",
            self.ratio()
        )
    }
}

impl fmt::Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(
            f,
            "| Measure | Ours: median (p99) | Against | Ratio | At most | |\n|---|---|---|---|---|---|"
        )?;
        self.rows.iter().try_for_each(|row| writeln!(f, "{row}"))?;
        self.notes.iter().try_for_each(|note| write!(f, "\n- {note}"))
    }
}
