/* Runs in_thread on COUNT threads at once; as the first ends, in_late_thread starts on another. */
#include <pthread.h>
#include "work.h"

WORK(in_thread)
WORK(in_late_thread)

static long milliseconds;

static void *run(void *late)
{
	(late ? in_late_thread : in_thread)(milliseconds);
	return NULL;
}

static pthread_t start(void *late)
{
	pthread_t thread;

	if (pthread_create(&thread, NULL, run, late))
		errx(1, "cannot start a thread");
	return thread;
}

int main(int argc, char **argv)
{
	long count = number(argc, argv, 1, "COUNT MS");
	pthread_t first;

	milliseconds = number(argc, argv, 2, "COUNT MS");
	first = start(NULL);
	while (--count > 0)
		start(NULL);
	pthread_join(first, NULL);
	start("late");
	pthread_exit(NULL);
}
