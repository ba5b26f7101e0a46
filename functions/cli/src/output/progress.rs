//! The progress bar. It shares standard error with the logs, and shows only on a terminal.

use std::io::{self, Write};
use std::sync::LazyLock;

use indicatif::{MultiProgress, ProgressBar, ProgressStyle};

static SCREEN: LazyLock<MultiProgress> = LazyLock::new(MultiProgress::new);

pub fn bar() -> ProgressBar {
    let style = ProgressStyle::with_template("{bar:40} {pos}/{len}, {eta} left");
    let bar =
        ProgressBar::hidden().with_style(style.unwrap_or_else(|_| ProgressStyle::default_bar()));
    if reconciler_host::logs_json() { bar } else { SCREEN.add(bar) }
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
