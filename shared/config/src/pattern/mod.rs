//! Regular expressions with Go's meaning.

mod translate;

use std::collections::{HashMap, HashSet};
use std::fmt;
use std::sync::{Arc, OnceLock};

use reconciler_model::names::quoted;
use regex_automata::meta::Regex;
use regex_automata::nfa::thompson::{NFA, State};
use regex_automata::util::captures::Captures;
use regex_automata::util::look::Look;

use crate::read::problem::{Diagnostic, diagnostic};

const MAX_SOURCE: usize = 16 << 10;
/// The most that one compiled pattern may take.
pub(crate) const MAX_MEMORY: usize = 1 << 20;
/// The most that all patterns of a config may take.
const MAX_TOTAL_MEMORY: usize = 32 << 20;
/// An estimate of the memory that a pattern uses beyond what the regex crate reports.
const OVERHEAD: usize = 1 << 10;

#[derive(Debug)]
pub(crate) struct Pattern {
    source: String,
    regex: Regex,
    /// Each group's name, from group 1. Go allows names that the regex crate does not.
    names: Vec<String>,
    matches_some_text: OnceLock<bool>,
}

impl Pattern {
    pub(crate) fn new(source: &str) -> Result<Self, Diagnostic> {
        let invalid =
            |why: &str| diagnostic(format!("the pattern {} is not valid", quoted(source)), why);
        if source.len() > MAX_SOURCE {
            return Err(invalid("it may be 16 KiB long at most"));
        }
        let (translated, names) = translate::from_go(source).map_err(invalid)?;
        let config = Regex::config().nfa_size_limit(Some(MAX_MEMORY));
        let regex = Regex::builder().configure(config).build(&translated).map_err(|error| {
            // A syntax error shows the translated pattern, so use only the reason on its last line.
            let syntax = error.syntax_error().map(ToString::to_string);
            let why = syntax.as_deref().and_then(|text| text.rsplit("error: ").next());
            invalid(why.unwrap_or("it takes more than 1 MiB when compiled"))
        })?;
        Ok(Self { source: source.to_owned(), regex, names, matches_some_text: OnceLock::new() })
    }

    pub(crate) fn is_match(&self, text: &str) -> bool {
        self.regex.is_match(text)
    }

    /// False only if no text matches, as with `a^` or `^$`.
    pub(crate) fn can_match(&self, may_be_empty: bool) -> bool {
        let search = || {
            let translated = translate::from_go(&self.source).ok();
            let nfa = translated.and_then(|(pattern, _)| NFA::new(&pattern).ok());
            nfa.is_none_or(|nfa| matches_some_text(&nfa))
        };
        (may_be_empty && self.is_match("")) || *self.matches_some_text.get_or_init(search)
    }

    /// What group `number` holds in the first match. Group 0 is the match itself.
    pub(crate) fn group<'t>(&self, text: &'t str, number: usize) -> &'t str {
        let first = self.regex.captures_iter(text).next();
        first.and_then(|found| group(&found, text, number)).unwrap_or_default()
    }

    /// Go's `ReplaceAllString`, or `None` once the result has more than `limit` bytes or pieces.
    pub(crate) fn replace_all(
        &self,
        text: &str,
        replacement: &str,
        limit: usize,
    ) -> Option<String> {
        let pieces = pieces(replacement);
        let mut result = String::new();
        let mut end = 0;
        let mut count = 0;
        for found in self.regex.captures_iter(text) {
            let span = found.get_match()?.span();
            result += &text[end..span.start];
            end = span.end;
            for piece in &pieces {
                result += match piece {
                    Piece::Text(piece) => piece,
                    Piece::Group(name) => self.named(&found, text, name).unwrap_or_default(),
                };
                count += 1;
                if result.len().max(count) > limit {
                    return None;
                }
            }
        }
        Some(result + &text[end..])
    }

    fn named<'t>(&self, found: &Captures, text: &'t str, name: &str) -> Option<&'t str> {
        match name.parse() {
            Ok(number) if name == "0" || !name.starts_with('0') => group(found, text, number),
            _ => (1..)
                .zip(&self.names)
                .filter(|(_, known)| *known == name)
                .find_map(|(number, _)| group(found, text, number)),
        }
    }
}

impl fmt::Display for Pattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "`{}`", self.source.replace('\n', r"\n"))
    }
}

/// Searches for a match in a text that is not empty. Nothing comes before a `^` or after a `$`, and
/// every other assertion is taken to hold.
fn matches_some_text(nfa: &NFA) -> bool {
    let mut seen = HashSet::new();
    let mut pending = vec![(nfa.start_unanchored(), false, false)];
    while let Some(step @ (state, has_read, is_at_end)) = pending.pop() {
        if !seen.insert(step) {
            continue;
        }
        let after_byte = |next| (!is_at_end).then_some((next, true, false));
        let in_place = |next: &_| (*next, has_read, is_at_end);
        match nfa.state(state) {
            State::Match { .. } if has_read || !is_at_end => return true,
            State::Match { .. } | State::Fail => {}
            State::Look { look: Look::Start, .. } if has_read => {}
            State::Look { look: Look::End, next } => pending.push((*next, has_read, true)),
            State::Look { next, .. } | State::Capture { next, .. } => pending.push(in_place(next)),
            State::Union { alternates } => pending.extend(alternates.iter().map(in_place)),
            State::BinaryUnion { alt1, alt2 } => pending.extend([alt1, alt2].map(in_place)),
            State::ByteRange { trans } => pending.extend(after_byte(trans.next)),
            State::Sparse(ranges) => {
                pending
                    .extend(ranges.transitions.iter().filter_map(|range| after_byte(range.next)));
            }
            State::Dense(_) => return true,
        }
    }
    false
}

