//! From Go's syntax to the regex crate's.
//!
//! The two look alike, but differ without any error. In the regex crate, `\d`, `\w`, `\s` and `\b`
//! match Unicode, `\<` is the start of a word, and `[`, `&&`, `--` and `~~` are operators inside a
//! class. So we parse the pattern as Go does, and write it out with every literal escaped.

/// Go's limit for `{n,m}`.
const MAX_REPEATS: u32 = 1000;
const POSIX: &str =
    "alnum alpha ascii blank cntrl digit graph lower print punct space upper word xdigit";

type Result<T> = std::result::Result<T, &'static str>;

/// The same pattern for the regex crate, and the name of each group, which may be empty.
pub(super) fn from_go(source: &str) -> Result<(String, Vec<String>)> {
    let mut go = Go { rest: source, out: String::new(), names: Vec::new() };
    let mut after_repeat = false;
    while let Some(c) = go.next() {
        let repeat = go.repeat(c)?;
        match (&repeat, c) {
            (Some(_), _) if after_repeat => return Err("a repetition cannot be repeated"),
            (Some(repeat), _) => go.out += repeat,
            (None, '(') => go.group()?,
            (None, '[') => go.class()?,
            (None, '\\') => go.escape()?,
            (None, ')' | '|' | '^' | '$' | '.') => go.out.push(c),
            (None, _) => go.literal(c),
        }
        after_repeat = repeat.is_some();
    }
    Ok((go.out, go.names))
}

struct Go<'a> {
    rest: &'a str,
    out: String,
    names: Vec<String>,
}

impl<'a> Go<'a> {
    fn next(&mut self) -> Option<char> {
        let c = self.rest.chars().next()?;
        self.rest = &self.rest[c.len_utf8()..];
        Some(c)
    }

    fn eat(&mut self, prefix: &str) -> bool {
        self.rest.strip_prefix(prefix).map(|rest| self.rest = rest).is_some()
    }

