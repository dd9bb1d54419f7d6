/*
 * Waits for the file GATE. Then a new thread prints its id, and CALLS times works for US microseconds
 * and calls rare. It works on afterwards. At last the first thread loads zlib, and calls it at once.
 * At the 100th call and the last, the thread prints how many KiB of its own memory its parent has.
 */
#include <dlfcn.h>
#include <linux/hw_breakpoint.h>
#include <linux/perf_event.h>
#include <pthread.h>
#include <stdio.h>
#include "work.h"

WORK(afterwards)

static long calls, microseconds;
static int witness;

ON_ITS_OWN_PAGE void beforehand(void)
{
	/* Only a counted CPU is sure to have a tick within some number of turns. */
	if (microseconds >= 1000)
		work_for(microseconds / 1000);
	else
		burn_turns(500 * microseconds + 1);
}

ON_ITS_OWN_PAGE void rare(void)
{
	burn_turns(1);
}

/*
 * QEMU's x86 passes over a breakpoint if an interrupt comes just there, as silicon does not.
 * So a breakpoint of our own counts the calls, and one that it has missed is made again.
 */
static void open_witness(void)
{
#ifdef __x86_64__
	struct perf_event_attr attr = {
		.type = PERF_TYPE_BREAKPOINT, .size = sizeof(attr), .inherit = 1, .exclude_kernel = 1,
		.bp_type = HW_BREAKPOINT_X, .bp_addr = (long)rare, .bp_len = sizeof(long),
	};

	witness = syscall(SYS_perf_event_open, &attr, 0, -1, -1, 0);
	if (witness < 0)
		err(1, "opening a breakpoint");
#endif
}

static int was_missed(long call)
{
	long seen;

	return witness && read(witness, &seen, sizeof(seen)) == sizeof(seen) && seen < call;
}

static void print_parents_memory(void)
{
	char line[128];
	long kib;

	snprintf(line, sizeof(line), "/proc/%d/status", getppid());
	FILE *status = fopen(line, "r");

	while (status && fgets(line, sizeof(line), status))
		if (sscanf(line, "RssAnon: %ld", &kib) == 1)
			printf("%ld\n", kib);
	if (status)
		fclose(status);
}

static void *run(void *unused)
{
	printf("%d\n", gettid());
	for (long call = 1; call <= calls; call++) {
		do {
			beforehand();
			rare();
		} while (was_missed(call));
		if (call == 100 || (call > 100 && call == calls))
			print_parents_memory();
	}
	afterwards(5);
	return unused;
}

int main(int argc, char **argv)
{
	pthread_t thread;

	calls = number(argc, argv, 1, "CALLS US [GATE]");
	microseconds = number(argc, argv, 2, "CALLS US [GATE]");
	while (argc > 3 && access(argv[3], F_OK))
		usleep(5000);
	open_witness();
	pthread_create(&thread, NULL, run, NULL);
	pthread_join(thread, NULL);

	void *zlib = dlopen("libz.so.1", RTLD_NOW);
	const char *(*version)(void) = zlib ? dlsym(zlib, "zlibVersion") : NULL;

	return !version || !version();
}
