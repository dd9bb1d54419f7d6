/*
 * Two threads pass REQUESTS requests to handle, from two places. Number ODD takes the slow path for MS
 * milliseconds, three calls deep; with an MS of 0 it never returns. Each hundredth leaves by longjmp.
 */
#include <pthread.h>
#include <setjmp.h>
#include "work.h"

WORK(slow_path)

static long requests, odd, milliseconds, next;
static __thread jmp_buf refusal;

__attribute__((noipa)) long handle(long request, long depth)
{
	burn_turns(5000);
	if (request == odd && depth < 3)
		return handle(request, depth + 1) + 1;
	if (request == odd)
		slow_path(milliseconds ?: 5);
	if (request == odd && !milliseconds)
		pause();
	if (request != odd && request % 100 == 99)
		longjmp(refusal, 1);
	return 0;
}

static void *serve(void *unused)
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
	return 0;
}
