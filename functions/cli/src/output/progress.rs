//! The progress bar. It shares standard error with the logs, and shows only on a terminal.

use std::io::{self, Write};
use std::sync::LazyLock;

use indicatif::{MultiProgress, ProgressBar, ProgressFinish, ProgressStyle};
use reconciler_core::Progress;

static SCREEN: LazyLock<MultiProgress> = LazyLock::new(MultiProgress::new);

/// A bar that goes away when it is dropped.
pub struct Bar(ProgressBar);

impl Bar {
    pub fn new() -> Self {
        let style = ProgressStyle::with_template("{bar:40} {pos}/{len}, {eta} left");
        let style = style.unwrap_or_else(|_| ProgressStyle::default_bar());
        let bar = ProgressBar::hidden().with_style(style).with_finish(ProgressFinish::AndClear);
        bar.set_length(0);
        Self(if reconciler_host::logs_json() { bar } else { SCREEN.add(bar) })
    }
}

impl Progress for Bar {
    fn found(&self, count: usize) {
        self.0.inc_length(count as u64);
    }

    fn finished(&self) {
        self.0.inc(1);
    }
}

/// Standard error for logs: each line goes above the bar.
pub struct AboveBar;

impl Write for AboveBar {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        SCREEN.suspend(|| io::stderr().write_all(line)).map(|()| line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
