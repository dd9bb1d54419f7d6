//! What we add to perf's format: empty AUX records, with flag bits that the kernel does not use.
//!
//! perf passes over them. `docs/architecture.md` gives the layout.

use aux_core::monitor::Finding;
use aux_core::record::{Aux, kind};
use aux_core::{AuxFlags, GapKind};
use zerocopy::IntoBytes;

use super::sideband::Sideband;

const FORMAT_VERSION: u64 = 3;
/// The most that a mark takes, with its trailer.
pub const MARK_BYTES: usize = 80;

pub(crate) const OURS: u64 = 1 << 63;
pub(crate) const CODE_SHIFT: u32 = 16;
const AMOUNT_SHIFT: u32 = 24;
const MOST_AMOUNT: u64 = (OURS - 1) >> AMOUNT_SHIFT;

const BEGIN: u8 = 1;
const END: u8 = 2;
const REACHES: u8 = 3;
/// A [label](crate::label), which is longer than a mark.
pub(crate) const LABEL: u8 = 4;
/// The same, for why the recording ended.
pub(crate) const ENDING: u8 = 5;
/// Each kind's code is this plus its place in [`GapKind::ALL`], to which kinds are only appended.
const FIRST_GAP: u8 = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mark {
    /// Every gap from here on has a mark, and an [`End`](Self::End) will come.
    Begin,
    End,
    Found(Finding),
}

impl Mark {
    pub fn write(self, records: &mut Sideband) {
        let (code, offset, amount, flags) = match self {
            Self::Begin => (BEGIN, 0, FORMAT_VERSION, AuxFlags::NONE),
            Self::End => (END, 0, 0, AuxFlags::NONE),
            Self::Found(Finding::Reaches(at)) => (REACHES, at.0, 0, AuxFlags::NONE),
            Self::Found(Finding::Gap(kind, at, amount)) => {
                (FIRST_GAP + kind as u8, at.0, amount, flags_for_perf(kind))
            }
        };
        let ours = OURS | amount.min(MOST_AMOUNT) << AMOUNT_SHIFT | u64::from(code) << CODE_SHIFT;
        let aux = Aux {
            offset,
            size: 0,
            flags: flags | AuxFlags(ours),
        };
        records.record(kind::AUX, 0, aux.as_bytes(), &[]);
    }

    /// `None` for a record of the kernel's. A later release's new kind of gap is read as a hole.
    pub fn read(aux: &Aux) -> Option<Self> {
        let (flags, at) = (aux.flags.0, aux_core::Position(aux.offset));
        let amount = flags >> AMOUNT_SHIFT & MOST_AMOUNT;
        (aux.size == 0 && flags & OURS != 0).then(|| match (flags >> CODE_SHIFT) as u8 {
            BEGIN => Self::Begin,
            END => Self::End,
            REACHES => Self::Found(Finding::Reaches(at)),
            code => {
                let kind = GapKind::ALL.get(usize::from(code.wrapping_sub(FIRST_GAP)));
                Self::Found(Finding::Gap(*kind.unwrap_or(&GapKind::Partial), at, amount))
            }
        })
    }
}

/// Has perf warn of a loss that no record of the kernel's tells it of. PARTIAL would make it ask
/// about KVM guests. A cut, a missing thread and lost samples leave no hole in the trace that there is.
fn flags_for_perf(kind: GapKind) -> AuxFlags {
    use GapKind::*;
    match kind.is_loss()
        && !matches!(
            kind,
            Truncated | Partial | LostRecords | Cut | Unattached | LostSamples
        ) {
        true => AuxFlags::TRUNCATED,
        false => AuxFlags::NONE,
    }
}

#[cfg(test)]
mod tests {
    use aux_core::Position;
    use zerocopy::FromBytes;

    use super::*;
    use aux_core::Attr;

    #[test]
    fn each_kind_keeps_the_code_that_stored_files_have() {
        let names = "truncated ring_full lost_records partial collision overrun write_failed \
                     flush_pause cpu_offline restart untraced sink_race detached unattached cut pause \
                     forgotten lost_samples";
        for (name, code) in names.split(' ').zip(16..) {
            let kind = GapKind::ALL.iter().find(|kind| kind.name() == name);
            let mark = Mark::Found(Finding::Gap(*kind.unwrap(), Position(u64::MAX), 77));
            let (mut out, attr, trailer) = (Vec::new(), &Attr::new(8), Default::default());
            mark.write(&mut Sideband {
                out: &mut out,
                attr,
                trailer,
            });
            let (aux, _) = Aux::read_from_prefix(&out[8..]).unwrap();
            assert_eq!(aux.flags.0 & !1, 1 << 63 | 77 << 24 | code << 16, "{name}");
            assert_eq!(Mark::read(&aux), Some(mark));
        }
    }
}
