/* Runs alpha, beta and delta in turn, for MS milliseconds of CPU time each. */
#include "work.h"

WORK(alpha)
WORK(beta)
WORK(delta)

int main(int argc, char **argv)
{
	long milliseconds = number(argc, argv, 1, "MS");

	alpha(milliseconds);
	beta(milliseconds);
	delta(milliseconds);
	return 0;
}
