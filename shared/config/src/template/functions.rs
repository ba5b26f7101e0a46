//! The functions that templates can call. Upstream's functions take their arguments in the same
//! order as in upstream's code. `semver` and `semverCompare` work as in Helm.

use std::ops::RangeInclusive;
use std::sync::Arc;

use base64::Engine;
use base64::alphabet::STANDARD;
use base64::engine::{GeneralPurpose, GeneralPurposeConfig};
use gotmpl::{FuncMap, Result, TemplateError, Value, ValueFunc};
use reconciler_model::names::{quoted, sanitize_value};

use super::budget::{self, MAX_TEXT};
use super::trace;
use crate::pattern::Pattern;
use crate::rule::pci::PciFilter;
use crate::semver::{self, Constraint, Version};

/// Counts a value against the budget, and returns it. A template cannot call this function or the
/// next three, because `#` is not valid in a name.
pub(super) const COUNT: &str = "#count";
/// Prints nil as an empty string, as the `html/template` that upstream uses does.
pub(super) const SHOW: &str = "#show";
/// Gives a tag, or nil. Any other missing field is an error.
pub(super) const TAG: &str = "#tag";
/// Notes that a fact was read, and gives it back.
pub(super) const FACT: &str = "#fact";

/// The longest text that a pattern may search. Replacing all matches can take quadratic time. No
/// fact comes near this length.
const MAX_SUBJECT: usize = 4 << 10;
/// Go does not mind stray bits after the last byte.
const BASE64: GeneralPurpose = GeneralPurpose::new(
    &STANDARD,
    GeneralPurposeConfig::new().with_decode_allow_trailing_bits(true),
);
const ANY: usize = usize::MAX;

/// A function's name, how many arguments it takes, and its body unless the library has it.
type Function = (&'static str, RangeInclusive<usize>, Option<fn(Args<'_>) -> Result<Value>>);

/// Every function that a template can call.
pub(super) static FUNCTIONS: [Function; 42] = [
    (
        "default",
        2..=ANY,
        Some(|args| Ok(first_set(args.0.get(1)).unwrap_or_else(|| args.0[0].clone()))),
    ),
    ("empty", 1..=1, Some(|args| Ok(Value::Bool(!args.0[0].is_truthy())))),
    ("coalesce", 0..=ANY, Some(|args| Ok(first_set(args.0).unwrap_or(Value::Nil)))),
    ("ternary", 3..=3, Some(ternary)),
    ("upper", 1..=1, Some(|args| Ok(args.text(0)?.chars().map(upper).collect::<String>().into()))),
    ("lower", 1..=1, Some(|args| Ok(args.text(0)?.chars().map(lower).collect::<String>().into()))),
    ("trim", 1..=1, Some(|args| Ok(args.text(0)?.trim().into()))),
    (
        "trimPrefix",
        2..=2,
        Some(|args| Ok(args.text(1)?.strip_prefix(args.text(0)?).unwrap_or(args.text(1)?).into())),
    ),
    (
        "trimSuffix",
        2..=2,
        Some(|args| Ok(args.text(1)?.strip_suffix(args.text(0)?).unwrap_or(args.text(1)?).into())),
    ),
    ("replace", 3..=3, Some(replace)),
    ("contains", 2..=2, Some(|args| Ok(Value::Bool(args.text(1)?.contains(args.text(0)?))))),
    ("hasPrefix", 2..=2, Some(|args| Ok(Value::Bool(args.text(1)?.starts_with(args.text(0)?))))),
    ("hasSuffix", 2..=2, Some(|args| Ok(Value::Bool(args.text(1)?.ends_with(args.text(0)?))))),
    ("regexFind", 2..=2, Some(|args| Ok(args.pattern()?.group(args.text(1)?, 0).into()))),
    ("regexFindString", 3..=3, Some(regex_find_string)),
    ("regexReplaceAll", 3..=3, Some(regex_replace_all)),
    ("b64enc", 1..=1, Some(|args| Ok(BASE64.encode(args.text(0)?).into()))),
    ("b64dec", 1..=1, Some(b64dec)),
    ("getValue", 2..=2, Some(get_value)),
    ("labelValue", 1..=1, Some(label_value)),
    ("semver", 1..=1, Some(|args| Ok(args.version(0)?.to_value(args.text(0)?)))),
    ("semverCompare", 2..=2, Some(semver_compare)),
    ("pciMatch", 2..=2, Some(pci_match)),
    ("index", 1..=ANY, Some(index)),
    ("printf", 1..=ANY, Some(printf)),
    ("print", 0..=ANY, None),
    ("println", 0..=ANY, None),
    ("and", 1..=ANY, None),
    ("or", 1..=ANY, None),
    ("not", 1..=1, None),
    ("eq", 2..=ANY, None),
    ("ne", 2..=2, None),
    ("lt", 2..=2, None),
    ("le", 2..=2, None),
    ("gt", 2..=2, None),
    ("ge", 2..=2, None),
    ("len", 1..=1, None),
    ("slice", 1..=4, None),
    ("html", 1..=1, None),
    ("js", 1..=1, None),
    ("urlquery", 1..=1, None),
    ("call", 1..=ANY, None),
];

