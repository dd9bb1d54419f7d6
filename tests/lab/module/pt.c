// SPDX-License-Identifier: GPL-2.0-only
/* intel_pt: a Skylake's capabilities, with multi-entry ToPA output. */
#include "lab.h"

#define CTL_PT BIT_ULL(0)
#define CTL_CYC BIT_ULL(1)
#define CTL_MTC BIT_ULL(9)
#define CTL_TSC BIT_ULL(10)
#define CTL_NORETCOMP BIT_ULL(11)
#define CTL_BRANCH BIT_ULL(13)
#define MTC_PERIOD 14
#define CYC_THRESH 19
#define PSB_PERIOD 24
#define FIELD(shift) (0xfULL << (shift))

#define MTC_PERIODS 0x249
#define CYC_THRESHOLDS 0x3fff
#define PSB_PERIODS 0x3f
#define ADDRESS_RANGES 2

static const struct lab_text files[] = {
	{ "format/pt", "config:0" },
	{ "format/cyc", "config:1" },
	{ "format/pwr_evt", "config:4" },
	{ "format/fup_on_ptw", "config:5" },
	{ "format/mtc", "config:9" },
	{ "format/tsc", "config:10" },
	{ "format/noretcomp", "config:11" },
	{ "format/ptw", "config:12" },
	{ "format/branch", "config:13" },
	{ "format/mtc_period", "config:14-17" },
	{ "format/cyc_thresh", "config:19-22" },
	{ "format/psb_period", "config:24-27" },
	{ "format/event", "config:31" },
	{ "format/notnt", "config:55" },
	{ "caps/max_subleaf", "1" },
	{ "caps/cr3_filtering", "1" },
	{ "caps/psb_cyc", "1" },
	{ "caps/ip_filtering", "1" },
	{ "caps/mtc", "1" },
	{ "caps/ptwrite", "0" },
	{ "caps/power_event_trace", "0" },
	{ "caps/event_trace", "0" },
	{ "caps/tnt_disable", "0" },
	{ "caps/topa_output", "1" },
	{ "caps/topa_multiple_entries", "1" },
	{ "caps/single_range_output", "1" },
	{ "caps/output_subsys", "0" },
	{ "caps/payloads_lip", "0" },
	{ "caps/num_address_ranges", "2" },
	{ "caps/mtc_periods", "249" },
	{ "caps/cycle_thresholds", "3fff" },
	{ "caps/psb_periods", "3f" },
	{ "max_nonturbo_ratio", "20" },
	/* The driver takes this from CPUID, where QEMU has none. */
	{ "tsc_art_ratio", "0:0" },
};

static bool allows(u64 config, int field, unsigned int values)
{
	return values & BIT((config >> field) & 0xf);
}

static int check(struct perf_event *event)
{
	u64 config = event->attr.config;
	u64 supported = CTL_PT | CTL_CYC | CTL_MTC | CTL_TSC | CTL_NORETCOMP |
			CTL_BRANCH | FIELD(MTC_PERIOD) | FIELD(CYC_THRESH) | FIELD(PSB_PERIOD);

	if (config & ~supported || (config & CTL_BRANCH && !(config & CTL_PT)))
		return -EINVAL;
	if (!allows(config, MTC_PERIOD, MTC_PERIODS) || !allows(config, PSB_PERIOD, PSB_PERIODS) ||
	    !allows(config, CYC_THRESH, CYC_THRESHOLDS))
		return -EINVAL;
	return 0;
}

static int check_filters(struct list_head *filters)
{
	struct perf_addr_filter *filter;
	int count = 0;

	list_for_each_entry(filter, filters, entry) {
		if (++count > ADDRESS_RANGES || !filter->size ||
		    filter->action == PERF_ADDR_FILTER_ACTION_START)
			return -EOPNOTSUPP;
	}
	return 0;
}

static size_t chunk_offset(struct lab_ring *ring, unsigned long page)
{
	return (size_t)ring->chunk_start[page & (ring->size / PAGE_SIZE - 1)] << PAGE_SHIFT;
}

/*
 * A marker sits at the end of the chunk before the one that holds its page. One
 * that falls at or behind the head is met only on the next lap.
 */
