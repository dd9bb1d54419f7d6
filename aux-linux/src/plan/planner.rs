//! From the sizes asked for to the sizes to map.

use aux_base::Bytes;
use aux_core::Driver;
use aux_core::sizing::{RingSize, Rings, Slack, Watermark};

use super::choice::{Range, choose, data_floor_bytes};
use super::{Machine, RingSizes};
use crate::{Error, Result};

/// What perf gives a privileged user.
const DEFAULT_AUX_BYTES: u64 = 4 << 20;
const DEFAULT_DATA_BYTES: u64 = 256 << 10;
/// Defaults leave a small board the rest of its memory.
const DEFAULT_SHARE_OF_MEMORY: u64 = 16;

/// A ring needs room for this many of the driver's least watermarks to hold any trace, and
/// this many not to fill before its reader has been woken.
const LEAST_FLOORS: u64 = 2;
const AMPLE_FLOORS: u64 = 4;

/// Ring sizes and a watermark that fit a [`Machine`].
#[derive(Clone, Debug)]
pub struct Plan {
    pub(super) request: Request,
    pub(super) rings: Rings,
    /// Unused by an overwriting ring.
    pub(super) watermark: Watermark,
    notes: Vec<String>,
}

/// A checked request, kept so that it can be planned again in less memory.
#[derive(Clone, Debug)]
pub(super) struct Request {
    pub machine: Machine,
    pub driver: Driver,
    pub count: u32,
    pub data: Range,
    pub aux: Range,
    sizes: RingSizes,
    overwrite: bool,
    rounding_notes: Vec<String>,
    /// The least and the most bytes for a ring of samples.
    pub samples: (u64, u64),
}

impl Machine {
    /// Plans `rings` mappings for `driver`: one for each traced CPU, or thread.
    ///
    /// A size left out of `sizes` is the largest that fits, up to 4 MiB of AUX and
    /// 256 KiB of data. With `overwrite` the rings are for snapshots, and have no
    /// watermark.
    ///
    /// # Errors
    ///
    /// [`DoesNotFit`](crate::ErrorKind::DoesNotFit) names the limit, the value that lifts it and the
    /// largest sizes that fit. [`Usage`](crate::ErrorKind::Usage) is for sizes that make no sense.
    pub fn plan(
        &self,
        driver: Driver,
        rings: usize,
        sizes: RingSizes,
        overwrite: bool,
    ) -> Result<Plan> {
        let plan = self.draft(driver, rings, sizes, overwrite)?;
        plan.refusal().map_or(Ok(plan), |(_, error)| Err(error))
    }

    /// As [`plan`](Self::plan), but the result may not fit: see [`Plan::refusal`].
    ///
    /// # Errors
    ///
    /// For sizes that make no sense.
    pub fn draft(
        &self,
        driver: Driver,
        rings: usize,
        sizes: RingSizes,
        overwrite: bool,
    ) -> Result<Plan> {
        let count = u32::try_from(rings).ok().filter(|&count| count > 0);
        let count = count.ok_or_else(|| Error::usage(format!("cannot plan {rings} rings")))?;
        let page = self.page;
        let up_to = |least_pages, most_bytes| {
            let least = RingSize::at_least(page.bytes_in(least_pages), page)?;
            Some(Range {
                least,
                most: RingSize::at_least(most_bytes, page)?,
            })
        };
        let range = |given: Option<RingSize>, default: Option<Range>| {
            given
                .map(Range::exactly)
                .or(default)
                .expect("the default sizes are valid rings")
        };
        let mut notes = Vec::new();
        let data = range(sizes.data(page, &mut notes)?, up_to(1, DEFAULT_DATA_BYTES));
        let given = sizes.aux(page, &mut notes)?;
        let mut request = Request {
            machine: self.clone(),
            driver,
            count,
            data,
            aux: range(given, up_to(2, DEFAULT_AUX_BYTES)),
            sizes,
            overwrite,
            rounding_notes: notes,
            samples: (0, 0),
        };
        request.make_room_for_watermark(given);
        let room = request.room();
        let modest = room.min(self.memory_bytes / DEFAULT_SHARE_OF_MEMORY / u64::from(count));
        let (data, aux) = (request.data, request.aux);
        let modest = choose(data, aux, modest).filter(|_| aux.least != aux.most);
        let chosen = modest.or_else(|| choose(data, aux, room));
        request.with_sizes(chosen.unwrap_or((data.most, aux.most)))
    }
}