/// What the library needs beyond its own functions.
pub(super) fn all() -> FuncMap {
    let own = FUNCTIONS.iter().filter_map(|(name, _, body)| Some((*name, (*body)?)));
    let hidden: [(_, fn(Args<'_>) -> _); 4] = [
        (COUNT, |args| budget::count(&args.0[0]).map(|()| args.0[0].clone())),
        (SHOW, |args| {
            trace::printed(&args.0[0]);
            let shown = semver::text_of(&args.0[0]).unwrap_or(&args.0[0]);
            Ok(if *shown == Value::Nil { "".into() } else { shown.clone() })
        }),
        (FACT, |args| {
            trace::read(&args.0[0]);
            Ok(args.0[0].clone())
        }),
        (TAG, |args| Ok(args.0[0].field(args.text(1)?).cloned().unwrap_or(Value::Nil))),
    ];
    let named = |(name, body): (&'static str, fn(Args<'_>) -> Result<Value>)| {
        let function: ValueFunc = Arc::new(move |args| {
            body(Args(args)).map_err(|error| match error {
                TemplateError::Exec(why) if name != COUNT => exec_error(format!("{name}: {why}")),
                other => other,
            })
        });
        (name.to_owned(), function)
    };
    own.chain(hidden).map(named).collect()
}

/// A call's arguments. Their number was checked at load.
#[derive(Clone, Copy)]
pub(super) struct Args<'a>(&'a [Value]);

impl<'a> Args<'a> {
    fn text(self, place: usize) -> Result<&'a str> {
        self.0[place].as_str().ok_or_else(|| self.mismatch(place, "text"))
    }

    fn version(self, place: usize) -> Result<Version> {
        let text = self.text(place)?;
        let invalid = || exec_error(format!("{} is not a semantic version", quoted(text)));
        Version::parse(text).ok_or_else(invalid)
    }

    /// The first argument as a pattern, to be tried on the second.
    fn pattern(self) -> Result<Arc<Pattern>> {
        let subject = self.text(1)?.len();
        if subject > MAX_SUBJECT {
            return Err(exec_error("the text to search is longer than the limit of 4 KiB"));
        }
        budget::spend(subject * (16 + subject / 8))?;
        budget::pattern(self.text(0)?)
    }

    fn mismatch(self, place: usize, wanted: &str) -> TemplateError {
        exec_error(format!(
            "argument {} must be {wanted}, and is {}",
            place + 1,
            self.0[place].type_name()
        ))
    }
}

fn exec_error(why: impl Into<String>) -> TemplateError {
    TemplateError::Exec(why.into())
}

fn semver_compare(args: Args<'_>) -> Result<Value> {
    let source = args.text(0)?;
    let version = args.version(1)?;
    // Each comparison in the constraint goes through the whole version.
    budget::spend(source.len().saturating_mul(args.text(1)?.len()))?;
    Ok(Value::Bool(Constraint::parse(source)?.allows(&version)))
}

fn pci_match(args: Args<'_>) -> Result<Value> {
    let filter = PciFilter::parse(args.text(0)?)?;
    let Value::List(devices) = &args.0[1] else { return Err(args.mismatch(1, ".PCIDevices")) };
    Ok(Vec::from_iter(filter.select(devices).cloned()).into())
}

fn first_set<'a>(values: impl IntoIterator<Item = &'a Value>) -> Option<Value> {
    values.into_iter().find(|value| value.is_truthy()).cloned()
}

fn ternary(args: Args<'_>) -> Result<Value> {
    match args.0 {
        [chosen, _, Value::Bool(true)] | [_, chosen, Value::Bool(false)] => Ok(chosen.clone()),
        _ => Err(args.mismatch(2, "true or false")),
    }
}

/// Go maps one character to one, so `ß` stays.
fn upper(c: char) -> char {
    let mut mapped = c.to_uppercase();
    mapped.next().filter(|_| mapped.next().is_none()).unwrap_or(c)
}

fn lower(c: char) -> char {
    c.to_lowercase().next().unwrap_or(c)
}

fn replace(args: Args<'_>) -> Result<Value> {
    let old = args.text(0)?;
    let new = args.text(1)?;
    let subject = args.text(2)?;
    budget::allow(subject.matches(old).count().saturating_mul(new.len()))?;
    Ok(subject.replace(old, new).into())
}

