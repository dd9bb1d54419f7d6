//! The closed formula against the kernel's way of charging one mapping at a time.

use aux_core::sizing::{Budget, PageSize, RingSize, Rings};
use proptest::prelude::*;

use crate::{any_page, ring_of_order, seeded};

#[derive(Clone, Copy, Debug)]
struct Settings {
    page: PageSize,
    cpus: u32,
    mlock_kb: u32,
    memlock: u64,
    pinned_pages: u64,
}

impl Settings {
    fn budget(self) -> Budget {
        Budget::new(self.page, self.cpus, self.mlock_kb)
            .memlock(self.memlock)
            .pinned(self.pinned_pages * self.page.bytes())
    }

    fn kernel_maps(self, rings: Rings) -> bool {
        let allowance =
            u64::from(self.mlock_kb) / (self.page.bytes() / 1024) * u64::from(self.cpus);
        let (mut user, mut pinned) = (0, self.pinned_pages);
        let mappings = (0..rings.count).flat_map(|_| [rings.data.pages() + 1, rings.aux.pages()]);
        mappings.into_iter().all(|pages| {
            let spill = (user + pages).saturating_sub(allowance);
            user += pages - spill;
            pinned += spill;
            pinned <= self.memlock / self.page.bytes()
        })
    }
}

prop_compose! {
    fn any_case()(
        page in any_page(),
        (cpus, count) in (1..20u32, 1..20u32),
        (data, aux) in (0..7u32, 0..9u32),
        mlock_kb in 0..2000u32,
        memlock in 0..16u64 << 20,
        pinned_pages in prop_oneof![Just(0), 0..600u64],
    ) -> (Settings, Rings) {
        let rings = Rings::new(count, ring_of_order(data, page), ring_of_order(aux, page));
        (Settings { page, cpus, mlock_kb, memlock, pinned_pages }, rings)
    }
}

proptest! {
    #![proptest_config(seeded(2000))]

    #[test]
    fn the_verdict_is_the_kernels((settings, rings) in any_case()) {
        prop_assert_eq!(settings.budget().check(rings).is_ok(), settings.kernel_maps(rings));
    }

    #[test]
    fn each_remedy_is_the_least_that_works((settings, rings) in any_case()) {
        if let Err(shortfall) = settings.budget().check(rings) {
            let with_memlock = |memlock| Settings { memlock, ..settings }.kernel_maps(rings);
            prop_assert!(with_memlock(shortfall.memlock_bytes));
            prop_assert!(!with_memlock(shortfall.memlock_bytes - 1));

            let with_sysctl = |mlock_kb| Settings { mlock_kb, ..settings }.kernel_maps(rings);
            match shortfall.mlock_kb {
                Some(kb) => prop_assert!(with_sysctl(kb) && !with_sysctl(kb - 1)),
                None => prop_assert!(!with_sysctl(i32::MAX as u32)),
            }
        }
    }

    #[test]
    fn the_largest_aux_ring_fits_and_the_next_does_not((settings, rings) in any_case()) {
        let maps = |aux| settings.kernel_maps(Rings::new(rings.count, rings.data, aux));
        let largest = settings.budget().largest_aux(rings.count, rings.data);
        prop_assert!(largest.is_none_or(maps));
        let next = largest.map_or(0, |aux| aux.order().get() + 1);
        prop_assert!(!maps(ring_of_order(next, settings.page)));
    }
}

#[test]
fn totals_past_64_bits_never_fit_a_limit() {
    let page = PageSize::Kib4;
    let huge = RingSize::at_most(u64::MAX, page).unwrap();
    let budget = Budget::new(page, u32::MAX, u32::MAX).memlock(u64::MAX);
    let shortfall = budget.check(Rings::new(u32::MAX, huge, huge)).unwrap_err();
    assert_eq!(
        (shortfall.wanted_bytes, shortfall.mlock_kb),
        (u64::MAX, None)
    );
}

#[test]
fn without_a_limit_only_the_allocator_bounds_a_ring() {
    let page = PageSize::Kib4;
    let (data, aux) = (RingSize::max_data(page), RingSize::max_aux(page));
    let budget = Budget::new(page, 1, 0);
    assert_eq!(budget.check(Rings::new(256, data, aux)), Ok(()));
    assert_eq!(budget.largest_aux(256, data), Some(aux));
    assert_eq!(budget.memlock(1 << 50).largest_aux(1, data), Some(aux));
}

#[test]
fn a_shortfall_says_what_is_wanted_and_allowed() {
    let (page, one) = (PageSize::Kib4, ring_of_order(0, PageSize::Kib4));
    let shortfall = Budget::new(page, 1, 4)
        .memlock(0)
        .check(Rings::new(1, one, one));
    let expected = "the rings would lock 12288 bytes, and 4096 are allowed";
    assert_eq!(shortfall.unwrap_err().to_string(), expected);
}
