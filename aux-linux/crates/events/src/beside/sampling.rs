//! How often an event samples, and what each sample holds.

use aux_base::event::EventSpec;
use aux_base::mention::{AUX_SAMPLE, BRANCHES, CALL_GRAPH, FREQUENCY};
use aux_base::quantity::{number, parse_bytes};
use aux_base::{Error, EventOptions, Level, Result};
use aux_core::{Attr, AttrFlags, SampleType};
use aux_host::Sysfs;

/// The terms that every event beside the trace has.
pub(super) const TERMS: [&str; 10] = [
    "name",
    "period",
    "freq",
    "call-graph",
    "stack-size",
    "max-stack",
    "branch_type",
    "aux-action",
    "aux-output",
    "aux-sample-size",
];
const DEFAULT_FREQUENCY: u64 = 4000;
/// A record is under 64 KiB, and its other fields need room too.
const MOST_AUX_SAMPLE: u64 = 60 << 10;
const DEFAULT_STACK: u32 = 8192;
const MOST_STACK: u64 = 65528;

/// Those that an unwinder needs: all of Arm's, and x86's less four segment registers.
const USER_REGISTERS: u64 = if cfg!(target_arch = "x86_64") {
    0xff_0fff
} else if cfg!(target_arch = "aarch64") {
    (1 << 33) - 1
} else {
    0xffff
};
/// On arm64 a leaf function's caller is only in this register.
const LINK_REGISTER: u64 = if cfg!(target_arch = "aarch64") {
    1 << 30
} else {
    0
};

/// Each one's place is its bit in `branch_sample_type`.
const BRANCH_KINDS: [&str; 20] = [
    "u",
    "k",
    "hv",
    "any",
    "any_call",
    "any_ret",
    "ind_call",
    "abort_tx",
    "in_tx",
    "no_tx",
    "cond",
    "stack",
    "ind_jmp",
    "call",
    "no_flags",
    "no_cycles",
    "save_type",
    "hw_index",
    "priv",
    "counter",
];
const BRANCH_LEVELS: u64 = 0b111;
const BRANCH_ANY: u64 = 1 << 3;

#[derive(Clone, Copy)]
enum CallGraph {
    None,
    /// With the most frames, or 0 for the kernel's limit.
    FramePointers(u16),
    /// With the bytes of stack.
    Dwarf(u32),
    BranchRecords,
}

/// What holds for every event, unless a term says otherwise.
pub(super) struct Sampling {
    period: Option<u64>,
    frequency: Option<u64>,
    fastest: u64,
    call_graph: CallGraph,
    call_graph_of: Option<Level>,
    branches: u64,
    aux_sample_bytes: u32,
}

impl Sampling {
    pub fn new(
        options: &EventOptions,
        period: Option<u64>,
        notes: &mut Vec<String>,
    ) -> Result<Self> {
        let fastest = Sysfs::proc().decimal("sys/kernel/perf_event_max_sample_rate")?;
        let fastest = fastest.unwrap_or(u64::MAX);
        // The greatest number asks for the greatest rate.
        match options.frequency.filter(|asked| *asked != u64::MAX) {
            Some(0) => return Err(Error::usage(format!("{FREQUENCY} must be at least 1"))),
            Some(asked) if asked > fastest => {
                let limit = format!(
                    "{FREQUENCY} {asked} is over kernel.perf_event_max_sample_rate, {fastest}"
                );
                if options.strict_frequency {
                    return Err(Error::usage(format!(
                        "{limit}; lower the one or raise the other"
                    )));
                }
                notes.push(format!("{limit}, so that is the frequency"));
            }
            _ => {}
        }
        let of = |setting| move |why| Error::usage(format!("{setting}: {why}"));
        let call_graph = options
            .call_graph
            .as_deref()
            .map_or(Ok(CallGraph::None), call_graph);
        let aux_sample = aux_sample_bytes(options.aux_sample_bytes.unwrap_or(0).into());
        Ok(Self {
            period,
            frequency: options.frequency.map(|asked| asked.min(fastest)),
            fastest,
            call_graph: call_graph.map_err(of(CALL_GRAPH))?,
            call_graph_of: options.call_graph_of,
            branches: (options.branches.as_deref().map_or(Ok(0), branches))
                .map_err(of(BRANCHES))?,
            aux_sample_bytes: aux_sample.map_err(of(AUX_SAMPLE))?,
        })
    }

    /// Leaves only the PMU's own terms in `spec`.
    pub fn take_terms(spec: &mut EventSpec) -> Vec<(String, u64)> {
        (spec
            .terms
            .extract_if(.., |(term, _)| TERMS.contains(&&**term)))
        .collect()
    }