impl Request {
    /// The bytes that each mapping may lock.
    pub(super) fn room(&self) -> u64 {
        let lockable = self.machine.budget().available_bytes().unwrap_or(u64::MAX);
        lockable.min(self.machine.memory_bytes) / u64::from(self.count)
    }

    /// The driver's minimum, or more where the watermark needs it or the tail could not otherwise move.
    pub(super) fn least_aux(&self) -> RingSize {
        let page = self.machine.page;
        let least = RingSize::min_aux(self.driver, page);
        let two_tails = 2 * self.driver.tail_alignment(page.bytes() as usize) as u64;
        match RingSize::at_least(two_tails, page) {
            Some(size) if !self.overwrite => {
                self.ring_of_floors(LEAST_FLOORS).unwrap_or(size.max(least))
            }
            _ => least,
        }
    }

    /// The ring that holds `count` of the driver's least watermarks, where that is over a page.
    fn ring_of_floors(&self, count: u64) -> Option<RingSize> {
        let page = self.machine.page;
        let floor = u64::from(Watermark::floor(self.driver, page).bytes());
        RingSize::at_least(count * floor, page).filter(|_| floor > page.bytes() && !self.overwrite)
    }

    /// Raises an AUX ring that is too small for the driver's least watermark, as far as fits.
    fn make_room_for_watermark(&mut self, given: Option<RingSize>) {
        let [Some(least), Some(ample)] =
            [LEAST_FLOORS, AMPLE_FLOORS].map(|count| self.ring_of_floors(count))
        else {
            return;
        };
        let Some(given) = given else {
            self.aux.least = least;
            return;
        };
        let ample_fits = choose(self.data, Range::exactly(ample), self.room()).is_some();
        let raised = if ample_fits { ample } else { least };
        if given < raised {
            self.aux = Range::exactly(raised);
            self.rounding_notes.push(format!(
                "raising the AUX ring from {} to {}: on some cores a smaller one holds little but padding",
                Bytes(given.bytes()),
                Bytes(raised.bytes())
            ));
        }
    }

    /// The largest sizes within `room` that exceed neither those asked for nor the
    /// allocator's limits. The AUX ring gives way before a data ring that was given.
    pub(super) fn nearest(&self, room: u64) -> Option<(RingSize, RingSize)> {
        let page = self.machine.page;
        let least = self.least_aux();
        let aux = Range {
            least,
            most: self.aux.most.clamp(least, RingSize::max_aux(page)),
        };
        let most = self.data.most.min(RingSize::max_data(page));
        let data = |least: RingSize| Range {
            least: least.min(most),
            most,
        };
        choose(data(self.data.least), aux, room)
            .or_else(|| choose(data(RingSize::at_least(1, page)?), aux, room))
    }

    fn with_sizes(&self, (data, aux): (RingSize, RingSize)) -> Result<Plan> {
        let mut notes = self.rounding_notes.clone();
        let given = self.sizes.watermark(aux, &mut notes)?;
        let asked = given.unwrap_or(Watermark::recommended(self.driver, aux));
        let watermark = asked.workable(self.driver, self.machine.page);
        if let Some(ample) = self
            .ring_of_floors(AMPLE_FLOORS)
            .filter(|ample| aux < *ample)
        {
            notes.push(format!(
                "on some cores an AUX ring under {} fills at each wakeup, so expect lost trace",
                Bytes(ample.bytes())
            ));
        }
        if given.is_some() && watermark != asked && !self.overwrite {
            notes.push(format!(
                "{} the watermark from {} to {}, or this PMU's driver would discard trace",
                if watermark.bytes() > asked.bytes() {
                    "raising"
                } else {
                    "lowering"
                },
                Bytes(asked.bytes().into()),
                Bytes(watermark.bytes().into())
            ));
        }
        if self.overwrite {
            notes.extend(given.map(|_| "a snapshot ring has no watermark: ignoring it".into()));
        } else if Slack::new(self.driver, aux, watermark).bytes() == 0 {
            notes.push(no_slack_note(self.driver, aux, watermark));
        }
        if data < self.data.most && data.bytes() < data_floor_bytes(aux) {
            notes.push(format!(
                "only {} is left for each data ring, which may lose sideband records",
                Bytes(data.bytes())
            ));
        }
        Ok(Plan {
            request: self.clone(),
            rings: Rings::new(self.count, data, aux),
            watermark,
            notes,
        })
    }
}

