//! The value of the label that declares a Node disposable.

use std::str::FromStr;

use jiff::SignedDuration;

/// Kubernetes needs nearly this long to call a Node unreachable. Anything shorter is more likely a
/// wrong unit, or a zero that was meant as "never".
const MINIMUM: SignedDuration = SignedDuration::from_mins(1);

/// For how long a disposable Node may be gone.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct DeleteAfter(SignedDuration);

/// The text of each variant is its remedy.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum InvalidDeleteAfter {
    #[error("write a duration in hours, minutes or seconds, such as 15m, 1h30m or 48h")]
    NotADuration,
    #[error("write a duration of at least 1m, or remove the label to keep the Node")]
    TooShort,
}

impl DeleteAfter {
    pub fn duration(self) -> SignedDuration {
        self.0
    }
}

impl FromStr for DeleteAfter {
    type Err = InvalidDeleteAfter;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let duration = text.parse().map_err(|_| InvalidDeleteAfter::NotADuration)?;
        if duration < MINIMUM { Err(InvalidDeleteAfter::TooShort) } else { Ok(Self(duration)) }
    }
}

#[cfg(test)]
mod tests {
    use super::InvalidDeleteAfter::{NotADuration, TooShort};
    use super::*;

    #[test]
    fn only_a_duration_of_a_minute_or_more_is_accepted() {
        for (text, seconds) in [
            ("15m", Ok(900)),
            ("1h30m", Ok(5400)),
            ("1.5h", Ok(5400)),
            ("60s", Ok(60)),
            ("1000000000h", Ok(3_600_000_000_000)),
            ("59s", Err(TooShort)),
            ("15ms", Err(TooShort)),
            ("0s", Err(TooShort)),
            ("-15m", Err(TooShort)),
            ("", Err(NotADuration)),
            ("0", Err(NotADuration)),
            ("15", Err(NotADuration)),
            ("15M", Err(NotADuration)),
            ("2d", Err(NotADuration)),
            ("1mo", Err(NotADuration)),
            ("true", Err(NotADuration)),
            ("99999999999999999999h", Err(NotADuration)),
        ] {
            let parsed = text.parse().map(|time: DeleteAfter| time.duration().as_secs());
            assert_eq!(parsed, seconds, "{text}");
        }
    }
}