fn regex_find_string(args: Args<'_>) -> Result<Value> {
    let Value::Int(number) = args.0[2] else { return Err(args.mismatch(2, "a group's number")) };
    let number = u16::try_from(number.min(u16::MAX.into()));
    let number = number.map_err(|_| exec_error("a group's number cannot be negative"))?;
    Ok(args.pattern()?.group(args.text(1)?, number.into()).into())
}

fn regex_replace_all(args: Args<'_>) -> Result<Value> {
    let subject = args.text(1)?;
    let replacement = args.text(2)?;
    budget::spend(subject.len().saturating_mul(replacement.len()))?;
    let replaced = args.pattern()?.replace_all(subject, replacement, MAX_TEXT);
    replaced.map(Value::from).ok_or_else(budget::too_long)
}

fn b64dec(args: Args<'_>) -> Result<Value> {
    let encoded = args.text(0)?;
    let bytes = BASE64.decode(encoded.replace(['\r', '\n'], "")).ok();
    let text = bytes.and_then(|bytes| String::from_utf8(bytes).ok());
    text.map(Value::from)
        .ok_or_else(|| exec_error(format!("{} is not text in base64", quoted(encoded))))
}

/// The value of `key` in `a=1;b=2`. As upstream, it ends at a second `=`.
fn get_value(args: Args<'_>) -> Result<Value> {
    let source = args.text(0)?;
    let key = args.text(1)?;
    for mut pieces in source.split(';').map(|part| part.split('=')) {
        if pieces.next() == Some(key) {
            let missing =
                || exec_error(format!("{} has no '=' in {}", quoted(key), quoted(source)));
            return pieces.next().map(Value::from).ok_or_else(missing);
        }
    }
    Ok("".into())
}

/// It takes whatever prints as one value, so that a missing tag does not fail the Node.
fn label_value(args: Args<'_>) -> Result<Value> {
    match &args.0[0] {
        Value::Nil => Ok("".into()),
        Value::List(_) | Value::Map(_) => Err(args.mismatch(0, "text")),
        value => Ok(sanitize_value(&value.to_string()).into()),
    }
}

/// The tags are a map of strings, so in Go a missing one is empty rather than nil.
fn index(args: Args<'_>) -> Result<Value> {
    args.0[1..].iter().try_fold(args.0[0].clone(), |value, key| {
        Ok(Some(value.index(key)?)
            .filter(|found| *found != Value::Nil)
            .unwrap_or_else(|| "".into()))
    })
}

/// Calls the library's `printf`, after charging the budget for the worst case. In the worst case,
/// each verb prints the longest argument, padded to the largest width.
fn printf(args: Args<'_>) -> Result<Value> {
    let format = args.text(0)?;
    let widths = format.split('%').skip(1).flat_map(|verb| {
        let flags = verb.split(char::is_alphabetic).next().unwrap_or_default();
        flags.split(|c: char| !c.is_ascii_digit()).filter_map(|digits| digits.parse::<u64>().ok())
    });
    let starred = args.0.iter().filter(|_| format.contains('*')).filter_map(Value::as_int);
    let width = widths.chain(starred.map(i64::unsigned_abs)).max().unwrap_or(0);
    let width = usize::from(u16::try_from(width).unwrap_or(u16::MAX));
    let longest = args.0[1..].iter().map(budget::size).max().unwrap_or(0);
    budget::spend(format.matches('%').count().saturating_mul(width + longest))?;

    // The library's own functions can be reached only from a template.
    let places: String = (0..args.0.len()).map(|place| format!(" (index . {place})")).collect();
    gotmpl::execute(&format!("{{{{printf{places}}}}}"), &zero_padded(format, args.0).into())
        .map(Value::from)
}

/// `printf`'s arguments, with text already padded for `%03s` and `%03v`. Go pads with zeros there,
/// but the library pads with spaces. Rules need the zeros to pad a number taken from a name.
fn zero_padded(format: &str, args: &[Value]) -> Vec<Value> {
    let mut args = args.to_vec();
    // With a starred width or an index, verbs and arguments do not pair up.
    if format.contains(['*', '[']) {
        return args;
    }
    for (verb, arg) in format.replace("%%", "").split('%').skip(1).zip(&mut args[1..]) {
        let digits =
            verb.find(['s', 'v']).map(|end| &verb[..end]).filter(|digits| digits.starts_with('0'));
        if let Some(Ok(width)) = digits.map(str::parse::<u16>)
            && let Some(text) = arg.as_str()
        {
            *arg = format!("{text:0>width$}", width = width.into()).into();
        }
    }
    args
}
