//! The flags of `record` that need the feature `events`.

use aux_base::quantity::{number, parse_bytes};
use aux_linux::{Error, EventOptions, Level, Result};

/// perf's, for `--aux-sample` alone.
const DEFAULT_AUX_SAMPLE: u32 = 4096;

#[derive(clap::Args)]
#[command(next_help_heading = "Events beside the trace")]
pub(super) struct SamplingFlags {
    /// Attach to this user's processes
    #[arg(short, long, value_name = "USER", value_parser = parse_user, conflicts_with_all = ["pid", "tid", "all_cpus", "cpu"], help_heading = "Target")]
    pub uid: Option<u32>,
    /// With -a or -C, only the tasks of this cgroup; or one for each event
    #[arg(
        short = 'G',
        long,
        value_name = "NAME[,…]",
        value_delimiter = ',',
        help_heading = "Target"
    )]
    cgroup: Vec<String>,

    /// Samples a second, or max [default: 4000]
    #[arg(short = 'F', long, value_name = "RATE", value_parser = parse_frequency)]
    freq: Option<u64>,
    /// Fail if the kernel allows fewer
    #[arg(long)]
    strict_freq: bool,
    /// Put the call graph in each sample, by frame pointers
    #[arg(short = 'g')]
    frame_pointers: bool,
    /// The same, by fp[,DEPTH], dwarf[,BYTES] or lbr
    #[arg(long, value_name = "HOW")]
    call_graph: Option<String>,
    /// Only its part in user space
    #[arg(long, conflicts_with = "kernel_callchains")]
    user_callchains: bool,
    /// Only its part in the kernel
    #[arg(long)]
    kernel_callchains: bool,
    /// Put the latest branches in each sample
    #[arg(short, long, conflicts_with = "branch_filter")]
    branch_any: bool,
    /// Only branches of these kinds, as in any_call,u
    #[arg(short = 'j', long, value_name = "KINDS")]
    branch_filter: Option<String>,
    /// Keep trace only in the samples of the trace event's group, this much in each [default: 4K]
    #[arg(long, value_name = "SIZE", num_args = 0..=1, require_equals = true, default_missing_value = "0", value_parser = parse_aux_sample)]
    aux_sample: Option<u32>,
}

impl SamplingFlags {
    pub fn apply(&self, options: &mut EventOptions) {
        (options.frequency, options.strict_frequency) = (self.freq, self.strict_freq);
        options.call_graph = (self.call_graph.clone()).or(self.frame_pointers.then(|| "fp".into()));
        options.call_graph_of = (self.user_callchains.then_some(Level::User))
            .or(self.kernel_callchains.then_some(Level::Kernel));
        options.branches = (self.branch_filter.clone()).or(self.branch_any.then(|| "any".into()));
        options.aux_sample_bytes = self.aux_sample;
        options.cgroups.clone_from(&self.cgroup);
    }
}

fn parse_user(text: &str) -> Result<u32> {
    let named = uzers::get_user_by_name(text.trim()).map(|user| user.uid());
    (named.or(text.trim().parse().ok())).ok_or_else(|| Error::usage("there is no such user"))
}

fn parse_frequency(text: &str) -> Result<u64> {
    let most = text.trim().eq_ignore_ascii_case("max").then_some(u64::MAX);
    (most.or(number(text.trim()))).ok_or_else(|| Error::usage("give a whole number, or max"))
}

fn parse_aux_sample(text: &str) -> Result<u32> {
    Ok(
        match number(text.trim()).map_or_else(|| parse_bytes(text), Ok)? {
            0 => DEFAULT_AUX_SAMPLE,
            bytes => bytes.try_into().unwrap_or(u32::MAX),
        },
    )
}
