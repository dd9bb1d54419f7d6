//! Reads the lines of `perf script`.

use crate::Place;
use crate::names::Names;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Kind {
    Call,
    Return,
    Jump,
    /// Into traced code of the kernel's, by a system call or an interrupt.
    Trap,
    /// Trace ends at a system call.
    Syscall,
    /// Trace begins, or ends for any other cause.
    Other,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Branch {
    pub kind: Kind,
    pub begins: bool,
    pub ends: bool,
    pub from: Place,
    pub to: Place,
}

/// Whose line it is. What perf was not asked for, or does not know, is `None`.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Context {
    pub task: Option<(u32, u32)>,
    pub cpu: Option<u32>,
    pub time: Option<u64>,
}

pub(crate) enum Line<'t> {
    Branch(Branch),
    /// The decoder lost its way, for this reason.
    Error(&'t [u8]),
}

struct Words<'t>(&'t [u8]);

impl<'t> Words<'t> {
    fn peek(&mut self) -> &'t [u8] {
        self.0 = self.0.trim_ascii_start();
        &self.0[..self
            .0
            .iter()
            .position(|byte| *byte == b' ')
            .unwrap_or(self.0.len())]
    }

    fn next(&mut self) -> &'t [u8] {
        let word = self.peek();
        self.0 = &self.0[word.len()..];
        word
    }

    /// The next word as `read` has it, unless that is `None`.
    fn next_as<T>(&mut self, read: impl FnOnce(&'t [u8]) -> Option<T>) -> Option<T> {
        read(self.peek()).inspect(|_| _ = self.next())
    }
}

fn number(text: &[u8], radix: u32) -> Option<u64> {
    u64::from_str_radix(str::from_utf8(text).ok()?, radix).ok()
}

fn id(text: &[u8]) -> Option<u32> {
    number(text, 10)?.try_into().ok()
}

fn halves(text: &[u8], mark: u8) -> Option<(&[u8], &[u8])> {
    let at = text.iter().position(|byte| *byte == mark)?;
    Some((&text[..at], &text[at + 1..]))
}

fn nanos(text: &[u8]) -> Option<u64> {
    let (seconds, nanos) = halves(text, b'.')?;
    (number(seconds, 10)?.checked_mul(1_000_000_000)?).checked_add(number(nanos, 10)?)
}

/// `None` for a line that is about something else, such as another event's sample.
pub(crate) fn parse<'t>(line: &'t [u8], names: &mut Names) -> Option<(Context, Line<'t>)> {
    let mut words = Words(line.trim_ascii_end());
    if words.peek() == b"instruction" {
        return error(words);
    }
    let (pid, tid) = halves(words.next(), b'/')?;
    let context = Context {
        task: id(pid).zip(id(tid)),
        cpu: (words.next_as(|word| word.strip_prefix(b"[")?.strip_suffix(b"]"))).and_then(id),
        time: words.next_as(|word| nanos(word.strip_suffix(b":")?)),
    };
    let (mut kind, mut begins, mut ends) = (None, false, false);
    let from = loop {
        match words.next() {
            b"" => return None,
            b"strt" => begins = true,
            b"end" => ends = true,
            b"call" => kind = Some(Kind::Call),
            b"return" | b"sysret" | b"iret" => kind = Some(Kind::Return),
            b"jmp" | b"jcc" | b"abrt" | b"vmentry" | b"vmexit" => kind = Some(Kind::Jump),
            b"syscall" => kind = Some(Kind::Syscall),
            b"async" | b"int" => kind = Some(Kind::Trap),
            word => match number(word, 16) {
                Some(address) if kind.is_some() || begins || ends => break address,
                Some(_) => return None,
                None => {}
            },
        }
    };
    let kind = match kind {
        _ if begins => Kind::Other,
        Some(Kind::Syscall) if !ends => Kind::Trap,
        Some(Kind::Trap) if ends => Kind::Other,
        kind => kind.unwrap_or(Kind::Other),
    };
    let Some((from, to)) = places(from, words.0, names) else {
        return Some((
            context,
            Line::Error(b"perf printed a branch that cannot be read"),
        ));
    };
    Some((
        context,
        Line::Branch(Branch {
            kind,
            begins,
            ends,
            from,
            to,
        }),
    ))
}

/// `rest` is a symbol, an arrow, an address and its symbol. A symbol may have arrows of its own.
fn places(from: u64, rest: &[u8], names: &mut Names) -> Option<(Place, Place)> {
    memchr::memchr_iter(b'>', rest).find_map(|at| {
        let source = symbol(rest[..at].strip_suffix(b" =")?.trim_ascii_start())?;
        let mut words = Words(&rest[at + 1..]);
        let (to, target) = (
            number(words.next(), 16)?,
            symbol(words.0.trim_ascii_start())?,
        );
        Some((place(from, source, names), place(to, target, names)))
    })
}

type Symbol<'t> = Option<(&'t [u8], u64)>;

fn symbol(text: &[u8]) -> Option<Symbol<'_>> {
    if text == b"[unknown]" {
        return Some(None);
    }
    let plus = text.iter().rposition(|byte| *byte == b'+')?;
    let offset = number(text[plus..].strip_prefix(b"+0x")?, 16)?;
    Some(Some((&text[..plus], offset)))
}

fn place(address: u64, symbol: Symbol, names: &mut Names) -> Place {
    let symbol = symbol.map(|(text, offset)| {
        let (name, is_start) = names.of_symbol(text);
        (name, offset.max((!is_start).into()))
    });
    Place { address, symbol }
}

/// As in `instruction trace error type 1 time 3.5 cpu 0 pid 7 tid 8 ip 0x10 code 7: Overflow packet`.
fn error(mut words: Words<'_>) -> Option<(Context, Line<'_>)> {
    let (mut context, mut pid) = (Context::default(), None);
    loop {
        match words.next() {
            b"" => return None,
            b"time" => context.time = nanos(words.next()).filter(|time| *time != 0),
            b"cpu" => context.cpu = id(words.next()),
            b"pid" => pid = id(words.next()),
            b"tid" => context.task = pid.zip(id(words.next())),
            word if word.ends_with(b":") => {
                return Some((context, Line::Error(words.0.trim_ascii())));
            }
            _ => {}
        }
    }
}
