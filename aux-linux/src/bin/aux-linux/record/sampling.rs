//! The flags of `record` that need the feature `events`.

use aux_base::quantity::{number, parse_bytes};
use aux_core::SampleType;
use aux_linux::{Error, EventOptions, Result};

use super::records::level;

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
    /// Put the period in each sample
    #[arg(short = 'P', long)]
    period: bool,
    /// Put the event's raw fields in each sample
    #[arg(short = 'R', long)]
    raw_samples: bool,
    /// Put the source of the data in each sample
    #[arg(long)]
    sample_mem_info: bool,
    /// Record the mappings of data
    #[arg(long)]
    data_mmap: bool,
    /// Put the size of the data's page in each sample
    #[arg(long)]
    data_page_size: bool,
    /// Put the size of the code's page in each sample
    #[arg(long)]
    code_page_size: bool,
    /// Put the flags of a transaction in each sample
    #[arg(long)]
    transaction: bool,
}

impl SamplingFlags {
    pub fn apply(&self, options: &mut EventOptions) {
        for (field, is_set) in [
            (SampleType::PERIOD, self.period),
            (
                SampleType::RAW | SampleType::TIME | SampleType::CPU,
                self.raw_samples,
            ),
            (SampleType::DATA_SRC, self.sample_mem_info),
            (SampleType::DATA_PAGE_SIZE, self.data_page_size),
            (SampleType::CODE_PAGE_SIZE, self.code_page_size),
            (SampleType::TRANSACTION, self.transaction),
        ] {
            options.fields |= if is_set { field } else { SampleType::empty() };
        }
        options.data_mappings |= self.data_mmap;
        (options.frequency, options.strict_frequency) = (self.freq, self.strict_freq);
        options.call_graph = (self.call_graph.clone()).or(self.frame_pointers.then(|| "fp".into()));
        options.call_graph_of = level(self.user_callchains, self.kernel_callchains);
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
