/*
 * Waits for the file GATE. Then a new thread prints its id, and CALLS times works for US microseconds
 * and calls rare. It works on afterwards. At last the first thread loads zlib, and calls it at once.
 * At the 100th call and the last, the thread prints how many KiB of its own memory its parent has.
 */
#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>
#include "work.h"

WORK(afterwards)

static long calls, microseconds;

__attribute__((noipa)) void beforehand(void)
{
	burn_turns(500 * microseconds + 1);
}

__attribute__((noipa)) void rare(void)
{
	burn_turns(1);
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
		beforehand();
		rare();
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
	pthread_create(&thread, NULL, run, NULL);
	pthread_join(thread, NULL);

	void *zlib = dlopen("libz.so.1", RTLD_NOW);
	const char *(*version)(void) = zlib ? dlsym(zlib, "zlibVersion") : NULL;

	return !version || !version();
}