fn group<'t>(found: &Captures, text: &'t str, number: usize) -> Option<&'t str> {
    text.get(found.get_group(number)?.range())
}

enum Piece<'a> {
    Text(&'a str),
    Group(&'a str),
}

/// Parses a replacement. A name takes as many characters as it can, so `$1x` is the group `1x`. A
/// `$` that starts no name is a literal.
fn pieces(mut rest: &str) -> Vec<Piece<'_>> {
    let mut pieces = Vec::new();
    while let Some((before, after)) = rest.split_once('$') {
        pieces.push(Piece::Text(before));
        let braced = after.strip_prefix('{');
        let inner = braced.unwrap_or(after);
        let end = inner.find(|c: char| !c.is_alphanumeric() && c != '_').unwrap_or(inner.len());
        let (name, tail) = inner.split_at(end);
        let tail = if braced.is_some() { tail.strip_prefix('}') } else { Some(tail) };
        let (piece, tail) = match tail.filter(|_| !name.is_empty()) {
            Some(tail) => (Piece::Group(name), tail),
            None => (Piece::Text("$"), after.strip_prefix('$').unwrap_or(after)),
        };
        pieces.push(piece);
        rest = tail;
    }
    pieces.push(Piece::Text(rest));
    pieces
}

/// The patterns of one config, each compiled once.
#[derive(Default)]
pub(crate) struct Patterns {
    compiled: HashMap<String, Result<Arc<Pattern>, Diagnostic>>,
    memory: usize,
}

impl Patterns {
    pub(crate) fn compile(&mut self, source: &str) -> Result<Arc<Pattern>, Diagnostic> {
        if let Some(known) = self.compiled.get(source) {
            return known.clone();
        }
        if self.memory > MAX_TOTAL_MEMORY {
            let message = "the config's patterns take more than 32 MiB when compiled";
            return Err(diagnostic(message, "use fewer or simpler ones"));
        }
        let pattern = Pattern::new(source).map(Arc::new);
        // A failed pattern counts too, because it may have been compiled right up to the size
        // limit.
        self.memory += pattern
            .as_ref()
            .map_or(MAX_MEMORY / 4, |pattern| OVERHEAD + pattern.regex.memory_usage());
        self.compiled.insert(source.to_owned(), pattern.clone());
        pattern
    }
}

/// Every expectation here is what Go 1.26 gives.
#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pattern_finds_what_it_finds_in_go() {
        for (pattern, text, found) in [
            (r"\d+", "٣42", "42"),
            (r"\w+", "éab", "ab"),
            (r"a\sb", "a\x0bb a b", "a b"),
            (r"[^\W\d]+", "é1ab", "ab"),
            (r"\bb.", "ab1 éb2", "b2"),
            (r"\Qa.*\E+", "aa a.**", "a.**"),
            (r"a{,2}|{x}", "aa {x}", "{x}"),
            (r"a{02}", "aa a{02}", "a{02}"),
            (r"[[a]+", "b[a", "[a"),
            (r"[a&&b~~c]+", "x&a~", "&a~"),
            (r"[+--]+", "a,-", ",-"),
            (r"[]\d-z]+", "y]1-z", "]1-z"),
            (r"[[:upper:]]+", "aBC", "BC"),
            (r"\<a\>", "a <a>", "<a>"),
            (r"\101\0\x42", "A\0B", "A\0B"),
            (r"\p{^Greek}+", "αab", "ab"),
            (r"(?ii)A(?-i:b)", "aB ab", "ab"),
        ] {
            assert_eq!(Pattern::new(pattern).unwrap().group(text, 0), found, "{pattern}");
        }
    }

    #[test]
    fn what_go_refuses_is_refused() {
        let refused = r"( ) [a [z-a] a** a{2}{3} a{1001} a{2,1} * (?x)a (?=a) \1 \8 \u0041 \h \ [\b] [[:x:]] \p{X}";
        for pattern in refused.split(' ') {
            assert!(Pattern::new(pattern).is_err(), "{pattern}");
        }
    }

    #[test]
    fn a_replacement_expands_as_in_go() {
        for (pattern, text, replacement, result) in [
            ("(a)", "bab", "$1x|${1}x|$$1|$|${1|$01|$9", "b|ax|$1|$|${1||b"),
            ("(?P<1x>a)|(?<1x>b)", "ab", "<$1x>", "<a><b>"),
            ("a*", "baacé", "-", "-b-c-é-"),
            ("", "é", "-", "-é-"),
        ] {
            let replaced = Pattern::new(pattern).unwrap().replace_all(text, replacement, 100);
            assert_eq!(replaced.unwrap(), result, "{pattern}");
        }
    }

    #[test]
    fn size_is_limited_for_one_pattern_and_for_all() {
        assert!(Pattern::new(r"(\pL{1000}){1000}").unwrap_err().hint.contains("1 MiB"));
        let mut patterns = Patterns { memory: MAX_TOTAL_MEMORY, ..Patterns::default() };
        assert!(patterns.compile("a").is_ok());
        assert!(patterns.compile("b").unwrap_err().message.contains("32 MiB"));
    }
}
