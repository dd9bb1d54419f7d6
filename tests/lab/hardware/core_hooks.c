// SPDX-License-Identifier: GPL-2.0-only
/* Counts the drivers' truncations, and starts rings at positions that would take hours to reach. */
#define DEFINES_CORE_HOOKS
#include "core_hooks.h"
#include "lab.h"
#include "linux/kernel/events/internal.h"

static unsigned long start_position;
module_param(start_position, ulong, 0644);
MODULE_PARM_DESC(start_position, "Where a new ring's head and tail start");

static void move_new_ring(struct perf_event *event, struct mm_struct *mm)
{
	struct perf_buffer *ring = rcu_dereference_raw(event->rb);

	if (!start_position || !rb_has_aux(ring) || ring->aux_head || ring->aux_overwrite)
		return;
	ring->aux_head = ring->user_page->aux_head = ring->user_page->aux_tail = start_position;
	ring->aux_wakeup = rounddown(start_position, ring->aux_watermark);
}

int lab_pmu_register(struct pmu *pmu, const char *name, int type)
{
	pmu->event_mapped = move_new_ring;
	/* Upstream, the PT driver is never a module. */
	pmu->module = pmu->module ?: THIS_MODULE;
	return perf_pmu_register(pmu, name, type);
}
EXPORT_SYMBOL_GPL(lab_pmu_register);

void lab_aux_output_end(struct perf_output_handle *handle, unsigned long size)
{
	if (handle->aux_flags & PERF_AUX_FLAG_TRUNCATED)
		atomic64_inc(&lab_counters.truncations);
	perf_aux_output_end(handle, size);
}
EXPORT_SYMBOL_GPL(lab_aux_output_end);
