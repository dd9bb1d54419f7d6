//! Reading recordings: the work behind `inspect`, `extract` and `repair`.
//!
//! Each makes one pass with a [`Reader`], in memory that does not grow with the trace.

mod breaks;
mod compressed;
mod container;
mod events;
pub mod extract;
mod features;
mod flaw;
mod input;
mod opencsd;
mod reader;
pub mod repair;
mod sample;
pub mod story;
pub mod survey;
pub mod tasks;
#[cfg(test)]
mod tests;
pub mod timeline;
mod window;

pub use flaw::Flaw;
pub use input::Input;
pub use reader::{Reader, RingId};

use aux_base::{Error, ErrorKind};

use crate::encode::words;

/// The error for a part of the file that nothing can be read without.
fn damaged(offset: u64, what: impl std::fmt::Display) -> Error {
    let message = format!("the file is damaged at byte {offset}: {what}");
    Error::new(ErrorKind::InvalidData, message)
}

fn unsupported(message: impl Into<String>) -> Error {
    Error::new(ErrorKind::Unsupported, message)
}

/// The text before the first NUL.
fn c_text(bytes: &[u8]) -> String {
    let text = bytes.split(|&byte| byte == 0).next();
    String::from_utf8_lossy(text.unwrap_or_default()).into_owned()
}
