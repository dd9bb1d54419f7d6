use aux_core::{Position, TimeConv, Width};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

/// The formula in `linux/perf_event.h`, in 64 bits throughout.
fn as_the_kernel_documents(conv: TimeConv, counter: u64) -> u64 {
    let cycles = conv
        .cycles
        .wrapping_add(counter.wrapping_sub(conv.cycles) & conv.mask);
    let (unit, mult) = (1 << conv.shift, u64::from(conv.mult));
    let scaled = (cycles / unit)
        .wrapping_mul(mult)
        .wrapping_add(cycles % unit * mult / unit);
    conv.zero.wrapping_add(scaled)
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn time_follows_the_kernels_formula(
        shift in 0..=32_u16, mult: u32, zero: u64, cycles: u64, unused in 0..40, counter: u64,
    ) {
        let conv = TimeConv { shift, mult, zero, cycles, mask: u64::MAX >> unused };
        prop_assert_eq!(conv.nanoseconds(counter), as_the_kernel_documents(conv, counter));
    }

    #[test]
    fn position_is_recovered_from_either_side_of_a_near_one(near: u64, away: i32) {
        let truth = Position(near.wrapping_add_signed(away.into()));
        for raw in [truth.0 as u32 as u64, truth.0 as i32 as u64] {
            prop_assert_eq!(Position(near).unwrap_near(raw, Width::Bits32), truth);
        }
        prop_assert_eq!(Position(0).unwrap_near(near, Width::Bits64), Position(near));
    }
}

#[test]
fn absurd_shift_gives_the_time_at_zero() {
    let conv = TimeConv {
        shift: u16::MAX,
        mult: 9,
        zero: 7,
        cycles: 0,
        mask: u64::MAX,
    };
    assert_eq!(conv.nanoseconds(u64::MAX), 7);
}
