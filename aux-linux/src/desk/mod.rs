//! Reading recordings: the work behind `inspect`, `extract` and `repair`.
//!
//! Each makes one pass with a [`Reader`], in memory that does not grow with the trace.

mod breaks;
mod compressed;
mod container;
mod coresight;
mod events;
pub(crate) mod extract;
mod features;
mod flaw;
mod info;
mod input;
mod opencsd;
mod reader;
pub(crate) mod repair;
mod sample;
pub(crate) mod survey;
#[cfg(test)]
mod tests;
pub(crate) mod timeline;

pub(crate) use flaw::Flaw;
pub(crate) use input::Input;
pub(crate) use reader::{Reader, RingId};

use crate::{Error, ErrorKind};

/// The error for a part of the file that nothing can be read without.
fn damaged(offset: u64, what: impl std::fmt::Display) -> Error {
    let message = format!("the file is damaged at byte {offset}: {what}");
    Error::new(ErrorKind::InvalidData, message)
}

fn unsupported(message: impl Into<String>) -> Error {
    Error::new(ErrorKind::Unsupported, message)
}

/// The 64-bit words of `bytes`, at any alignment.
fn words(bytes: &[u8]) -> impl Iterator<Item = u64> {
    let (words, _) = bytes.as_chunks();
    words.iter().map(|word| u64::from_ne_bytes(*word))
}

/// The text before the first NUL.
fn c_text(bytes: &[u8]) -> String {
    let text = bytes.split(|&byte| byte == 0).next();
    String::from_utf8_lossy(text.unwrap_or_default()).into_owned()
}
