// SPDX-License-Identifier: GPL-2.0-only
/* cs_etm: a tracer on each CPU, and the choice of a sink for it. */
#include <linux/stringhash.h>
#include "arm.h"

#define MAX_CPUS 8
/* The one configuration that a kernel loads by itself. */
#define AUTOFDO_ID 0xa7c3dddd

static char *sink = "trbe";
module_param(sink, charp, 0444);
MODULE_PARM_DESC(sink, "trbe (beside an ETR), etr, none, or off for no cs_etm at all");

static char *tracers[MAX_CPUS];
module_param_array(tracers, charp, NULL, 0444);
MODULE_PARM_DESC(tracers, "Each CPU's tracer: ete, etm4, etm3 (which emits nothing) or none");

static unsigned long cut_off;
module_param_named(unreachable, cut_off, ulong, 0444);
MODULE_PARM_DESC(unreachable, "A mask of the CPUs that have no path to any sink");

static u8 first_trace_id = 0x10;
module_param(first_trace_id, byte, 0444);
MODULE_PARM_DESC(first_trace_id, "CPU 0's trace id; each later CPU's is 2 more");

static int trace_ids = 111;
module_param(trace_ids, int, 0444);
MODULE_PARM_DESC(trace_ids, "How many there are; a ring takes one for each CPU that it traces");
static atomic_t trace_ids_taken;

static const struct lab_text formats[] = {
	{ "format/preset", "config:0-3" },
	{ "format/branch_broadcast", "config:8" },
	{ "format/cycacc", "config:12" },
	{ "format/contextid", "config:14" },
	{ "format/contextid1", "config:14" },
	{ "format/contextid2", "config:15" },
	{ "format/timestamp", "config:28" },
	{ "format/retstack", "config:29" },
	{ "format/sinkid", "config2:0-31" },
	{ "format/configid", "config2:32-63" },
	{ "format/cc_threshold", "config3:0-11" },
	{ "events/autofdo", "configid=" __stringify(AUTOFDO_ID) },
};

static const struct tracer {
	const char *name;
	struct lab_text registers[7];
} kinds[] = {
	{ "ete", {
		{ "trcidr/trcidr0", "0x2801cea1" },
		{ "trcidr/trcidr1", "0x4100fff0" },
		{ "trcidr/trcidr2", "0x1088" },
		{ "trcidr/trcidr8", "0x0" },
		{ "mgmt/trcauthstatus", "0x88" },
		{ "mgmt/trcdevarch", "0x47705a13" },
		{ "ts_source", "1" },
	} },
	{ "etm4", {
		{ "trcidr/trcidr0", "0x28000ea1" },
		{ "trcidr/trcidr1", "0x4100f403" },
		{ "trcidr/trcidr2", "0x488" },
		{ "trcidr/trcidr8", "0x0" },
		{ "mgmt/trcauthstatus", "0xcc" },
		{ "mgmt/trcdevarch", "0x47704a13" },
	} },
	{ "etm3", {
		{ "mgmt/etmccer", "0x344008f2" },
		{ "mgmt/etmidr", "0x410cf250" },
	} },
	{ "none" },
};
#define ETE (&kinds[0])
#define ETM4 (&kinds[1])
#define ETM3 (&kinds[2])
#define NO_TRACER (&kinds[3])

static struct {
	const struct tracer *tracer;
	u32 trbe_id;	/* 0 where there is no TRBE */
} cores[MAX_CPUS];
static u32 etr_id;

static u8 trace_id(void)
{
	return first_trace_id + 2 * smp_processor_id();
}

static int check(struct perf_event *event)
{
	return 0;
}

static int check_filters(struct list_head *filters)
{
	struct perf_addr_filter *filter;
	int ranges = 0, addresses = 0;

	list_for_each_entry(filter, filters, entry) {
		if (filter->size && filter->action != PERF_ADDR_FILTER_ACTION_FILTER)
			return -EOPNOTSUPP;
		ranges += !!filter->size;
		addresses += !filter->size;
	}
	return (ranges && addresses) || ranges + addresses > LAB_MAX_FILTERS ? -EOPNOTSUPP : 0;
}

/* The sink with the id `wanted`, or the default for 0, if this CPU has a path to it. */
static const struct lab_sink *sink_for(int cpu, u32 wanted)
{
	if (cores[cpu].tracer == NO_TRACER || cut_off & BIT(cpu))
		return NULL;
	if (cores[cpu].trbe_id && (!wanted || wanted == cores[cpu].trbe_id))
		return &lab_trbe;
	return etr_id && (!wanted || wanted == etr_id) ? &lab_etr : NULL;
}

static void free_ring(void *data)
{
	struct lab_ring *ring = data;

	atomic_sub(hweight_long(ring->traced_cpus), &trace_ids_taken);
	lab_ring_free(ring);
}

