//! `Debug` and `defmt::Format` for the types that borrow a ring. They show where the
//! borrower stands, and never the ring's bytes, which may be gigabytes or in flux.

use core::fmt;

use crate::record::{Record, Records};
use crate::snapshot::Snapshot;
use crate::{Consumer, Counter, Dump, Grant, Producer, Ring, Segment};

macro_rules! describe {
    ($($name:ident<$($life:lifetime),* $(; $counter:ident)?>: $($getter:ident)*;)*) => {$(
        impl<$($counter: Counter)?> fmt::Debug for $name<$($life,)* $($counter)?> {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.debug_struct(stringify!($name))
                    $(.field(stringify!($getter), &self.$getter()))*
                    .finish_non_exhaustive()
            }
        }

        #[cfg(feature = "defmt")]
        impl<$($counter: Counter)?> defmt::Format for $name<$($life,)* $($counter)?> {
            fn format(&self, f: defmt::Formatter<'_>) {
                defmt::write!(f, "{=str} {{", stringify!($name));
                $(defmt::write!(f, " {=str}: {},", stringify!($getter), self.$getter());)*
                defmt::write!(f, " .. }}");
            }
        }
    )*};
}

describe! {
    Ring<'_; C>:;
    Consumer<'_; C>: size position published_tail;
    Grant<'_, '_; C>: position len;
    Producer<'_; C>: size position;
    Segment<'_, '_; C>: position free;
    Dump<'_>: position ring_is_full;
    Records<'_>:;
    Record<'_>: header;
    Snapshot<'_>: position len wrap_is_uncertain;
}

#[cfg(all(target_has_atomic = "64", not(loom)))]
use crate::ControlPage;
#[cfg(all(target_has_atomic = "64", not(loom)))]
describe!(ControlPage<'_>: aux_head;);

#[cfg(feature = "model")]
use crate::model::Model;
#[cfg(feature = "model")]
describe!(Model<'_; C>: is_running;);

#[cfg(all(feature = "model", target_has_atomic = "64", not(loom)))]
use crate::model::FakeEvent;
#[cfg(all(feature = "model", target_has_atomic = "64", not(loom)))]
describe!(FakeEvent<'_>:;);
