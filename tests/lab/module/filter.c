// SPDX-License-Identifier: GPL-2.0-only
/* Address filters, applied to each sampled address. */
#include "lab.h"

/* A sample seldom lands on one given instruction, so an address stands for this many bytes. */
#define ADDRESS_REACH 448

void lab_filters_sync(struct perf_event *event)
{
	struct lab_event *state = event->pmu_private;
	struct perf_addr_filter *filter;
	int i = 0;

	list_for_each_entry(filter, &perf_event_addr_filters(event)->list, entry) {
		struct perf_addr_filter_range *range = &event->addr_filter_ranges[i];
		bool mapped = range->start || !filter->path.dentry;

		state->filters[i++] = (struct lab_filter){
			.start = range->start,
			.size = !mapped ? 0 : filter->size ? range->size : ADDRESS_REACH,
			.action = filter->action,
			.ranged = filter->size,
		};
		if (filter->action == PERF_ADDR_FILTER_ACTION_START)
			state->halted = true;
	}
	state->nr_filters = i;
}

void lab_filters_start(struct perf_event *event)
{
	struct lab_event *state = event->pmu_private;
	int i;

	perf_event_addr_filters_sync(event);
	/* PT's TraceStop lasts until the next start; ETM's state is saved with the task. */
	for (i = 0; i < state->nr_filters; i++) {
		if (state->filters[i].ranged)
			state->halted = false;
	}
}

bool lab_filters_pass(struct perf_event *event, unsigned long ip)
{
	struct lab_event *state = event->pmu_private;
	bool limited = false, inside = false;
	int i;

	for (i = 0; i < state->nr_filters; i++) {
		struct lab_filter *filter = &state->filters[i];
		bool hit = ip - filter->start < filter->size;

		if (filter->action == PERF_ADDR_FILTER_ACTION_FILTER) {
			limited = true;
			inside |= hit;
		} else if (hit) {
			state->halted = filter->action == PERF_ADDR_FILTER_ACTION_STOP;
		}
	}
	return !state->halted && (inside || !limited);
}
