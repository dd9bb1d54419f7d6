//! The planner on described machines.

use aux_base::mention::RING_SIZES;
use aux_core::Driver;
use aux_core::sizing::{Budget, PageSize};

use super::{Machine, Memlock, Plan, RingSizes};
use crate::{ErrorKind, Result};

const KIB: usize = 1 << 10;
const MIB: usize = 1 << 20;

fn machine(page: PageSize, cpus: u32, memlock: usize) -> Machine {
    Machine {
        page,
        cpus,
        mlock_kb: Budget::default_mlock_kb(page),
        memlock: Memlock::Bytes(memlock as u64),
        pinned_bytes: 0,
        memory_bytes: u64::MAX,
    }
}

fn plan_pt(machine: &Machine, sizes: &str) -> Result<Plan> {
    let sizes = if sizes.is_empty() {
        RingSizes::default()
    } else {
        sizes.parse()?
    };
    machine.plan(Driver::IntelPt, machine.cpus as usize, sizes, false)
}

fn sizes(plan: &Plan) -> (usize, usize, usize) {
    (
        plan.data_bytes(),
        plan.aux_bytes(),
        plan.watermark_bytes() as usize,
    )
}

/// A kernel that lets only `free` bytes be locked.
fn map_within(plan: Plan, free: usize) -> Result<Plan> {
    let attempt =
        |plan: &Plan| Ok((plan.rings.locked_bytes() <= free as u64).then(|| plan.clone()));
    plan.map_with(attempt)
}

#[test]
fn defaults_stay_within_one_byte_budget_on_any_machine() {
    for page in [PageSize::Kib4, PageSize::Kib16, PageSize::Kib64] {
        let page_bytes = page.bytes() as usize;
        for (cpus, memlock) in
            (1..=256).flat_map(|cpus| [0, 64 * KIB, 8 * MIB, 64 * MIB].map(|limit| (cpus, limit)))
        {
            let budget = cpus * (512 * KIB + page_bytes) + memlock;
            for driver in [Driver::IntelPt, Driver::Trbe, Driver::Etr, Driver::Spe] {
                let plan = machine(page, cpus as u32, memlock).plan(
                    driver,
                    cpus,
                    RingSizes::default(),
                    false,
                );
                let (data, aux, watermark) = sizes(&plan.unwrap());
                assert!(cpus * (page_bytes + data + aux) <= budget);
                assert!(aux >= 2 * page_bytes && data >= 64 * KIB);
                match driver {
                    Driver::Trbe => assert_eq!(watermark, (aux / 4).max(2 * page_bytes)),
                    _ => assert!((page_bytes..=aux / 4).contains(&watermark)),
                }
                let could_double = cpus * (page_bytes + 64 * KIB + 2 * aux) <= budget;
                assert!(aux == 4 * MIB || !could_double, "{aux} on {cpus} CPUs");
            }
        }
    }
}

#[test]
fn defaults_leave_a_small_board_its_memory() {
    let board = Machine {
        memlock: Memlock::Lifted("CAP_IPC_LOCK"),
        memory_bytes: 64 << 20,
        ..machine(PageSize::Kib4, 4, 0)
    };
    assert_eq!(
        sizes(&plan_pt(&board, "").unwrap()),
        (256 * KIB, 512 * KIB, 128 * KIB)
    );
    assert_eq!(plan_pt(&board, "64K").unwrap().aux_bytes(), 512 * KIB);
    assert_eq!(
        sizes(&plan_pt(&board, ",8M").unwrap()),
        (256 * KIB, 8 * MIB, 2 * MIB)
    );
    let refusal = plan_pt(&board, ",16M").unwrap_err().to_string();
    assert!(
        refusal.contains("memory of 64 MiB") && refusal.ends_with("`RingSizes` 256K,8M"),
        "{refusal}"
    );
}

#[test]
fn a_given_aux_ring_may_squeeze_the_data_ring_and_says_so() {
    let plan = plan_pt(&machine(PageSize::Kib4, 1, 8 * KIB), ",512K").unwrap();
    assert_eq!(sizes(&plan), (8 * KIB, 512 * KIB, 128 * KIB));
    assert!(plan.notes()[0].contains("only 8 KiB is left for each data ring"));
}

