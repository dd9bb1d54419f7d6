/* Reads the clock, which is in the vDSO, for MS milliseconds of CPU time. */
#include "work.h"

int main(int argc, char **argv)
{
	long left = number(argc, argv, 1, "MS") * 1000, last = cpu_microseconds();
	int timer = start_beat();
	struct timespec now;

	for (; left > 0; left -= progress(timer, &last))
		for (int i = 0; i < 1000; i++)
			clock_gettime(CLOCK_MONOTONIC, &now);
	return 0;
}
