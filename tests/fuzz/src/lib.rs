//! A seeded mutation fuzzer, and in [`targets`] what must hold for any input to each parser.

mod mutation;
pub mod targets;
#[cfg(test)]
mod tests;

use std::panic::{RefUnwindSafe, catch_unwind};
use std::str::FromStr;

use fastrand::Rng;

/// Gives `target` many mutations of `samples`. It says whether it accepted one, and panics if
/// anything is wrong.
///
/// # Panics
/// With the seed and the input, when `target` does. Also when it accepts no mutation or refuses
/// none, for then the samples lead nowhere.
pub fn fuzz(samples: &[impl AsRef<[u8]>], target: impl Fn(&[u8]) -> bool + RefUnwindSafe) {
    let seed = setting("FUZZ_SEED").unwrap_or_else(|| fastrand::u64(..));
    let runs = setting("FUZZ_RUNS").unwrap_or(2000);
    let samples = Vec::from_iter(samples.iter().map(AsRef::as_ref));
    let (mut rng, mut accepted) = (Rng::with_seed(seed), 0);
    for _ in 0..runs {
        let input = mutation::of(&samples, &mut rng);
        match catch_unwind(|| target(&input)) {
            Ok(is_accepted) => accepted += usize::from(is_accepted),
            Err(_) => panic!("FUZZ_SEED={seed} fails on b\"{}\"", input.escape_ascii()),
        }
    }
    println!("FUZZ_SEED={seed}: {accepted} of {runs} accepted");
    assert!(0 < accepted && accepted < runs, "the samples lead nowhere");
}

/// The number in an environment variable.
///
/// # Panics
/// If it is set to anything else.
pub fn setting<T: FromStr>(variable: &str) -> Option<T> {
    let text = std::env::var(variable).ok()?;
    Some(text.parse().unwrap_or_else(|_| panic!("{variable} is not a number: {text:?}")))
}
