// SPDX-License-Identifier: GPL-2.0-only
/* How the TRBE and SPE drivers choose where a segment must end. */
#include "arm.h"

static void pad(struct lab_cpu *cpu, const struct lab_limit_rules *rules, size_t len)
{
	if (!len)
		return;
	memset(cpu->ring->bytes + head_offset(cpu), rules->pad, len);
	smp_wmb();
	perf_aux_output_skip(&cpu->handle, len);
}

/* The bytes from an aligned head to the nearest of the ring's end, the tail and the wakeup. */
static size_t run_length(struct lab_cpu *cpu, const struct lab_limit_rules *rules)
{
	struct perf_output_handle *handle = &cpu->handle;
	size_t head, to_wakeup, limit = cpu->ring->size;

	pad(cpu, rules, min(-handle->head & (rules->alignment - 1), handle->size));
	head = head_offset(cpu);
	to_wakeup = handle->wakeup - handle->head;
	if (head + handle->size < limit)
		limit = round_down(head + handle->size, PAGE_SIZE);
	if (to_wakeup < handle->size)
		limit = min(limit, round_up(head + to_wakeup, PAGE_SIZE));
	if (limit > head)
		return limit - head;
	pad(cpu, rules, handle->size);
	return 0;
}

/* Sets stop_at, or ends the segment as truncated when there is no room. */
void lab_limit_set(struct lab_cpu *cpu, const struct lab_limit_rules *rules)
{
	size_t len = run_length(cpu, rules);
	unsigned int tries = rules->tries;

	while (len && len < rules->minimum && --tries) {
		pad(cpu, rules, len);
		len = run_length(cpu, rules);
	}
	cpu->stop_at = len;
	if (!len) {
		perf_aux_output_flag(&cpu->handle, PERF_AUX_FLAG_TRUNCATED);
		lab_end(cpu, 0);
	}
}
