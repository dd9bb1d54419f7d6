//! What a recording's events say beside the trace.

use aux_core::{Attr, AttrFlags, SampleType};

/// What the records say beside the trace, and how the events beside it sample. Each field has the
/// meaning of the flag of `perf record` that it names.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct EventOptions {
    /// More fields for every event's records and samples: `-T`, `-d`, `-W`, `--sample-cpu` and the like.
    pub fields: SampleType,
    /// `--switch-events` or `--no-switch-events`. By default they are recorded if the decoder needs them.
    pub switches: Option<bool>,
    /// `--data-mmap`: mappings of data too.
    pub data_mappings: bool,
    /// `--buildid-mmap` or `--no-buildid-mmap`. By default mappings have build ids if the file lists them.
    pub mapping_ids: Option<bool>,
    /// `--namespaces`.
    pub namespaces: bool,
    /// `--no-bpf-event`. By default kernel trace comes with its BPF programs.
    pub no_bpf: bool,
    /// `--all-user` or `--all-kernel`.
    pub only: Option<Level>,
    /// `-k`: the `clockid_t` of the records' times.
    pub clock: Option<i32>,
    /// `-s`: each thread's counts, as it exits.
    pub thread_counts: bool,
    /// `-F`: samples a second. More than the kernel allows is lowered to that.
    pub frequency: Option<u64>,
    /// `--strict-freq`: such a frequency is refused.
    pub strict_frequency: bool,
    /// `--call-graph`: `fp[,DEPTH]`, `dwarf[,BYTES]` or `lbr`.
    pub call_graph: Option<String>,
    /// `--user-callchains` or `--kernel-callchains`.
    pub call_graph_of: Option<Level>,
    /// `-j`: the branches that each sample lists, such as `any,u`.
    pub branches: Option<String>,
    /// `--aux-sample`: this much trace goes in each sample of the trace's group, and no other is kept.
    pub aux_sample_bytes: Option<u32>,
    /// `-G`: a cgroup for each event in turn, or one for all. An empty name is none.
    pub cgroups: Vec<String>,
    /// `--filter` for a tracepoint, with that event's place in the list, from 0.
    pub filters: Vec<(usize, String)>,
}

/// A level of privilege.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Level {
    /// User space.
    User,
    /// The kernel.
    Kernel,
}

impl Level {
    /// Has an event see this level, and not the other.
    pub fn confine(self, attr: &mut Attr) {
        attr.flags.set(AttrFlags::EXCLUDE_USER, self != Self::User);
        (attr.flags).set(AttrFlags::EXCLUDE_KERNEL, self != Self::Kernel);
    }
}
