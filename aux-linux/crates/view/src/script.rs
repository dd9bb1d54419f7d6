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
    fn skip_spaces(&mut self) {
        while let Some(rest) = self.0.strip_prefix(b"    ") {
            self.0 = rest;
        }
        self.0 = self.0.trim_ascii_start();
    }

    fn next(&mut self) -> &'t [u8] {
        self.skip_spaces();
        let len = self.0.iter().position(|byte| *byte == b' ');
        let word;
        (word, self.0) = self.0.split_at(len.unwrap_or(self.0.len()));
        word
    }

    fn take(&mut self, mark: u8) -> bool {
        let rest = self.0.strip_prefix(&[mark]);
        rest.inspect(|rest| self.0 = rest).is_some()
    }

    /// There are millions of lines, so numbers are read in the same pass that finds their ends.
    fn digits<const RADIX: u8>(&mut self) -> Option<u64> {
        let (mut value, mut len) = (0_u64, 0);
        while let Some(digit) = self.0.get(len).map(|byte| DIGITS[usize::from(*byte)])
            && digit < RADIX
        {
            value = value.wrapping_mul(RADIX.into()).wrapping_add(digit.into());
            len += 1;
        }
        self.0 = &self.0[len..];
        (1..=16).contains(&len).then_some(value)
    }

    /// A thread's or a CPU's number, which is -1 where perf does not know it.
    fn id(&mut self) -> Option<u32> {
        self.skip_spaces();
        let is_unknown = self.take(b'-');
        self.digits::<10>().filter(|_| !is_unknown)?.try_into().ok()
    }

    /// Takes nothing if no time is next.
    fn nanos(&mut self) -> Option<u64> {
        self.skip_spaces();
        let mut ahead = Words(self.0);
        let seconds = ahead.digits::<10>().filter(|_| ahead.take(b'.'))?;
        let nanos = seconds
            .checked_mul(1_000_000_000)?
            .checked_add(ahead.digits::<10>()?);
        ahead.take(b':');
        self.0 = ahead.0;
        nanos
    }
}

/// By byte, its value as a digit.
const DIGITS: [u8; 256] = {
    let (mut table, mut digit) = ([u8::MAX; 256], 0);
    while digit < 16 {
        table[b"0123456789abcdef"[digit] as usize] = digit as u8;
        digit += 1;
    }
    table
};

fn hex(word: &[u8]) -> Option<u64> {
    let mut words = Words(word);
    words.digits::<16>().filter(|_| words.0.is_empty())
}

/// `None` for a line that is about something else, such as another event's sample.
pub(crate) fn parse<'t>(line: &'t [u8], names: &mut Names) -> Option<(Context, Line<'t>)> {
    let mut words = Words(line.trim_ascii_end());
    let pid = words.id();
    if !words.take(b'/') {
        return (words.next() == b"instruction").then(|| error(words))?;
    }
    let task = pid.zip(words.id());
    words.skip_spaces();
    let cpu = words.take(b'[').then(|| words.id()).flatten();
    words.take(b']');
    let time = words.nanos();
    let context = Context { task, cpu, time };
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
            word => match hex(word) {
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
        let (to, target) = (hex(words.next())?, symbol(words.0.trim_ascii_start())?);
        Some((place(from, source, names), place(to, target, names)))
    })
}

type Symbol<'t> = Option<(&'t [u8], u64)>;

fn symbol(text: &[u8]) -> Option<Symbol<'_>> {
    if text == b"[unknown]" {
        return Some(None);
    }
    let plus = text.iter().rposition(|byte| *byte == b'+')?;
    let offset = hex(text[plus..].strip_prefix(b"+0x")?)?;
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
            b"time" => context.time = words.nanos().filter(|time| *time != 0),
            b"cpu" => context.cpu = words.id(),
            b"pid" => pid = words.id(),
            b"tid" => context.task = pid.zip(words.id()),
            word if word.ends_with(b":") => {
                return Some((context, Line::Error(words.0.trim_ascii())));
            }
            _ => {}
        }
    }
}
