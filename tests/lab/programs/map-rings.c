/*
 * Asks the kernel itself whether rings map for an unprivileged user. Run as root.
 * Each input line is "MLOCK_KB MEMLOCK_BYTES RINGS DATA_PAGES AUX_PAGES"; each
 * output line is the errno of the first mmap that failed, or 0.
 */
#include <err.h>
#include <errno.h>
#include <linux/perf_event.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <pthread.h>
#include <unistd.h>

#define MAX_RINGS 8
#define USER 1000

static int events[MAX_RINGS];
static pthread_barrier_t opened;

/* The PMU is exclusive, so each event needs a task of its own. */
static void *open_event(void *slot)
{
	struct perf_event_attr attr = { .size = sizeof(attr), .disabled = 1 };
	FILE *type = fopen("/sys/bus/event_source/devices/intel_pt/type", "r");

	if (!type || fscanf(type, "%u", &attr.type) != 1)
		errx(1, "no intel_pt");
	*(int *)slot = syscall(SYS_perf_event_open, &attr, 0, -1, -1, 0);
	if (*(int *)slot < 0)
		err(1, "perf_event_open");
	pthread_barrier_wait(&opened);
	for (;;)
		pause();
}

/* Only this thread changes user, which is all that mmap looks at. */
static void become(uid_t effective)
{
	if (syscall(SYS_setresuid, USER, effective, 0))
		err(1, "setresuid");
}

static void set_limits(long mlock_kb, rlim_t memlock)
{
	struct rlimit limit = { memlock, RLIM_INFINITY };
	FILE *sysctl;

	become(0);
	sysctl = fopen("/proc/sys/kernel/perf_event_mlock_kb", "w");
	if (!sysctl || fprintf(sysctl, "%ld\n", mlock_kb) < 0 || fclose(sysctl))
		err(1, "perf_event_mlock_kb");
	if (setrlimit(RLIMIT_MEMLOCK, &limit))
		err(1, "setrlimit");
	become(USER);
}

/* Holds each ring while it maps the rest. */
static int map(int rings, size_t data, size_t aux)
{
	struct perf_event_mmap_page *page;
	void *trace;
	int error;

	if (!rings)
		return 0;
	page = mmap(NULL, data, PROT_READ | PROT_WRITE, MAP_SHARED, events[rings - 1], 0);
	if (page == MAP_FAILED)
		return errno;
	page->aux_offset = data;
	page->aux_size = aux;
	trace = mmap(NULL, aux, PROT_READ | PROT_WRITE, MAP_SHARED, events[rings - 1], data);
	error = trace == MAP_FAILED ? errno : map(rings - 1, data, aux);
	if (trace != MAP_FAILED)
		munmap(trace, aux);
	munmap(page, data);
	return error;
}

int main(void)
{
	size_t page = getpagesize(), data, aux;
	unsigned long memlock;
	pthread_t thread;
	long mlock_kb;
	int rings;

	pthread_barrier_init(&opened, NULL, MAX_RINGS + 1);
	for (rings = 0; rings < MAX_RINGS; rings++) {
		if (pthread_create(&thread, NULL, open_event, &events[rings]))
			errx(1, "cannot start a thread");
	}
	pthread_barrier_wait(&opened);

	while (scanf("%ld %lu %d %zu %zu", &mlock_kb, &memlock, &rings, &data, &aux) == 5) {
		if (rings < 1 || rings > MAX_RINGS)
			errx(2, "RINGS must be from 1 to %d", MAX_RINGS);
		set_limits(mlock_kb, memlock);
		printf("%d\n", map(rings, (1 + data) * page, aux * page));
	}
	return 0;
}
