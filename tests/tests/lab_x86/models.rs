//! `aux-core`'s models of PT against the kernel's driver.

use aux_core::model::Hardware;

use crate::cases::models::assert_driver_is_as_modelled;
use crate::{COUNTED, NEW_COUNTED, OLD_COUNTED};

fn on_each_kernel(module: &str, hardware: Hardware, skids: [usize; 2]) {
    for machine in [COUNTED, NEW_COUNTED, OLD_COUNTED] {
        let mut guest = machine.bare_guest();
        for skid in skids {
            let module = format!("{module} skid={skid}");
            assert_driver_is_as_modelled(&mut guest, &module, hardware, skid);
        }
    }
}

#[test]
#[ignore = "needs the QEMU lab: .ci/run lab"]
fn skylake_writes_the_records_that_its_model_does() {
    on_each_kernel("", Hardware::IntelPt, [0, 64]);
}

/// With the longer skid, every chunk fills before the handler runs.
#[test]
#[ignore = "needs the QEMU lab: .ci/run lab"]
fn broadwell_writes_the_records_that_its_model_does() {
    on_each_kernel("broadwell=1", Hardware::IntelPtSingleEntry, [64, 384]);
}
