//! Records that tell of a loss only when set beside those of other rings.

use aux_core::Position;
use aux_core::record::{Body, Comm, Header, Record, kind};
use aux_perfdata::sideband::MISC_EXEC;

const MISC_SWITCH_OUT: u16 = 1 << 13;

#[derive(Clone, Copy, Debug)]
pub struct Clue {
    pub time: u64,
    pub tid: u32,
    /// The end of the trace that the ring had announced by then.
    pub position: Position,
    pub what: What,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum What {
    /// The task began a program, whose name is padded with NULs.
    Exec([u8; 16]),
    Mapped,
    Exit,
    SwitchIn,
    SwitchOut,
    /// So many bytes of trace arrived.
    Trace(u64),
}

/// Which clues a reader gathers.
#[derive(Clone, Copy, Debug, Default)]
pub struct WantedClues {
    pub programs: bool,
    pub sink_users: bool,
}

impl What {
    pub fn of(record: &Record, wanted: WantedClues) -> Option<Self> {
        let Header { kind, misc, .. } = record.header();
        Some(match record.body() {
            Body::Comm(_) if wanted.programs && misc & MISC_EXEC != 0 => {
                Self::Exec(record.read(size_of::<Header>() + size_of::<Comm>())?)
            }
            Body::Mmap2(_) if wanted.programs => Self::Mapped,
            Body::Exit(_) if wanted.programs || wanted.sink_users => Self::Exit,
            _ if !wanted.sink_users => return None,
            Body::Aux(aux) if aux.size > 0 => Self::Trace(aux.size),
            _ if kind != kind::SWITCH => return None,
            _ if misc & MISC_SWITCH_OUT != 0 => Self::SwitchOut,
            _ => Self::SwitchIn,
        })
    }
}
