/* Makes COUNT sideband records by mapping code, then runs after_churn and fails. */
#include <sys/mman.h>
#include "work.h"

WORK(after_churn)

int main(int argc, char **argv)
{
	void *page = NULL;

	for (long left = number(argc, argv, 1, "COUNT"); left; left--) {
		page = mmap(page, 1, PROT_READ | PROT_EXEC,
			    MAP_PRIVATE | MAP_ANONYMOUS | (page ? MAP_FIXED : 0), -1, 0);
		if (page == MAP_FAILED)
			err(2, "mmap");
	}
	after_churn(10);
	return 1;
}
