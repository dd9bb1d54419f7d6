/* Runs healthy for MS milliseconds, then dies of SIGSEGV in doomed. */
#include "work.h"

WORK(healthy)

__attribute__((noipa)) void doomed(volatile int *nowhere)
{
	*nowhere = 1;
}

int main(int argc, char **argv)
{
	healthy(number(argc, argv, 1, "MS"));
	doomed(NULL);
	return 0;
}