    /// The text before `end`. Both are consumed.
    fn until(&mut self, end: &str) -> Option<&'a str> {
        let (text, rest) = self.rest.split_once(end)?;
        self.rest = rest;
        Some(text)
    }

    fn literal(&mut self, c: char) {
        if c.is_ascii_alphanumeric() {
            self.out.push(c);
        } else {
            self.out += &format!(r"\x{{{:x}}}", u32::from(c));
        }
    }

    /// The repetition that starts with `c`. A brace that starts none is a literal.
    fn repeat(&mut self, c: char) -> Result<Option<String>> {
        let operator = match c {
            '*' | '+' | '?' => c.to_string(),
            '{' => {
                let Some((bounds, rest)) = self.rest.split_once('}') else { return Ok(None) };
                let (least, most) = bounds.split_once(',').unwrap_or((bounds, ""));
                let most = if most.is_empty() { least } else { most };
                let Some(least) = count(least) else { return Ok(None) };
                let Some(most) = count(most) else { return Ok(None) };
                if least > most || most > MAX_REPEATS {
                    return Err("in {n,m}, n may not exceed m, and m may not exceed 1000");
                }
                self.rest = rest;
                format!("{{{bounds}}}")
            }
            _ => return Ok(None),
        };
        Ok(Some(if self.eat("?") { operator + "?" } else { operator }))
    }

    fn group(&mut self) -> Result<()> {
        const UNKNOWN: &str =
            "Go has no look-around; after (? it takes only a name or the flags i, m, s and U";
        let name = if self.eat("?P<") || self.eat("?<") {
            let is_word =
                |name: &&str| name.bytes().all(|b| b.is_ascii_alphanumeric() || b == b'_');
            self.until(">").filter(|name| !name.is_empty()).filter(is_word).ok_or(UNKNOWN)?
        } else if self.eat("?") {
            return self.flags().ok_or(UNKNOWN);
        } else {
            ""
        };
        self.names.push(name.to_owned());
        self.out.push('(');
        Ok(())
    }

    /// Go lets a flag repeat, and the regex crate does not.
    fn flags(&mut self) -> Option<()> {
        let flags = &self.rest[..self.rest.find([':', ')'])?];
        self.rest = &self.rest[flags.len()..];
        let (on, off) = flags.split_once('-').unwrap_or((flags, ""));
        if flags.ends_with('-') || !on.chars().chain(off.chars()).all(|c| "imsU".contains(c)) {
            return None;
        }
        let on: String = "imsU".chars().filter(|c| on.contains(*c) && !off.contains(*c)).collect();
        let off: String = "imsU".chars().filter(|c| off.contains(*c)).collect();
        // `u` is always on, and keeps the list from being empty.
        let dash = if off.is_empty() { "" } else { "-" };
        let end = self.next()?;
        self.out += &format!("(?u{on}{dash}{off}{end}");
        Some(())
    }

    fn class(&mut self) -> Result<()> {
        let opening = if self.eat("^") { "[^" } else { "[" };
        self.out += opening;
        // A `]` that comes first is a literal.
        self.class_item()?;
        while !self.eat("]") {
            self.class_item()?;
        }
        self.out.push(']');
        Ok(())
    }

    fn class_item(&mut self) -> Result<()> {
        if let Some((name, rest)) = self.rest.strip_prefix("[:").and_then(|r| r.split_once(":]")) {
            if !POSIX.split(' ').any(|known| known == name.strip_prefix('^').unwrap_or(name)) {
                return Err("it names a [:class:] that does not exist");
            }
            self.rest = rest;
            self.out += &format!("[:{name}:]");
            return Ok(());
        }
        let before = self.rest;
        if self.eat("\\") && self.named_class()? {
            return Ok(());
        }
        self.rest = before;
        self.class_character()?;
        if !self.rest.starts_with("-]") && self.eat("-") {
            self.out.push('-');
            self.class_character()?;
        }
        Ok(())
    }

    fn class_character(&mut self) -> Result<()> {
        let c = match self.next().ok_or("a [ is not closed")? {
            '\\' => self.escaped_character()?,
            c => c,
        };
        self.literal(c);
        Ok(())
    }

    /// What follows a backslash outside a class.
    fn escape(&mut self) -> Result<()> {
        let anchors = [("A", r"\A"), ("z", r"\z"), ("b", r"(?-u:\b)"), ("B", r"(?-u:\B)")];
        if let Some((_, anchor)) = anchors.into_iter().find(|(letter, _)| self.eat(letter)) {
            self.out += anchor;
        } else if self.eat("Q") {
            let quoted = self.until(r"\E").unwrap_or_else(|| std::mem::take(&mut self.rest));
            quoted.chars().for_each(|c| self.literal(c));
        } else if !self.named_class()? {
            let c = self.escaped_character()?;
            self.literal(c);
        }
        Ok(())
    }

    /// After a backslash, consumes a class such as `\d` or `\pL`. Returns whether there was one.
    fn named_class(&mut self) -> Result<bool> {
        let before = self.rest;
        let letter = self.next().unwrap_or_default();
        let mut negated = letter.is_ascii_uppercase();
        let set = match letter.to_ascii_lowercase() {
            'd' => "0-9".to_owned(),
            'w' => "0-9A-Za-z_".to_owned(),
            's' => r"\t\n\f\r\x20".to_owned(),
            'p' => {
                let name = match self.next() {
                    Some('{') => self.until("}").map(str::to_owned),
                    letter => letter.map(String::from),
                };
                let name = name.unwrap_or_default();
                negated ^= name.starts_with('^');
                let name = name.strip_prefix('^').unwrap_or(&name);
                if !name.chars().all(|c| c.is_ascii_alphabetic() || "_- ".contains(c)) {
                    return Err(r"\p takes the name of a Unicode category or script");
                }
                format!(r"\p{{{name}}}")
            }
            _ => {
                self.rest = before;
                return Ok(false);
            }
        };
        self.out += &format!("[{}{set}]", if negated { "^" } else { "" });
        Ok(true)
    }

    /// The one character that an escape stands for, after the backslash.
    fn escaped_character(&mut self) -> Result<char> {
        let octal = self.rest.bytes().take(3).take_while(|b| matches!(b, b'0'..=b'7')).count();
        let character = if octal > 1 || self.rest.starts_with('0') {
            self.code(octal, 8)
        } else if self.eat("x{") {
            self.rest.find('}').and_then(|length| self.code(length, 16)).filter(|_| self.eat("}"))
        } else if self.eat("x") {
            self.code(2, 16)
        } else {
            match self.next() {
                Some('a') => Some('\x07'),
                Some('f') => Some('\x0c'),
                Some('n') => Some('\n'),
                Some('r') => Some('\r'),
                Some('t') => Some('\t'),
                Some('v') => Some('\x0b'),
                other => other.filter(|c| c.is_ascii() && !c.is_ascii_alphanumeric()),
            }
        };
        character.ok_or("it has an escape that Go does not know; there are no back-references")
    }

    /// The character whose code is the next `length` digits.
    fn code(&mut self, length: usize, radix: u32) -> Option<char> {
        let (digits, rest) = self.rest.split_at_checked(length)?;
        self.rest = rest;
        let code = u32::from_str_radix(digits, radix).ok().filter(|_| !digits.starts_with('+'));
        char::from_u32(code?)
    }
}

/// A bound of `{n,m}`: digits, with no zero in front.
fn count(text: &str) -> Option<u32> {
    let is_number = !text.is_empty() && text.bytes().all(|b| b.is_ascii_digit());
    (is_number && (text == "0" || !text.starts_with('0'))).then(|| text.parse().unwrap_or(u32::MAX))
}
