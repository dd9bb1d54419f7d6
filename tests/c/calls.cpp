// The C library in plain memory: the planner's answers, a take across the wrap, and bad arguments.
#include <cassert>
#include <linux/perf_event.h>

#include "auxcore.h"

static void plans()
{
	const AuxMachine machine = { 4096, 8, 516, 64 << 20, 0 };
	AuxPlan plan;

	assert(aux_plan(&machine, AUX_DRIVER_INTEL_PT, 8, 4 << 20, 3 << 20, &plan) == AUX_STATUS_OK);
	assert(plan.aux_bytes == 4 << 20 && plan.watermark_bytes == 1 << 20 && plan.needed_memlock_bytes == 0);
	assert(aux_plan(&machine, AUX_DRIVER_INTEL_PT, 8, 4 << 20, 8 << 20, &plan) == AUX_STATUS_DOES_NOT_FIT);
	assert(plan.largest_aux_bytes == 4 << 20 && plan.needed_memlock_bytes == 92 << 20);
	assert(aux_plan(&machine, AUX_DRIVER_TRBE, 1, 0, 0, &plan) == AUX_STATUS_OK);
	assert(plan.data_bytes == 4096 && plan.aux_bytes == 32 << 10 && plan.watermark_bytes == 8 << 10);
	assert(aux_plan(&machine, 99, 1, 0, 0, &plan) == AUX_STATUS_BAD_ARGUMENT);
	assert(aux_plan(&machine, AUX_DRIVER_SPE, 1, 0, UINT64_MAX, &plan) == AUX_STATUS_BAD_ARGUMENT);
	assert(aux_plan(nullptr, AUX_DRIVER_SPE, 1, 0, 0, &plan) == AUX_STATUS_BAD_ARGUMENT);
}

static void takes()
{
	static union {
		perf_event_mmap_page page;
		uint8_t bytes[8192];
	} mapping;
	static uint8_t ring[8192];
	perf_event_mmap_page &page = mapping.page;
	AuxReader reader;
	AuxTrace trace;

	assert(aux_reader_init(&reader, AUX_DRIVER_SPE, &page, ring) == AUX_STATUS_BAD_ARGUMENT);
	page.data_offset = page.data_size = 4096;
	page.aux_size = sizeof(ring);
	page.aux_tail = 8000;
	page.aux_head = 8300;
	assert(aux_reader_init(&reader, AUX_DRIVER_SPE, &page, ring) == AUX_STATUS_OK);
	assert(aux_reader_take(&reader, &trace) == AUX_STATUS_OK && trace.is_whole);
	assert(trace.bytes[0] == ring + 8000 && trace.len[0] == 192 && trace.bytes[1] == ring && trace.len[1] == 108);

	// What arrives during a take is not released with it.
	page.aux_head = 8400;
	assert(!aux_reader_release(&reader) && page.aux_tail == 8300);

	page.aux_head = 8300 + sizeof(ring);
	assert(aux_reader_take(&reader, &trace) == AUX_STATUS_OK && !trace.is_whole);
	assert(trace.len[0] + trace.len[1] == sizeof(ring) && aux_reader_release(&reader));

	page.aux_head += 1 << 20;
	assert(aux_reader_take(&reader, &trace) == AUX_STATUS_OVERRUN && page.aux_tail == page.aux_head);
}

int main()
{
	plans();
	takes();
}