static size_t distance_to_marker(struct lab_cpu *cpu, unsigned long page)
{
	struct lab_ring *ring = cpu->ring;

	return ((chunk_offset(ring, page) - cpu->handle.head - 1) & (ring->size - 1)) + 1;
}

static void begin(struct lab_cpu *cpu)
{
	unsigned long head, room, page, tail, stop_page;

	if (!lab_begin(cpu))
		return;
	if (cpu->ring->snapshot) {
		cpu->interrupt_at = cpu->stop_at = SIZE_MAX;
		return;
	}
	head = cpu->handle.head;
	room = cpu->handle.size;
	page = head >> PAGE_SHIFT;

	/* The hardware cannot stop inside a chunk, so the tail must be past this one. */
	tail = head + room + 1;
	if ((head & (cpu->ring->size - 1)) < (tail & (cpu->ring->size - 1)) &&
	    chunk_offset(cpu->ring, tail >> PAGE_SHIFT) == chunk_offset(cpu->ring, page)) {
		perf_aux_output_flag(&cpu->handle, PERF_AUX_FLAG_TRUNCATED);
		lab_end(cpu, 0);
		return;
	}
	stop_page = page + (room >> PAGE_SHIFT) + PAGE_ALIGNED(tail);
	cpu->stop_at = distance_to_marker(cpu, stop_page);
	cpu->interrupt_at =
		distance_to_marker(cpu, min(stop_page - 1, cpu->handle.wakeup >> PAGE_SHIFT));
}

static void end(struct lab_cpu *cpu)
{
	size_t size = cpu->filled;

	if (cpu->ring->snapshot) {
		size = cpu->ring->size;
		cpu->handle.head = (cpu->handle.head + cpu->filled) & (size - 1);
	}
	lab_end(cpu, size);
}

/* The stop is exact, even inside a packet. The interrupt comes at the end of a block. */
static size_t write(struct lab_cpu *cpu, const u8 *bytes, size_t len)
{
	len = min(len, cpu->stop_at - cpu->filled);
	lab_ring_append(cpu, bytes, len);
	if (cpu->filled == cpu->stop_at)
		perf_aux_output_flag(&cpu->handle, PERF_AUX_FLAG_TRUNCATED);
	else if (cpu->filled < cpu->interrupt_at)
		return len;
	atomic64_inc(&lab_counters.interrupts);
	end(cpu);
	begin(cpu);
	return len;
}

static u8 *put_mnt(u8 *out, u64 payload)
{
	PUT(out, u16, 0xc302);
	PUT(out, u8, 0x88);
	PUT(out, u64, payload);
	return out;
}

/* Tracing turns on at the address and is interrupted there: no code need be walked. */
static void encode(struct lab_cpu *cpu, const struct lab_block *block, u8 *out)
{
	bool timed = cpu->event->attr.config & CTL_TSC;

	PUT(out, u64, 0x8202820282028202);	/* PSB */
	PUT(out, u64, 0x8202820282028202);
	PUT(out, u64, timed ? block->time << 8 | 0x19 : 0);	/* TSC, or PAD */
	PUT(out, u16, 0x0199);			/* MODE.Exec, 64-bit */
	PUT(out, u16, 0x2302);			/* PSBEND */
	out = put_mnt(out, block->serial);
	out = put_mnt(out, block->missed);
	PUT(out, u8, 0xd1);			/* TIP.PGE */
	PUT(out, u64, block->ip);
	PUT(out, u8, 0xdd);			/* FUP */
	PUT(out, u64, block->ip);
	PUT(out, u8, 0x01);			/* TIP.PGD */
}

static struct lab_producer pt = {
	.pmu = {
#ifdef PERF_PMU_CAP_AUX_PREFER_LARGE
		.capabilities = PERF_PMU_CAP_AUX_PREFER_LARGE,
#endif
		.nr_addr_filters = ADDRESS_RANGES,
		.addr_filters_validate = check_filters,
	},
	.block_size = 69,
	.check = check,
	.begin = begin,
	.end = end,
	.encode = encode,
	.write = write,
};

int lab_pt_init(void)
{
	return lab_register(&pt, "intel_pt") ?: lab_files(&pt, files, ARRAY_SIZE(files));
}
