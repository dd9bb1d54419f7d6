/* Named functions that burn a given amount of their thread's CPU time. */
#include <err.h>
#include <stdlib.h>
#include <time.h>

static inline long cpu_microseconds(void)
{
	struct timespec now;

	clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
	return now.tv_sec * 1000000 + now.tv_nsec / 1000;
}

/* Time that the host stole counts for little, so the function still sees its ticks. */
static inline long microseconds_since(long *last)
{
	long now = cpu_microseconds(), passed = now - *last;

	*last = now;
	return passed < 250 ? passed : 250;
}

#define WORK(name)							\
	__attribute__((noipa)) void name(long milliseconds)		\
	{								\
		long last = cpu_microseconds();				\
		for (long left = milliseconds * 1000; left > 0;) {	\
			for (volatile int i = 0; i < 10000; i++)	\
				;					\
			left -= microseconds_since(&last);		\
		}							\
	}

static inline long number(int argc, char **argv, int index, const char *usage)
{
	char *end;
	long value = index < argc ? strtol(argv[index], &end, 10) : -1;

	if (value < 0 || *end)
		errx(2, "usage: %s %s", argv[0], usage);
	return value;
}
