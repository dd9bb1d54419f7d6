/* Like spin, but no workload: the hardware does not count its time as untraced. */
#include <limits.h>
#define WORKLOAD_MARK 0
#include "work.h"

WORK(next_door)

int main(int argc, char **argv)
{
	next_door(argc > 1 ? number(argc, argv, 1, "[MS]") : INT_MAX);
	return 0;
}
