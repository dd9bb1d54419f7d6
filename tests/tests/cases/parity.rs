//! Our events and AUXTRACE_INFO beside those of stock perf, for one command line in one guest.

use std::collections::BTreeSet;

use aux_test_support::lab::{Attr, Guest, Recording, User};

/// Our recording and perf's.
pub fn record_with_both(guest: &mut Guest, user: User, line: &str) -> [Recording; 2] {
    // Without `--no-bpf-event` perf asks for BPF programs' loads, which we record only with kernel trace.
    ["aux-linux", "perf"].map(|program| {
        let command = format!("{program} record -q -N -B --no-bpf-event {line} -- spin 1");
        guest.run(user, &command).ok();
        guest.recording("perf.data")
    })
}

/// Each field in which the events differ, as `EVENT FIELD OURS PERFS`.
pub fn attr_differences([ours, perfs]: &[Recording; 2]) -> Vec<String> {
    assert_eq!(ours.attrs.len(), perfs.attrs.len(), "{:#?}", perfs.attrs);
    let mut differences = Vec::new();
    for (event, (ours, perfs)) in ours.attrs.iter().zip(&perfs.attrs).enumerate() {
        let mut fields = ours.clone();
        fields.extend(perfs);
        for field in fields.keys() {
            let [ours, perfs] = [ours, perfs].map(|attr| attr.get(field).unwrap_or(&0));
            // We also read how long each event has run, to find stops that no record tells of.
            let time_running = if *field == "read_format" { 2 } else { 0 };
            if *ours != perfs | time_running {
                differences.push(format!("{event} {field} {ours:#x} {perfs:#x}"));
            }
        }
    }
    differences
}

/// Why our event may differ from the newest perf's in `field`. `place` is 0 for the trace event.
fn reason(
    line: &str,
    place: usize,
    [ours, perfs]: [&Attr; 2],
    field: &str,
) -> Option<&'static str> {
    const CALLCHAIN: u64 = 1 << 5;
    const CPU: u64 = 1 << 7;
    const TIME: u64 = 1 << 2;
    const PERIOD: u64 = 1 << 8;
    const OF_STACKS: u64 = CALLCHAIN | 3 << 12;
    let has = |flag| line.split(' ').any(|word| word == flag);
    let [our, their] = [ours, perfs].map(|attr| *attr.get(field).unwrap_or(&0));
    let is_sideband = ours.get("type") == Some(&1) && ours.get("config") == Some(&9);
    let never_samples = place == 0 || is_sideband;
    let per_thread = has("--per-thread");
    // The bits that differ for no reason.
    let mut unexplained = our ^ their;
    if field == "sample_type" {
        // Each record of a CPU's ring names that CPU, so that `inspect` can place it.
        unexplained &= !(our & if per_thread { 0 } else { CPU });
        unexplained &= !(their & if never_samples { OF_STACKS | PERIOD } else { 0 });
        // With no time in the other records, a patch's time could be set against nothing.
        unexplained &= !(their
            & if per_thread && ours.contains_key("text_poke") {
                TIME
            } else {
                0
            });
    }
    Some(match field {
        "sample_type" if unexplained == 0 => "see above",
        "read_format" if our == their | 2 => "how long an event has run shows its silent stops",
        "inherit_stat" if never_samples => "it counts nothing",
        "aux_watermark" => "our rings are larger, and wake us at a quarter",
        "exclude_guest" if never_samples => {
            "as in perf 6.1, a guest's code is not taken for the host's"
        }
        "inherit" if has("-a") => "it means nothing to an event that has no task",
        "inherit" if ours.contains_key("text_poke") => "the same",
        "freq" | "sample_period" if never_samples && (has("-F") || has("-c") && is_sideband) => {
            "it takes no samples"
        }
        "sample_max_stack"
        | "sample_regs_user"
        | "sample_stack_user"
        | "exclude_callchain_user"
        | "exclude_callchain_kernel"
            if never_samples && our == 0 =>
        {
            "it takes no samples"
        }
        "exclude_user" | "exclude_kernel" if is_sideband && has("--all-kernel") => {
            "it counts nothing"
        }
        "disabled" if is_sideband && has("-a") => "we switch it on before we read /proc",
        "bpf_event" if our == 0 || ours.contains_key("text_poke") => {
            "programs matter only to kernel trace, and then whoever loads them"
        }
        _ => return None,
    })
}

/// The differences from the newest perf that have no [`reason`]. `run` runs a command where that is `perf`.
pub fn unexplained(guest: &mut Guest, line: &str, run: fn(&str) -> String) -> Vec<String> {
    let [ours, perfs] = ["aux-linux", "perf"].map(|program| {
        guest
            .root(&run(&format!(
                "rm -rf perf.data*; {program} record -q -N {line} -- spin 1"
            )))
            .ok();
        let is_folder = guest.root("test -d perf.data").status == 0;
        guest
            .recording(if is_folder {
                "perf.data/data"
            } else {
                "perf.data"
            })
            .attrs
    });
    if ours.len() != perfs.len() {
        return vec![format!("{line}: {ours:?} and {perfs:?}")];
    }
    let mut found = Vec::new();
    for (place, (ours, perfs)) in ours.iter().zip(&perfs).enumerate() {
        for field in BTreeSet::from_iter(ours.keys().chain(perfs.keys())) {
            let [our, their] = [ours, perfs].map(|attr| attr.get(field).unwrap_or(&0));
            if our != their && reason(line, place, [ours, perfs], field).is_none() {
                found.push(format!(
                    "{line}: event {place} has {field} {our:#x}, and perf's {their:#x}"
                ));
            }
        }
    }
    found
}
