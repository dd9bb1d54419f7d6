/* Never yields: runs spinning for MS milliseconds of CPU time, or until killed. */
#include <limits.h>
#include "work.h"

WORK(spinning)

int main(int argc, char **argv)
{
	spinning(argc > 1 ? number(argc, argv, 1, "[MS]") : INT_MAX);
	return 0;
}
