//! The names of functions, each kept once, and what they tell of the flow.

use std::collections::HashMap;
use std::rc::Rc;

use crate::printable;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Name(u32);

/// What a function does to the stack, where its name says so.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Role {
    Plain,
    /// It only leads on to the function that was meant.
    Stub,
    /// `setjmp`, which may return again.
    Landmark,
    /// It leaves by a jump to some caller.
    Unwinder,
    /// The same, and its own caller has finished.
    Resumer,
    Exec,
}

/// A symbol's function, and whether that begins there.
type Meaning = (Name, bool);

#[derive(Default)]
pub struct Names {
    known: HashMap<Rc<[u8]>, Meaning>,
    /// Most branches stay in one function.
    last: Option<(Rc<[u8]>, Meaning)>,
    texts: HashMap<Box<str>, Name>,
    list: Vec<(String, Role)>,
}

impl Names {
    /// For a symbol as perf prints it.
    pub(crate) fn of_symbol(&mut self, symbol: &[u8]) -> Meaning {
        if let Some((_, known)) = self.last.as_ref().filter(|(last, _)| **last == *symbol) {
            return *known;
        }
        if let Some((key, &known)) = self.known.get_key_value(symbol) {
            self.last = Some((key.clone(), known));
            return known;
        }
        let found = match memchr::memmem::find(symbol, b".cold").filter(|at| *at > 0) {
            Some(at) => (self.of_symbol(&symbol[..at]).0, false),
            None => (self.add(&String::from_utf8_lossy(symbol)), true),
        };
        self.known.insert(symbol.into(), found);
        found
    }

    /// For words of our own, or of the decoder's.
    pub(crate) fn of_text(&mut self, text: &str) -> Name {
        if let Some(&name) = self.texts.get(text) {
            return name;
        }
        let name = self.push(text, Role::Plain);
        self.texts.insert(text.into(), name);
        name
    }

    fn push(&mut self, text: &str, role: Role) -> Name {
        self.list.push((printable(text), role));
        Name(self.list.len() as u32 - 1)
    }

    fn add(&mut self, symbol: &str) -> Name {
        let (bare, version) = symbol.split_once('@').unwrap_or((symbol, ""));
        let role = match bare.trim_start_matches("__GI_").trim_start_matches('_') {
            _ if version == "plt"
                || matches!(bare, "_init" | ".plt" | ".plt.got" | ".plt.sec")
                || bare.starts_with("_dl_runtime_resolve") =>
            {
                Role::Stub
            }
            "setjmp" | "sigsetjmp" => Role::Landmark,
            "Unwind_Resume" => Role::Resumer,
            "execve" | "execveat" | "fexecve" => Role::Exec,
            word if word.starts_with("Unwind_")
                || word.ends_with("longjmp")
                || word.ends_with("longjmp_chk") =>
            {
                Role::Unwinder
            }
            _ => Role::Plain,
        };
        // glibc's own aliases for its functions.
        let bare = bare.strip_prefix("__GI_").unwrap_or(bare);
        match bare.starts_with("_Z") || bare.starts_with("_R") {
            true => self.push(&addr2line::demangle_auto(bare.into(), None), role),
            // `f` would be read as the type `float`.
            false => self.push(bare, role),
        }
    }

    /// Demangled, and safe to print.
    pub fn text(&self, name: Name) -> &str {
        &self.list[name.0 as usize].0
    }

    pub(crate) fn role(&self, name: Name) -> Role {
        self.list[name.0 as usize].1
    }
}
