//! `inspect`, `extract` and `repair` on CoreSight and SPE recordings from a real kernel.

use crate::cases::readers::{
    FUNCTIONS, OURS, PERF, assert_all_readers_agree, kill_and_repair, pipe_and_repair,
};
use crate::{COUNTED, ETR, SPE, TRBE};

/// Raw trace from a TRBE, and framed trace from an ETR.
const CORESIGHT: [&str; 2] = [TRBE, ETR];

#[test]
#[ignore = "needs the Arm lab: .ci/run lab-arm"]
fn inspect_agrees_with_perf_on_its_recordings_and_ours() {
    let mut guest = COUNTED.guest("");
    for recorder in [PERF, OURS] {
        for event in [TRBE, ETR, SPE] {
            guest
                .root(&format!("{recorder} -e {event} -- functions 5"))
                .ok();
            let (folder, _) = assert_all_readers_agree(&mut guest);
            if CORESIGHT.contains(&event) {
                // perf skips TRBE's padding, which no AUX record announces.
                let packets = folder.opencsd_packets("out").into_iter();
                let packets = packets.filter(|line| !line.contains("I_IGNORE")).count();
                assert!(packets > 100, "{recorder} {event}: {packets}");
                assert_eq!(packets, folder.perf_etm_packets("in"), "{recorder} {event}");
            }
        }
    }
}

#[test]
#[ignore = "needs the Arm lab: .ci/run lab-arm"]
fn our_killed_coresight_recording_decodes_after_repair() {
    for event in CORESIGHT {
        let mut guest = COUNTED.guest("");
        let (_, repaired) = kill_and_repair(&mut guest, &format!("{OURS} -e {event}"));
        // perf names the trace that was announced and not yet stored.
        repaired.assert_shows_despite_gaps(FUNCTIONS);
        repaired.serials().assert_intact();
    }
}

#[test]
#[ignore = "needs the Arm lab: .ci/run lab-arm"]
fn our_piped_recordings_decode_after_repair() {
    for event in [TRBE, ETR, SPE] {
        let mut guest = COUNTED.guest("");
        let (_, repaired) = pipe_and_repair(&mut guest, &format!("{OURS} -e {event}"));
        repaired.assert_shows(FUNCTIONS);
        repaired.serials().assert_intact();
    }
}
