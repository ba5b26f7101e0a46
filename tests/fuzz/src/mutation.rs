//! Small random changes to a valid input.

use std::ops::Range;

use fastrand::Rng;

/// What means something in JSON, YAML, templates, selectors, addresses or Unicode.
const WORDS: &str = "null true -1 0 1e999 18446744073709551616 [] {} [ ] { } \" ' \\ \\u0000 \
    \\ud800 , : :: . .. / % %00 = != ! ( ) * &a *a <<: !!binary ~ | > - --- # {{ }} {{- $ é İ 𝄞 \
    \u{feff} \u{2028}";

/// One of `samples` after one to four changes.
pub(crate) fn of(samples: &[&[u8]], rng: &mut Rng) -> Vec<u8> {
    let sample = |rng: &mut Rng| samples[rng.usize(..samples.len())];
    let mut input = sample(rng).to_vec();
    for _ in 0..[1, 1, 2, 4][rng.usize(..4)] {
        let place = span(&input, rng);
        let replacement = match rng.u8(..16) {
            0..3 => Vec::new(),
            3..6 => vec![rng.u8(..)],
            6..10 => word(rng).into(),
            10..13 => {
                let other = sample(rng);
                other[span(other, rng)].to_vec()
            }
            13 => input[place.clone()].repeat(rng.usize(2..300)),
            14 => word(rng).repeat(rng.usize(2..3000)).into(),
            _ => {
                input.truncate(place.end);
                Vec::new()
            }
        };
        input.splice(place, replacement);
    }
    input
}

fn word(rng: &mut Rng) -> &'static str {
    rng.choice(Vec::from_iter(WORDS.split(' ').chain([" ", "\n", "\t", "\0"]))).unwrap_or_default()
}

/// A few bytes, or a whole word, whose replacement tends to leave the syntax intact.
fn span(input: &[u8], rng: &mut Rng) -> Range<usize> {
    let at = rng.usize(..=input.len());
    if rng.bool() {
        return at..input.len().min(at + [0, 1, 4, 40][rng.usize(..4)]);
    }
    let is_word = |byte: &&u8| byte.is_ascii_alphanumeric();
    let before = input[..at].iter().rev().take_while(is_word).count();
    at - before..at + input[at..].iter().take_while(is_word).count()
}
