//! Our events and AUXTRACE_INFO beside those of stock perf, for one command line in one guest.

use aux_test_support::lab::{Guest, Recording, User};

/// Our recording and perf's.
pub fn record_with_both(guest: &mut Guest, user: User, line: &str) -> [Recording; 2] {
    // Without `--no-bpf-event` perf asks for BPF programs' loads, which we never record.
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
