/*
 * Obeys a script on a CPU-wide event of the PMU TYPE, with a ring of BYTES and a WATERMARK.
 * Each line is "start 0", "stop 0", "feed BYTES" or "tail POSITION", and is answered by a line
 * with the ring's head, then the offset, size and flags of each new AUX record. Needs one CPU.
 */
#include <fcntl.h>
#include <linux/perf_event.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include "work.h"

#define USAGE "TYPE BYTES WATERMARK"
/* Enough that it never wraps. */
#define DATA_BYTES (1 << 20)

static void print_news(volatile struct perf_event_mmap_page *page)
{
	static __u64 seen;

	printf("%llu", page->aux_head);
	while (seen < page->data_head) {
		struct perf_event_header *header = (void *)page + page->data_offset + seen;
		__u64 *fields = (__u64 *)(header + 1);

		if (header->type == PERF_RECORD_AUX)
			printf(" %llu %llu %llu", fields[0], fields[1], fields[2]);
		seen += header->size;
	}
	putchar('\n');
}

int main(int argc, char **argv)
{
	/* Unless it is pinned, the kernel keeps retrying an event that could not start. */
	struct perf_event_attr attr = {
		.size = sizeof(attr), .disabled = 1, .pinned = 1, .exclude_kernel = 1, .sample_period = 4096,
		.type = number(argc, argv, 1, USAGE), .aux_watermark = number(argc, argv, 3, USAGE),
	};
	int event = syscall(SYS_perf_event_open, &attr, -1, 0, -1, 0);
	int feed = open("/sys/module/aux_lab/parameters/feed", O_WRONLY);
	size_t data = getpagesize() + DATA_BYTES;
	struct perf_event_mmap_page *page;
	unsigned long value;
	char verb[8];

	page = mmap(NULL, data, PROT_READ | PROT_WRITE, MAP_SHARED, event, 0);
	if (page == MAP_FAILED)
		err(1, "opening and mapping the event");
	page->aux_offset = data;
	page->aux_size = number(argc, argv, 2, USAGE);
	if (mmap(NULL, page->aux_size, PROT_READ | PROT_WRITE, MAP_SHARED, event, data) == MAP_FAILED)
		err(1, "mapping the ring");

	while (scanf("%7s %lu", verb, &value) == 2) {
		int result = 0;

		if (!strcmp(verb, "tail"))
			page->aux_tail = value;
		else if (!strcmp(verb, "feed"))
			result = dprintf(feed, "%lu", value);
		else
			result = ioctl(event, strcmp(verb, "start") ? PERF_EVENT_IOC_DISABLE : PERF_EVENT_IOC_ENABLE, 0);
		if (result < 0)
			err(1, "%s", verb);
		print_news(page);
	}
	return 0;
}
