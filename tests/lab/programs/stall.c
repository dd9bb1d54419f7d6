/* Slow storage: copies its input to its output, and sleeps MS milliseconds after every KIB. */
#include <unistd.h>
#include "work.h"

int main(int argc, char **argv)
{
	static char piece[1 << 16];
	long stretch = number(argc, argv, 1, "KIB MS") * 1024, left = stretch;
	long milliseconds = number(argc, argv, 2, "KIB MS");
	ssize_t got;

	while ((got = read(0, piece, sizeof(piece))) > 0) {
		if (write(1, piece, got) != got)
			err(1, "write");
		left -= got;
		if (left <= 0) {
			usleep(milliseconds * 1000);
			left += stretch;
		}
	}
	return got < 0;
}
