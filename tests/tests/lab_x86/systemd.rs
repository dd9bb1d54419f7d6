//! The recorder's share of the CPU under systemd, whose CPU controller rules out autogroup.

use aux_test_support::lab::User;

use crate::NEW_COUNTED;
use crate::cases::Recorded;

/// As a desktop starts a terminal's shell.
pub const TERMINAL: &str = "systemd-run --user --scope -q";

#[test]
#[ignore = "needs the QEMU lab: .ci/run lab"]
fn under_systemd_the_trace_of_many_busy_threads_is_kept_at_default_settings() {
    let mut guest = NEW_COUNTED.bare_guest();
    guest.start_systemd();
    for place in ["", TERMINAL] {
        guest.load("");
        let doctor = format!("{place} aux-linux doctor | grep 'its own, through systemd'");
        let login = guest.login(User::Unprivileged, &doctor);
        guest.root(&login).ok();

        guest.load("rate=200000000");
        let script = format!("{place} aux-linux record --report report.json -- toil 16 120");
        let login = guest.login(User::Unprivileged, &script);
        let (recorded, _) = Recorded::unjudged(&mut guest, User::Root, &login, 0);
        recorded.assert_lossless();
        assert!(recorded.number("trace_bytes") > 16 << 20);
        assert_eq!(recorded.report["own_group"], true);
    }
}
