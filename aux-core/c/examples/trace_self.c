/*
 * Traces its own loop with Intel PT, and writes the trace to standard output.
 * With the argument `last` the ring is overwritten, and only what it holds at the end is written.
 */
#include <err.h>
#include <linux/perf_event.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "auxcore.h"

#define TRACE_BRANCHES 0x2001

static unsigned number_in(const char *path)
{
	FILE *file = fopen(path, "r");
	unsigned number;

	if (!file || fscanf(file, "%u", &number) != 1)
		err(1, "cannot read %s", path);
	fclose(file);
	return number;
}

static AuxPlan plan_rings(void)
{
	struct rlimit memlock;
	AuxPlan plan = { 0 };

	getrlimit(RLIMIT_MEMLOCK, &memlock);
	AuxMachine machine = {
		.page_bytes = getpagesize(),
		.cpus = sysconf(_SC_NPROCESSORS_ONLN),
		.mlock_kb = number_in("/proc/sys/kernel/perf_event_mlock_kb"),
		.memlock_bytes = memlock.rlim_cur == RLIM_INFINITY ? UINT64_MAX : memlock.rlim_cur,
	};
	if (aux_plan(&machine, AUX_DRIVER_INTEL_PT, 1, 16 << 10, 60 << 10, &plan) != AUX_STATUS_OK)
		errx(1, "the rings need `ulimit -l %llu`", (unsigned long long)plan.needed_memlock_bytes >> 10);
	return plan;
}

static void *map(int event, size_t offset, size_t len, int access)
{
	void *memory = mmap(NULL, len, access, MAP_SHARED, event, offset);

	if (memory == MAP_FAILED)
		err(1, "cannot map a ring");
	return memory;
}

static void trace_some_work(int event)
{
	if (ioctl(event, PERF_EVENT_IOC_ENABLE, 0))
		err(1, "cannot enable tracing");
	for (volatile int turn = 0; turn < 100000; turn++)
		;
	if (ioctl(event, PERF_EVENT_IOC_DISABLE, 0))
		err(1, "cannot disable tracing");
}

static void save(const AuxTrace *trace)
{
	for (int part = 0; part < 2; part++)
		if (fwrite(trace->bytes[part], 1, trace->len[part], stdout) != trace->len[part] || fflush(stdout))
			err(1, "cannot write the trace");
}

/* Returns how many takes were not whole. */
static int stream(int event, void *page, void *ring)
{
	AuxReader reader;
	AuxTrace trace;
	int incomplete = 0;

	if (aux_reader_init(&reader, AUX_DRIVER_INTEL_PT, page, ring) != AUX_STATUS_OK)
		errx(1, "these are no rings");
	for (int run = 0; run < 50; run++) {
		trace_some_work(event);
		aux_reader_disabled(&reader);
		if (aux_reader_take(&reader, &trace) != AUX_STATUS_OK)
			errx(1, "the kernel published an impossible head");
		save(&trace);
		incomplete += !trace.is_whole;
		/* To restart it: the event is off already, and the next run enables it. */
		if (aux_reader_release(&reader))
			aux_reader_disabled(&reader);
	}
	return incomplete;
}

static int keep_the_last(int event, struct perf_event_mmap_page *page, void *ring)
{
	AuxSnapshots snapshots;
	AuxTrace trace;

	aux_snapshots_init(&snapshots, AUX_DRIVER_INTEL_PT);
	for (int run = 0; run < 50; run++)
		trace_some_work(event);
	if (aux_snapshots_take(&snapshots, page->aux_head, ring, page->aux_size, SIZE_MAX, &trace) != AUX_STATUS_OK)
		errx(1, "this is no ring");
	save(&trace);
	return !trace.is_whole;
}

int main(int argc, char **argv)
{
	bool overwrite = argc > 1 && !strcmp(argv[1], "last");
	AuxPlan plan = plan_rings();
	struct perf_event_attr attr = {
		.type = number_in("/sys/bus/event_source/devices/intel_pt/type"),
		.size = sizeof(attr),
		.config = TRACE_BRANCHES,
		.disabled = 1,
		.exclude_kernel = 1,
		.aux_watermark = plan.watermark_bytes,
	};
	int event = syscall(SYS_perf_event_open, &attr, 0, -1, -1, PERF_FLAG_FD_CLOEXEC);

	if (event < 0)
		err(1, "cannot open intel_pt");
	size_t first_bytes = getpagesize() + plan.data_bytes;
	struct perf_event_mmap_page *page = map(event, 0, first_bytes, PROT_READ | PROT_WRITE);

	page->aux_offset = first_bytes;
	page->aux_size = plan.aux_bytes;
	void *ring = map(event, first_bytes, plan.aux_bytes, overwrite ? PROT_READ : PROT_READ | PROT_WRITE);

	fprintf(stderr, "%d incomplete\n", overwrite ? keep_the_last(event, page, ring) : stream(event, page, ring));
	return 0;
}
