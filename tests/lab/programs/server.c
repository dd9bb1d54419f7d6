/*
 * Two threads pass REQUESTS requests to handle, from two places. Number ODD takes the slow path for MS
 * milliseconds, three calls deep; with an MS of 0 it never returns. Each hundredth leaves by longjmp.
 * It prints how many nanoseconds the slow path took.
 */
#include <pthread.h>
#include <setjmp.h>
#include <stdio.h>
#include "work.h"

ON_ITS_OWN_PAGE WORK(slow_path)

static long requests, odd, milliseconds, next, took;
static __thread jmp_buf refusal;

INLINE long nanoseconds(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec * 1000000000 + now.tv_nsec;
}

ON_ITS_OWN_PAGE void fast_path(void)
{
	burn_turns(5000);
}

ON_ITS_OWN_PAGE long handle(long request, long depth)
{
	fast_path();
	if (request == odd && depth < 3)
		return handle(request, depth + 1) + 1;
	if (request == odd) {
		took = -nanoseconds();
		slow_path(milliseconds ?: 5);
		took += nanoseconds();
	}
	if (request == odd && !milliseconds)
		pause();
	if (request != odd && request % 100 == 99)
		longjmp(refusal, 1);
	return 0;
}

ON_ITS_OWN_PAGE static void *serve(void *unused)
{
	long request;

	setjmp(refusal);
	while ((request = __atomic_fetch_add(&next, 1, __ATOMIC_RELAXED)) < requests) {
		if (request % 2)
			handle(request, 0);
		else
			handle(request, 1);
		asm volatile("");
		if (request % 10 == 0)
			usleep(20);
	}
	return unused;
}

int main(int argc, char **argv)
{
	pthread_t threads[2];

	requests = number(argc, argv, 1, "REQUESTS ODD MS");
	odd = number(argc, argv, 2, "REQUESTS ODD MS");
	milliseconds = number(argc, argv, 3, "REQUESTS ODD MS");
	for (int i = 0; i < 2; i++)
		pthread_create(&threads[i], NULL, serve, NULL);
	for (int i = 0; i < 2; i++)
		pthread_join(threads[i], NULL);
	printf("%ld\n", took);
	return 0;
}
