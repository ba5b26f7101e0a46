//! Keeps a long-running process working when nobody reads its standard error.
//!
//! A write to a full pipe blocks, and would stop the runtime's only thread. So lines wait in memory
//! for a thread of their own. tracing-appender does that too, but limits lines and not bytes, and
//! does not say in the log what it has dropped.

use std::io::{self, Write};
use std::sync::Arc;
use std::time::Duration;
use std::{mem, thread};

use parking_lot::{Condvar, Mutex};

/// The log of a burst of 5,000 Nodes fits. As much again may be in the thread's hands.
const MAX_BYTES: usize = 4 << 20;
/// How long an exit waits for the reader.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(2);

static BACKLOG: Mutex<Option<Arc<Backlog>>> = Mutex::new(None);

/// While this exists, logging never blocks, and lines that do not fit are dropped. A command that
/// ends by itself should do without it, so that a slow reader loses nothing.
#[must_use]
pub struct NonBlockingLogs(Arc<Backlog>);

impl NonBlockingLogs {
    pub fn start() -> io::Result<Self> {
        let backlog = Backlog::start(io::stderr())?;
        *BACKLOG.lock() = Some(backlog.clone());
        Ok(Self(backlog))
    }
}

impl Drop for NonBlockingLogs {
    fn drop(&mut self) {
        // If the reader is stuck, a last error message must not block either.
        if self.0.flush() {
            *BACKLOG.lock() = None;
        }
    }
}

/// Adds `line` to the backlog if there is one, and otherwise writes it to `direct`.
pub(super) fn write(line: &str, direct: &mut impl Write) -> io::Result<()> {
    let Some(backlog) = BACKLOG.lock().clone() else { return direct.write_all(line.as_bytes()) };
    backlog.push(line);
    Ok(())
}

#[derive(Default)]
struct Backlog {
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    lines: String,
    /// How many lines came after `lines`, and did not fit.
    dropped: u64,
    is_writing: bool,
}

impl State {
    fn is_empty(&self) -> bool {
        self.lines.is_empty() && self.dropped == 0
    }
}

impl Backlog {
    fn start(out: impl Write + Send + 'static) -> io::Result<Arc<Self>> {
        let backlog = Arc::new(Self::default());
        let writer = backlog.clone();
        thread::Builder::new().name("log".into()).spawn(move || writer.write_forever(out))?;
        Ok(backlog)
    }

    fn push(&self, line: &str) {
        let mut state = self.state.lock();
        if state.dropped > 0 || state.lines.len() + line.len() > MAX_BYTES {
            state.dropped += 1;
        } else {
            state.lines.push_str(line);
        }
        self.changed.notify_all();
    }

    fn write_forever(&self, mut out: impl Write) {
        loop {
            let State { lines, dropped, .. } = self.take();
            // One write for each line, so that a pipe never gets half of a short one. If the log
            // cannot be written, there is nowhere to say so.
            for line in lines.split_inclusive('\n') {
                _ = out.write_all(line.as_bytes());
            }
            if dropped > 0 {
                let message = format!(
                    "{dropped} log lines were dropped, because standard error was not read"
                );
                _ = out.write_all((super::format("warning", "WARN", &message) + "\n").as_bytes());
            }
        }
    }

    /// Waits until there is something to write.
    fn take(&self) -> State {
        let mut state = self.state.lock();
        state.is_writing = false;
        self.changed.notify_all();
        self.changed.wait_while(&mut state, |state| state.is_empty());
        mem::replace(&mut state, State { is_writing: true, ..State::default() })
    }

    /// Whether everything was written in time.
    fn flush(&self) -> bool {
        let is_busy = |state: &mut State| state.is_writing || !state.is_empty();
        !self.changed.wait_while_for(&mut self.state.lock(), is_busy, FLUSH_TIMEOUT).timed_out()
    }
}

#[cfg(test)]
mod tests {
    use std::io::{BufRead, BufReader};

    use super::*;

    #[test]
    fn every_line_is_either_written_in_order_or_counted_where_it_is_missing() {
        let (reader, writer) = io::pipe().unwrap();
        let backlog = Backlog::start(writer).unwrap();
        let total = 3 * MAX_BYTES / 1024;
        for number in 0..total {
            backlog.push(&format!("{number:1023}\n"));
            assert!(backlog.state.lock().lines.len() <= MAX_BYTES);
        }
        assert!(!backlog.flush());

        let mut lines = BufReader::new(reader).lines().map(Result::unwrap);
        let mut next = 0;
        let mut dropped = 0;
        while next < total {
            let line = lines.next().unwrap();
            if let Some(warning) = line.strip_prefix("warning: ") {
                let count: usize = warning.split(' ').next().unwrap().parse().unwrap();
                dropped += count;
                next += count;
            } else {
                assert_eq!(line.trim().parse(), Ok(next));
                next += 1;
            }
        }
        assert_eq!(next, total);
        assert!(dropped > 0);

        backlog.push("again\n");
        assert!(backlog.flush());
        assert_eq!(lines.next().unwrap(), "again");
    }
}