    /// `terms` were taken from `spec`. `of_trace` is whether it is in the trace event's group.
    pub fn apply(
        &self,
        attr: &mut Attr,
        spec: &EventSpec,
        terms: &[(String, u64)],
        of_trace: bool,
    ) -> Result<()> {
        let wrong = |why: String| spec.wrong(&why);
        let (mut period, mut frequency) = (self.period, self.frequency);
        let (mut graph, mut kinds) = (self.call_graph, self.branches);
        attr.aux_sample_size = if of_trace { self.aux_sample_bytes } else { 0 };
        for (term, word) in &spec.words {
            match (&**term, &**word) {
                ("call-graph", _) => graph = call_graph(word).map_err(wrong)?,
                ("branch_type", "no") => kinds = 0,
                ("branch_type", _) => kinds = branches(word).map_err(wrong)?,
                (_, "pause") => attr.aux_action = 1 << 1,
                (_, "resume") => attr.aux_action = 1 << 2,
                _ => {
                    return Err(spec.wrong(
                        "its aux-action is pause or resume; start-paused is the trace event's",
                    ));
                }
            }
        }
        for &(ref term, value) in terms {
            match (&**term, graph) {
                ("period" | "freq", _) if value == 0 => {
                    return Err(wrong(format!("{term} must be at least 1")));
                }
                ("period", _) => (period, frequency) = (Some(value), None),
                ("freq", _) => (period, frequency) = (None, Some(value.min(self.fastest))),
                ("stack-size", _) => graph = CallGraph::Dwarf(stack_bytes(value).map_err(wrong)?),
                ("max-stack", CallGraph::Dwarf(_) | CallGraph::BranchRecords) => {
                    attr.sample_max_stack = depth(value).map_err(wrong)?
                }
                ("max-stack", _) => graph = CallGraph::FramePointers(depth(value).map_err(wrong)?),
                ("aux-output", _) => attr.flags.set(AttrFlags::AUX_OUTPUT, value != 0),
                _ => attr.aux_sample_size = aux_sample_bytes(value).map_err(wrong)?,
            }
        }
        let own = Some(attr.sample_period).filter(|own| *own > 0 && frequency.is_none());
        attr.sample_period = period.or(own).unwrap_or_else(|| {
            attr.flags |= AttrFlags::FREQ;
            attr.sample_type |= SampleType::PERIOD;
            frequency.unwrap_or(DEFAULT_FREQUENCY.min(self.fastest))
        });
        if terms.iter().any(|(term, _)| term == "period") {
            attr.sample_type -= SampleType::PERIOD;
        }
        attr.sample_type
            .set(SampleType::AUX, attr.aux_sample_size > 0);
        attr.branch_sample_type = kinds;
        self.add_call_graph(attr, graph);
        (attr.sample_type).set(SampleType::BRANCH_STACK, attr.branch_sample_type != 0);
        Ok(())
    }

    fn add_call_graph(&self, attr: &mut Attr, graph: CallGraph) {
        match graph {
            CallGraph::None => return,
            CallGraph::FramePointers(depth) => {
                (attr.sample_max_stack, attr.sample_regs_user) = (depth, LINK_REGISTER)
            }
            CallGraph::Dwarf(bytes) => {
                (attr.sample_stack_user, attr.sample_regs_user) = (bytes, USER_REGISTERS);
                attr.sample_type |= SampleType::STACK_USER;
                attr.flags |= AttrFlags::EXCLUDE_CALLCHAIN_USER;
            }
            CallGraph::BranchRecords if attr.branch_sample_type != 0 => {}
            CallGraph::BranchRecords => {
                attr.branch_sample_type =
                    branches("u,stack,no_flags,no_cycles,hw_index").unwrap_or(0)
            }
        }
        attr.sample_type |= SampleType::CALLCHAIN;
        (attr.sample_type).set(SampleType::REGS_USER, attr.sample_regs_user != 0);
        attr.flags |= match self.call_graph_of {
            None => AttrFlags::empty(),
            Some(Level::User) => AttrFlags::EXCLUDE_CALLCHAIN_KERNEL,
            Some(_) => AttrFlags::EXCLUDE_CALLCHAIN_USER,
        };
    }
}

fn call_graph(text: &str) -> Result<CallGraph, String> {
    let wrong = || format!("{text:?} is not fp[,DEPTH], dwarf[,BYTES] or lbr");
    let (mode, size) = text
        .split_once(',')
        .map_or((text, None), |it| (it.0, Some(it.1)));
    let size = size.map(|size| {
        number(size.trim())
            .or(parse_bytes(size).ok())
            .ok_or_else(wrong)
    });
    Ok(
        match (&*mode.trim().to_ascii_lowercase(), size.transpose()?) {
            ("no", None) => CallGraph::None,
            ("fp", frames) => CallGraph::FramePointers(depth(frames.unwrap_or(0))?),
            ("dwarf", bytes) => CallGraph::Dwarf(bytes.map_or(Ok(DEFAULT_STACK), stack_bytes)?),
            ("lbr", None) => CallGraph::BranchRecords,
            _ => return Err(wrong()),
        },
    )
}

fn depth(frames: u64) -> Result<u16, String> {
    (frames.try_into()).map_err(|_| format!("a depth of {frames} is over {}", u16::MAX))
}

fn stack_bytes(bytes: u64) -> Result<u32, String> {
    match bytes {
        1..=MOST_STACK => Ok(bytes.next_multiple_of(8) as u32),
        _ => Err(format!(
            "a sample holds 1 to {MOST_STACK} bytes of stack, not {bytes}"
        )),
    }
}

fn aux_sample_bytes(bytes: u64) -> Result<u32, String> {
    match bytes {
        ..=MOST_AUX_SAMPLE => Ok(bytes as u32),
        _ => Err(format!(
            "a sample holds at most {MOST_AUX_SAMPLE} bytes of trace, not {bytes}"
        )),
    }
}

fn branches(text: &str) -> Result<u64, String> {
    let mut kinds = 0;
    for word in text.split(',').map(str::trim) {
        let bit = BRANCH_KINDS
            .iter()
            .position(|kind| kind.eq_ignore_ascii_case(word));
        kinds |=
            1 << bit.ok_or_else(|| format!("{word:?} is not among {}", BRANCH_KINDS.join(", ")))?;
    }
    Ok(if kinds & !BRANCH_LEVELS == 0 {
        kinds | BRANCH_ANY
    } else {
        kinds
    })
}
