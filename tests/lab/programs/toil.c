/*
 * A fixed amount of work, MS milliseconds in all, shared among COUNT threads that make no system call.
 *
 * Work is counted in time spent running, and not in instructions: the emulated hardware takes most
 * of the CPU from a traced task, so an untraced one would get through many times as much.
 */
#include <pthread.h>
#include "work.h"

#define MOST_THREADS 1024
/* A longer step has had a context switch in it, and does not count. */
#define LONGEST_STEP_NS 70000

static long share_ns;

static long now(void)
{
	struct timespec time;

	clock_gettime(CLOCK_MONOTONIC, &time);
	return time.tv_sec * 1000000000 + time.tv_nsec;
}

__attribute__((noipa)) void *toiling(void *unused)
{
	for (long left = share_ns, last = now(), step; left > 0; last += step) {
		burn_turns(30);
		step = now() - last;
		left -= step <= LONGEST_STEP_NS ? step : 0;
	}
	return unused;
}

int main(int argc, char **argv)
{
	static pthread_t threads[MOST_THREADS];
	long count = number(argc, argv, 1, "COUNT MS");

	if (count < 1 || count > MOST_THREADS)
		errx(2, "COUNT is from 1 to %d", MOST_THREADS);
	share_ns = number(argc, argv, 2, "COUNT MS") * 1000000 / count;
	if (count == 1)
		return toiling(NULL) != NULL;
	for (long index = 0; index < count; index++) {
		if (pthread_create(&threads[index], NULL, toiling, NULL))
			errx(1, "cannot start a thread");
	}
	while (count--)
		pthread_join(threads[count], NULL);
	return 0;
}
