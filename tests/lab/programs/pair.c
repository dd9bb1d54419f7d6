/* A thread on each of two CPUs works and sleeps in step with the other, ROUNDS times. */
#include <pthread.h>
#include <sched.h>
#include "work.h"

#define ROUND_NANOS 4000000L

static long rounds, start;

static long now(void)
{
	struct timespec time;

	clock_gettime(CLOCK_MONOTONIC, &time);
	return time.tv_sec * 1000000000L + time.tv_nsec;
}

__attribute__((noipa)) void *in_step(void *cpu)
{
	cpu_set_t cpus;

	CPU_ZERO(&cpus);
	CPU_SET((long)cpu, &cpus);
	/* Where that CPU is missing, they share one. */
	sched_setaffinity(0, sizeof(cpus), &cpus);
	for (long round = 1; round <= rounds; round++) {
		long wake = start + round * ROUND_NANOS;

		do
			burn();
		while (now() < wake - ROUND_NANOS / 2);
		clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME,
				&(struct timespec){ wake / 1000000000L, wake % 1000000000L }, NULL);
	}
	return NULL;
}

int main(int argc, char **argv)
{
	pthread_t other;

	rounds = number(argc, argv, 1, "ROUNDS");
	start = now();
	if (pthread_create(&other, NULL, in_step, (void *)1))
		errx(1, "cannot start a thread");
	in_step(NULL);
	return pthread_join(other, NULL);
}