/* A per-thread event keeps the CPUs whose sinks are of one kind, and is silent on the rest. */
static void *setup(struct perf_event *event, void **pages, int nr_pages, bool snapshot)
{
	const struct lab_sink *chosen = NULL, *found;
	u32 configuration = event->attr.config2 >> 32;
	unsigned long traced_cpus = 0;
	struct lab_ring *ring;
	int cpu;

	for_each_present_cpu(cpu) {
		found = event->cpu < 0 || event->cpu == cpu ? sink_for(cpu, event->attr.config2) : NULL;
		chosen = chosen ?: found;
		if (found && found == chosen)
			traced_cpus |= BIT(cpu);
	}
	if (!chosen || nr_pages < chosen->min_pages || (configuration && configuration != AUTOFDO_ID))
		return NULL;
	ring = lab_ring_setup(event, pages, nr_pages, snapshot);
	if (!ring)
		return NULL;
	ring->sink = chosen;
	ring->traced_cpus = traced_cpus;
	ring->owner = task_pid_nr(event->owner ?: current);
	lab_root(event)->block_size = chosen->framed ? ETM_FRAMED_BLOCK : ETM_RAW_BLOCK;
	if (atomic_add_return(hweight_long(traced_cpus), &trace_ids_taken) <= trace_ids)
		return ring;
	free_ring(ring);
	return NULL;
}

static bool is_traced(struct lab_cpu *cpu)
{
	return cpu->ring->traced_cpus & BIT(smp_processor_id());
}

static void begin(struct lab_cpu *cpu)
{
	int here = smp_processor_id();
	u64 sink_id;

	if (!lab_begin(cpu) || !is_traced(cpu))
		return;
	cpu->ring->sink->enable(cpu);
	if (!cpu->ring || test_and_set_bit(here, &cpu->ring->announced_cpus))
		return;
	sink_id = cpu->ring->sink == &lab_etr ? etr_id : cores[here].trbe_id;
	/* Version 0.1 of the record, which adds the sink. */
	perf_report_aux_output_id(cpu->event, BIT_ULL(56) | sink_id << 8 | trace_id());
}

static void end(struct lab_cpu *cpu)
{
	if (is_traced(cpu))
		cpu->ring->sink->end(cpu);
	else
		lab_end(cpu, 0);
}

static size_t write(struct lab_cpu *cpu, const u8 *bytes, size_t len)
{
	if (!is_traced(cpu) || cores[smp_processor_id()].tracer == ETM3)
		return 0;
	return cpu->ring->sink->write(cpu, bytes, len);
}

static void encode(struct lab_cpu *cpu, const struct lab_block *block, u8 *out)
{
	bool framed = cpu->ring->sink->framed;
	u8 packets[ETM_RAW_BLOCK];

	lab_etm_packets(cpu->event->attr.config, block, framed ? packets : out);
	if (framed)
		lab_etm_frames(trace_id(), packets, out);
}

static struct lab_producer etm = {
	.pmu = {
		.nr_addr_filters = LAB_MAX_FILTERS,
		.addr_filters_validate = check_filters,
		.setup_aux = setup,
		.free_aux = free_ring,
	},
	.block_size = ETM_RAW_BLOCK,
	.check = check,
	.begin = begin,
	.end = end,
	.encode = encode,
	.write = write,
};

static int add_sink(const char *name, u32 *id)
{
	char path[32];

	*id = hashlen_hash(hashlen_string(NULL, name));
	snprintf(path, sizeof(path), "sinks/%s", name);
	return lab_file(&etm, path, "0x%x", *id);
}

static int add_core(int cpu, bool with_trbe)
{
	const struct tracer *tracer = tracers[cpu] ? kinds : with_trbe ? ETE : ETM4;
	const struct lab_text *file;
	char path[48];
	int error = 0;

	while (tracers[cpu] && strcmp(tracer->name, tracers[cpu])) {
		if (tracer++ == NO_TRACER)
			return -EINVAL;
	}
	cores[cpu].tracer = tracer;
	if (tracer == NO_TRACER)
		return 0;
	for (file = tracer->registers; file < tracer->registers + ARRAY_SIZE(tracer->registers); file++) {
		snprintf(path, sizeof(path), "cpu%d/%s", cpu, file->path ?: "");
		if (file->path)
			error = error ?: lab_file(&etm, path, "%s", file->text);
	}
	snprintf(path, sizeof(path), "trbe%d", cpu);
	if (with_trbe && tracer == ETE)
		error = error ?: add_sink(path, &cores[cpu].trbe_id);
	return error;
}

int lab_etm_init(void)
{
	static const char *const choices[] = { "trbe", "etr", "none", "off" };
	enum { TRBE, ETR, NONE, OFF };
	int choice = match_string(choices, ARRAY_SIZE(choices), sink), cpu, error;

	if (choice < 0 || nr_cpu_ids > MAX_CPUS)
		return -EINVAL;
	if (choice == OFF)
		return 0;
	error = lab_register(&etm, "cs_etm") ?: lab_files(&etm, formats, ARRAY_SIZE(formats));
	for_each_present_cpu(cpu)
		error = error ?: add_core(cpu, choice == TRBE);
	if (choice != NONE)
		error = error ?: lab_etr_init() ?: add_sink("tmc_etr0", &etr_id);
	return error;
}