#[test]
fn a_trbe_ring_is_raised_only_as_far_as_fits() {
    let tight = machine(PageSize::Kib64, 1, 0);
    for sizes in [
        RingSizes::default(),
        ",2".parse().unwrap(),
        ",4".parse().unwrap(),
    ] {
        let plan = tight.plan(Driver::Trbe, 1, sizes, false).unwrap();
        assert_eq!(
            (plan.aux_bytes(), plan.watermark_bytes()),
            (256 * KIB, 128 << 10)
        );
        assert!(
            plan.notes()
                .concat()
                .contains("under 512 KiB fills at each wakeup")
        );
    }
}

#[test]
fn memory_already_pinned_counts_against_the_limit() {
    let pinned = |pinned_bytes| Machine {
        pinned_bytes,
        ..machine(PageSize::Kib4, 1, 8 * MIB)
    };
    assert_eq!(plan_pt(&pinned(6 << 20), "").unwrap().aux_bytes(), 2 * MIB);
    let refusal = plan_pt(&pinned(9 << 20), "").unwrap_err().to_string();
    assert!(
        refusal.contains("9 MiB already pinned") && !refusal.contains("sysctl"),
        "{refusal}"
    );
}

#[test]
fn a_snapshot_ring_has_no_watermark_and_may_be_one_page() {
    let machine = machine(PageSize::Kib4, 1, 0);
    let one_page = RingSizes::default().aux_bytes(4096);
    let plan = machine
        .plan(Driver::IntelPt, 1, one_page.watermark_bytes(4096), true)
        .unwrap();
    assert_eq!(sizes(&plan), (256 * KIB, 4 * KIB, 0));
    assert!(plan.notes()[0].contains("no watermark"));
    for (driver, overwrite) in [
        (Driver::IntelPt, false),
        (Driver::Spe, true),
        (Driver::Trbe, true),
    ] {
        let refusal = machine.plan(driver, 1, one_page, overwrite).unwrap_err();
        assert!(refusal.to_string().contains("needs 2 pages"));
    }
}

#[test]
fn no_rings_is_a_usage_error() {
    let plan = machine(PageSize::Kib4, 1, 0).plan(Driver::Spe, 0, RingSizes::default(), false);
    assert_eq!(plan.unwrap_err().kind(), ErrorKind::Usage);
}

#[test]
fn defaults_shrink_with_a_new_watermark_when_the_allowance_is_taken() {
    let plan = plan_pt(&machine(PageSize::Kib4, 2, 0), "").unwrap();
    assert_eq!(sizes(&plan), (256 * KIB, 256 * KIB, 64 * KIB));
    assert!(
        map_within(plan.clone(), 2 * MIB)
            .unwrap()
            .notes()
            .is_empty()
    );

    let smaller = map_within(plan.clone(), 200 * KIB).unwrap();
    assert_eq!(sizes(&smaller), (32 * KIB, 64 * KIB, 16 * KIB));
    assert!(
        matches!(smaller.notes(), [note] if note.contains("other perf rings") && note.ends_with(&format!("{RING_SIZES} 32K,64K")))
    );

    let refusal = map_within(plan, 0).unwrap_err();
    assert_eq!(refusal.kind(), ErrorKind::DoesNotFit);
    assert!(
        refusal
            .to_string()
            .contains("2 rings of 256 KiB data and 256 KiB AUX"),
        "{refusal}"
    );
    assert!(
        refusal
            .to_string()
            .ends_with("no smaller rings fit now either")
    );
}

#[test]
fn given_sizes_are_refused_with_the_largest_that_maps() {
    let machine = machine(PageSize::Kib4, 1, 0);
    for (given, free, largest) in [
        ("64K,256K", 200 * KIB, "`RingSizes` 64K,128K"),
        (",256K", 200 * KIB, "`RingSizes` 64K,128K"),
        ("256K,64K", 100 * KIB, "`RingSizes` 32K,64K"),
    ] {
        let refusal = map_within(plan_pt(&machine, given).unwrap(), free)
            .unwrap_err()
            .to_string();
        assert!(
            refusal.ends_with(&format!("the largest that fits now is {largest}")),
            "{refusal}"
        );
    }
}
