/*
 * Copies the hardware's counters to the file `calm`. Then works on each CPU until it is traced
 * there, or TRIES times, with a sleep between them.
 */
#include <sched.h>
#include <stdio.h>
#include <string.h>
#include "work.h"

WORK(at_last)

static char text[512];

static long traced_ticks(int cpu)
{
	FILE *counters = fopen("/sys/module/aux_lab/parameters/counters", "r");
	char *line = text;
	long ticks;

	if (!counters)
		err(1, "reading the counters");
	text[fread(text, 1, sizeof(text) - 1, counters)] = 0;
	fclose(counters);
	for (int row = 0; line && row <= cpu; row++)
		line = strstr(line + 1, "cpu ");
	if (!line || sscanf(line, "cpu %*d %ld", &ticks) != 1)
		errx(1, "CPU %d has no counters", cpu);
	return ticks;
}

int main(int argc, char **argv)
{
	long tries = number(argc, argv, 1, "TRIES");
	FILE *calm = fopen("calm", "w");

	traced_ticks(0);
	if (!calm || fputs(text, calm) < 0 || fclose(calm))
		err(1, "calm");
	for (int wanted = 0; wanted < 2; wanted++) {
		cpu_set_t cpus;

		CPU_ZERO(&cpus);
		CPU_SET(wanted, &cpus);
		sched_setaffinity(0, sizeof(cpus), &cpus);
		int cpu = sched_getcpu();
		long before = traced_ticks(cpu);

		for (long left = tries; at_last(1), traced_ticks(cpu) == before && --left;)
			usleep(20000);
	}
	return 0;
}
