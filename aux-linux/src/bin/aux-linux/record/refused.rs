//! The flags of `perf record` that we do not take, each with the nearest thing that works.

const NEEDLESS: &str = "leave it out: trace is emptied at the watermark and written by another thread; see --watermark and --staging";
const ALL_IS_DESCRIBED: &str = "leave it out: running tasks are always described, at the start";

/// Spaces part the flags that have the same advice.
const ADVICE: &[(&str, &str)] = &[
    (
        "--aio --threads --affinity --mmap-flush --no-buffering",
        NEEDLESS,
    ),
    (
        "--synth --tail-synthesize --num-thread-synthesize --proc-map-timeout",
        ALL_IS_DESCRIBED,
    ),
    (
        "--vmlinux",
        "the kernel patches its own text, so record its image with --kcore",
    ),
    ("--overwrite", "-S keeps only the newest trace and samples"),
    (
        "--switch-output-event",
        "use --snapshot-on FUNCTION with --switch-output",
    ),
    (
        "-n --no-samples --running-time",
        "count events with `perf stat`; -s records each thread's counts",
    ),
    (
        "-I --intr-regs --user-regs",
        "--call-graph dwarf records the registers of user space",
    ),
    ("--all-cgroups", "choose a cgroup with -G"),
    (
        "--off-cpu --off-cpu-thresh",
        "--switch-events records when each task leaves its CPU",
    ),
    (
        "--exclude-perf",
        "give the tracepoint --filter 'comm != \"aux-linux\"'",
    ),
    (
        "--setup-filter",
        "--filter takes address filters and a tracepoint's own, and needs no BPF",
    ),
    (
        "--debuginfod",
        "set DEBUGINFOD_URLS as you decode, or save the binaries with --bundle",
    ),
    (
        "--dry-run",
        "`aux-linux doctor` and `aux-linux plan` say what will work",
    ),
    (
        "--timestamp-boundary",
        "`aux-linux inspect` shows the time that a recording spans",
    ),
    (
        "--no-timestamp --no-period",
        "leave it out: records have these only where they need them",
    ),
    #[cfg(not(feature = "compress"))]
    (
        "-z --compression-level",
        "this build lacks the cargo feature `compress`; use -o - | zstd",
    ),
    #[cfg(not(feature = "events"))]
    (
        "-u --uid -G --cgroup -F --freq --strict-freq -g --call-graph --user-callchains --kernel-callchains \
         -b --branch-any -j --branch-filter --aux-sample",
        "this build lacks the cargo feature `events`",
    ),
    #[cfg(not(feature = "flight"))]
    (
        "--snapshot-on --slower-than --snapshot-interval --switch-output --switch-max-files --timestamp-filename",
        "triggers and rotation need the cargo feature `flight`",
    ),
];

pub(crate) fn advice_for(flag: &str) -> &'static str {
    let known = ADVICE
        .iter()
        .find(|(flags, _)| flags.split(' ').any(|it| it == flag));
    known.map_or(
        "`aux-linux record --help` lists the flags",
        |(_, advice)| advice,
    )
}
