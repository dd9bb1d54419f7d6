/* COUNT processes each work for a millisecond and sleep for about one, ROUNDS times. */
#include <sys/wait.h>
#include "work.h"

WORK(between_naps)

int main(int argc, char **argv)
{
	long count = number(argc, argv, 1, "COUNT ROUNDS"), rounds = number(argc, argv, 2, "COUNT ROUNDS");

	while (--count > 0 && fork())
		;
	while (rounds--) {
		between_naps(1);
		usleep(1000 + 100 * count);
	}
	while (wait(NULL) > 0)
		;
	return 0;
}
