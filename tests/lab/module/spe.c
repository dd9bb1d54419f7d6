// SPDX-License-Identifier: GPL-2.0-only
/* arm_spe_N: sample records, whole or not at all. */
#include "arm.h"

#define TS_ENABLE BIT_ULL(0)
#define PA_ENABLE BIT_ULL(1)
#define PCT_ENABLE BIT_ULL(2)
#define RECORD 39
#define LARGEST_RECORD 64

static unsigned int spe = 1;
module_param(spe, uint, 0444);
MODULE_PARM_DESC(spe, "How many SPE PMUs share out the CPUs: 0, 1 or 2");

static const struct lab_text files[] = {
	{ "format/ts_enable", "config:0" },
	{ "format/pa_enable", "config:1" },
	{ "format/pct_enable", "config:2" },
	{ "format/jitter", "config:16" },
	{ "format/branch_filter", "config:32" },
	{ "format/load_filter", "config:33" },
	{ "format/store_filter", "config:34" },
	{ "format/event_filter", "config1:0-63" },
	{ "format/min_latency", "config2:0-11" },
	{ "caps/arch_inst", "1" },
	{ "caps/ernd", "1" },
	{ "caps/count_size", "12" },
};

static const struct lab_limit_rules rules = {
	.pad = 0, .alignment = 16, .minimum = LARGEST_RECORD, .tries = 2,
};

static int check(struct perf_event *event)
{
	if (event->attr.exclude_idle)
		return -EOPNOTSUPP;
	if (event->attr.freq)
		return -EINVAL;
	return event->attr.config & (PA_ENABLE | PCT_ENABLE) ? perf_allow_kernel() : 0;
}

static void *setup(struct perf_event *event, void **pages, int nr_pages, bool snapshot)
{
	return nr_pages < 2 ? NULL : lab_ring_setup(event, pages, nr_pages, snapshot);
}

/* Records cannot be parsed backwards, so each half of the ring starts with a whole one. */
static void set_snapshot_limit(struct lab_cpu *cpu)
{
	size_t half = cpu->ring->size / 2, head = head_offset(cpu), room = half - head % half;

	if (room < LARGEST_RECORD) {
		memset(cpu->ring->bytes + head, rules.pad, room);
		cpu->handle.head = (head + room) % cpu->ring->size;
		room = half;
	}
	cpu->stop_at = room;
}

static void begin(struct lab_cpu *cpu)
{
	if (!lab_begin(cpu))
		return;
	if (cpu->ring->snapshot)
		set_snapshot_limit(cpu);
	else
		lab_limit_set(cpu, &rules);
}

static void end(struct lab_cpu *cpu)
{
	if (cpu->ring->snapshot)
		cpu->handle.head = head_offset(cpu) + cpu->filled;
	lab_end(cpu, cpu->filled);
}

static size_t write(struct lab_cpu *cpu, const u8 *bytes, size_t len)
{
	if (len > cpu->stop_at - cpu->filled)
		len = 0;
	lab_ring_append(cpu, bytes, len);
	if (cpu->stop_at - cpu->filled < LARGEST_RECORD) {
		atomic64_inc(&lab_counters.interrupts);
		end(cpu);
		begin(cpu);
	}
	return len;
}

/* A load whose data address is the serial number, and whose latencies are the blocks missed. */
static void encode(struct lab_cpu *cpu, const struct lab_block *block, u8 *out)
{
	u8 *end = out + RECORD;

	PUT(out, u8, 0xb0);	/* PC: non-secure, at EL0 or EL1 */
	PUT(out, u64, (block->ip & GENMASK_ULL(55, 0)) | BIT_ULL(63) | (u64)!block->user << 61);
	PUT(out, u16, 0x0049);	/* Operation: load */
	PUT(out, u8, 0x52);	/* Events: retired, level 1 access */
	PUT(out, u16, 0x0006);
	PUT(out, u8, 0xb2);	/* Data address */
	PUT(out, u64, block->serial);
	PUT(out, u8, 0x98);	/* Total latency */
	PUT(out, u16, block->missed);
	PUT(out, u8, 0x99);	/* Issue latency */
	PUT(out, u16, block->missed >> 16);
	memset(out, 0, end - out);
	if (cpu->event->attr.config & TS_ENABLE) {
		out = end - 9;
		PUT(out, u8, 0x71);
		PUT(out, u64, block->time);
	} else {
		end[-1] = 0x01;	/* End */
	}
}

static struct lab_producer units[2];

static int add_unit(unsigned int index)
{
	struct lab_producer *unit = &units[index];
	unsigned long cpus = 0;
	int cpu;

	for_each_present_cpu(cpu)
		cpus |= cpu % spe == index ? BIT(cpu) : 0;
	*unit = (struct lab_producer){
		.pmu.setup_aux = setup,
		.block_size = RECORD,
		.absent_cpus = ~cpus,
		.check = check,
		.begin = begin,
		.end = end,
		.encode = encode,
		.write = write,
	};
	return lab_register(unit, index ? "arm_spe_1" : "arm_spe_0") ?:
	       lab_files(unit, files, ARRAY_SIZE(files)) ?:
	       lab_file(unit, "caps/min_interval", "%u", 1024 << index) ?:
	       lab_file(unit, "cpumask", "%*pbl", nr_cpu_ids, &cpus);
}

int lab_spe_init(void)
{
	int error = spe > ARRAY_SIZE(units) ? -EINVAL : 0;
	unsigned int i;

	for (i = 0; i < spe && !error; i++)
		error = add_unit(i);
	return error;
}
