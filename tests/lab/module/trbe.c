// SPDX-License-Identifier: GPL-2.0-only
/* TRBE in fill mode: a CPU's raw trace goes straight into its ring. */
#include "arm.h"

static const struct lab_limit_rules rules = {
	.pad = 0x70, .alignment = 64, .minimum = 64, .tries = UINT_MAX,
};

static void enable(struct lab_cpu *cpu)
{
	perf_aux_output_flag(&cpu->handle, PERF_AUX_FLAG_CORESIGHT_FORMAT_RAW);
	if (cpu->ring->snapshot)
		cpu->stop_at = cpu->ring->size - head_offset(cpu);
	else
		lab_limit_set(cpu, &rules);
}

static void end(struct lab_cpu *cpu)
{
	if (cpu->ring->snapshot)
		cpu->handle.head += cpu->filled;
	lab_end(cpu, cpu->filled);
}

/* What comes while the interrupt is handled is lost: here, the rest of the block. */
static size_t write(struct lab_cpu *cpu, const u8 *bytes, size_t len)
{
	len = min(len, cpu->stop_at - cpu->filled);
	lab_ring_append(cpu, bytes, len);
	if (cpu->filled == cpu->stop_at) {
		atomic64_inc(&lab_counters.interrupts);
		perf_aux_output_flag(&cpu->handle, PERF_AUX_FLAG_COLLISION);
		end(cpu);
		if (lab_begin(cpu))
			enable(cpu);
	}
	return len;
}

const struct lab_sink lab_trbe = {
	.min_pages = 2,
	.enable = enable,
	.end = end,
	.write = write,
};