fn no_slack_note(driver: Driver, aux: RingSize, watermark: Watermark) -> String {
    let better = Watermark::recommended(driver, aux);
    let remedy = match Slack::new(driver, aux, better).bytes() {
        0 => "use a ring of at least 8 pages".into(),
        _ => format!("{} avoids that", Bytes(better.bytes().into())),
    };
    format!(
        "a watermark of {} in an AUX ring of {} leaves the reader no time, so expect lost trace; {remedy}",
        Bytes(watermark.bytes().into()),
        Bytes(aux.bytes()),
    )
}

impl Plan {
    /// The length of each data ring, without its control page.
    pub fn data_bytes(&self) -> usize {
        // A plan that fits is within `Machine::memory_bytes`, and so within `usize`.
        self.rings.data.bytes() as usize
    }

    /// The length of each AUX ring.
    pub fn aux_bytes(&self) -> usize {
        self.rings.aux.bytes() as usize
    }

    /// The value for `attr.aux_watermark`. It is 0 only for an overwriting ring.
    pub fn watermark_bytes(&self) -> u32 {
        if self.request.overwrite {
            0
        } else {
            self.watermark.bytes()
        }
    }

    /// The number of mappings and their sizes, for [`aux_core::sizing`].
    pub fn rings(&self) -> Rings {
        self.rings
    }

    /// The largest AUX ring that would fit beside this data ring.
    pub fn largest_aux(&self) -> Option<RingSize> {
        let (request, page) = (&self.request, self.request.machine.page);
        let any = Range {
            least: request.least_aux(),
            most: RingSize::max_aux(page),
        };
        let (data, aux) = choose(Range::exactly(self.rings.data), any, request.room())?;
        (data <= RingSize::max_data(page)).then_some(aux)
    }

    /// What the user should be told about these sizes.
    pub fn notes(&self) -> &[String] {
        &self.notes
    }

    /// Maps the rings, in less memory if the kernel refuses what should have fitted.
    ///
    /// `attempt` opens the events and maps the rings of the plan that it is given.
    /// On `EPERM` from `mmap` it releases them all and returns `None`. Default sizes
    /// then shrink. Given sizes are refused, once further attempts have found the
    /// largest that map.
    pub(crate) fn map_with<T>(
        self,
        mut attempt: impl FnMut(&Self) -> Result<Option<T>>,
    ) -> Result<T> {
        let mut next = Some(self.clone());
        while let Some(plan) = next {
            if let Some(mapped) = attempt(&plan)? {
                return Ok(mapped);
            }
            next = plan.with_smaller_defaults();
        }
        Err(self.pool_refusal(self.largest_mappable(&mut attempt)?))
    }

    pub(super) fn with_less_room(&self) -> Option<Self> {
        let request = &self.request;
        let sizes = choose(request.data, request.aux, room_below(self.rings))?;
        // It fails when the ring has become smaller than a given watermark.
        request.with_sizes(sizes).ok()
    }

    fn with_smaller_defaults(&self) -> Option<Self> {
        let mut plan = self.with_less_room()?;
        plan.notes.push(plan.shrunk_note());
        Some(plan)
    }

    fn largest_mappable<T>(
        &self,
        attempt: &mut impl FnMut(&Self) -> Result<Option<T>>,
    ) -> Result<Option<Rings>> {
        // The given watermark may not suit the smaller rings.
        let request = Request {
            sizes: RingSizes::default(),
            ..self.request.clone()
        };
        let mut rings = self.rings;
        while let Some(sizes) = request.nearest(room_below(rings)) {
            let probe = request.with_sizes(sizes)?;
            rings = probe.rings;
            if attempt(&probe)?.is_some() {
                return Ok(Some(rings));
            }
        }
        Ok(None)
    }
}

/// Just less than each of `rings` locks.
fn room_below(rings: Rings) -> u64 {
    rings.locked_bytes() / u64::from(rings.count) - 1
}
