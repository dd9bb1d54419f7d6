//! perf's grammar: `ACTION FROM [/ TO] [@ FILE]`, several separated by commas or spaces.

use crate::mention::FILTER;
use crate::{Error, Result};

#[derive(Debug, PartialEq)]
pub struct Filter<'t> {
    pub action: Action,
    pub from: Place<'t>,
    /// A number here is a size; a symbol is the last one in the range.
    pub to: Option<Place<'t>>,
    /// Without one, addresses are absolute and symbols are the kernel's.
    pub file: Option<&'t str>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Action {
    /// Trace only within a range.
    Filter,
    Start,
    Stop,
    /// Stop on entering a range.
    TraceStop,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Place<'t> {
    Number(u64),
    Symbol(&'t str, Choice),
    /// `*`.
    WholeFile,
}

/// Which of several symbols with one name is meant.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Choice {
    Only,
    Global,
    /// Counted from 1, by address.
    Nth(usize),
}

impl Action {
    pub fn is_ranged(self) -> bool {
        matches!(self, Self::Filter | Self::TraceStop)
    }
}

/// Parses the text of one filter setting. It reads no file.
pub fn parse(text: &str) -> Result<Vec<Filter<'_>>> {
    let (mut rest, mut filters) = (Rest(text), Vec::new());
    loop {
        let filter = rest.filter().map_err(|why| {
            Error::usage(format!(
                "{FILTER} {text:?}: {why}\n  write filter|start|stop|tracestop SYMBOL|ADDRESS [/ SYMBOL|SIZE] [@ FILE]"
            ))
        });
        filters.push(filter?);
        while rest.take(',') {}
        if rest.0.is_empty() {
            return Ok(filters);
        }
    }
}

/// The symbol that follows a `#`, in `name#2` or `name#g`.
pub fn choice(word: &str) -> Option<Choice> {
    match (word, word.parse()) {
        ("g" | "G", _) | (_, Ok(0)) => Some(Choice::Global),
        (_, index) => index.ok().map(Choice::Nth),
    }
}

/// The text that is yet to be read.
struct Rest<'t>(&'t str);

impl<'t> Rest<'t> {
    fn take(&mut self, mark: char) -> bool {
        self.0 = self.0.trim_start();
        let after = self.0.strip_prefix(mark);
        self.0 = after.unwrap_or(self.0);
        after.is_some()
    }

    /// The text up to white space or one of `marks`.
    fn word(&mut self, marks: &str) -> &'t str {
        let text = self.0.trim_start();
        let end = text.find(|letter: char| letter.is_whitespace() || marks.contains(letter));
        let word;
        (word, self.0) = text.split_at(end.unwrap_or(text.len()));
        word
    }

    fn filter(&mut self) -> Result<Filter<'t>, String> {
        let action = match self.word(",") {
            "filter" => Action::Filter,
            "start" => Action::Start,
            "stop" => Action::Stop,
            "tracestop" => Action::TraceStop,
            other => return Err(format!("{other:?} is not an action")),
        };
        let from = self.place()?;
        let to = self.take('/').then(|| self.place()).transpose()?;
        let file = self.take('@').then(|| self.word(","));
        let why = match (from, to) {
            _ if file == Some("") => "no file follows the @",
            (Place::WholeFile, _) | (_, Some(_)) if !action.is_ranged() => {
                "start and stop take one address; tracestop takes a range"
            }
            (Place::WholeFile, Some(_)) | (_, Some(Place::WholeFile)) => {
                "* is a whole file, and cannot be one end of a range"
            }
            (Place::WholeFile, _) if file.is_none() => "* needs a file",
            (Place::Number(_), None) if action.is_ranged() => "an address needs a size after it",
            (_, Some(Place::Number(0))) => "the size is 0",
            _ => {
                return Ok(Filter {
                    action,
                    from,
                    to,
                    file,
                });
            }
        };
        Err(why.into())
    }

    fn place(&mut self) -> Result<Place<'t>, String> {
        Ok(match self.word(",/@#") {
            "" => return Err("a symbol or a number is missing".into()),
            "*" => Place::WholeFile,
            word if word.starts_with(|letter: char| letter.is_ascii_digit()) => {
                Place::Number(number(word).ok_or_else(|| {
                    format!("{word:?} is not a number below 2^64; hexadecimal needs 0x")
                })?)
            }
            name => Place::Symbol(name, self.choice()?),
        })
    }

    fn choice(&mut self) -> Result<Choice, String> {
        if !self.take('#') {
            return Ok(Choice::Only);
        }
        let word = self.word(",/@");
        choice(word).ok_or_else(|| format!("# takes a number or g, not {word:?}"))
    }
}

/// perf reads a leading 0 as octal, but `nm` prints hexadecimal that way, so neither is guessed.
pub fn number(word: &str) -> Option<u64> {
    let ambiguous = matches!(word.as_bytes(), [b'0', b'0'..=b'9', ..]);
    crate::quantity::number(word).filter(|_| !ambiguous)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spaces_around_the_marks_are_optional() {
        let expected = [
            Filter {
                action: Action::Filter,
                from: Place::Symbol("a", Choice::Nth(2)),
                to: Some(Place::Symbol("b.cold", Choice::Global)),
                file: Some("./x/y@1"),
            },
            Filter {
                action: Action::TraceStop,
                from: Place::Number(0x1000),
                to: Some(Place::Number(32)),
                file: None,
            },
        ];
        for text in [
            "filter a #2 / b.cold #g @ ./x/y@1 , tracestop 0x1000 / 32",
            "filter a#2/b.cold#0@./x/y@1,tracestop 4096/0X20,",
            " filter\ta #2 /b.cold #G @./x/y@1\r\ntracestop 0x1000/32\r\n",
        ] {
            assert_eq!(parse(text).unwrap(), expected, "{text}");
        }
    }

    #[test]
    fn each_slip_is_named() {
        for (text, why) in [
            ("", "\"\" is not an action"),
            ("main @ ./prog", "\"main\" is not an action"),
            ("filter main ./prog", "\"./prog\" is not an action"),
            ("filter", "is missing"),
            ("filter a /", "is missing"),
            ("filter a @", "no file"),
            ("filter *", "needs a file"),
            ("filter * / 4 @ x", "one end"),
            ("filter 0x10", "needs a size"),
            ("filter a / 0", "size is 0"),
            ("filter 1f00 / 4", "needs 0x"),
            ("filter 0000000000001130 / 4", "needs 0x"),
            ("filter 0x10000000000000000 / 4", "below 2^64"),
            ("filter a #x", "# takes"),
            ("stop a / b", "one address"),
            ("start * @ x", "one address"),
        ] {
            let error = parse(text).unwrap_err().to_string();
            assert!(error.contains(why), "{text}: {error}");
        }
    }
}
