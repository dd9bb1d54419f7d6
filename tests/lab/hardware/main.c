// SPDX-License-Identifier: GPL-2.0-only
#include "lab.h"

static int __init lab_init(void)
{
	int error = num_possible_cpus() > LAB_CPUS ? -EINVAL : lab_source_init();

	if (error)
		return error;
	error = lab_units_init();
	if (!error) {
		error = lab_clock_init();
		if (error)
			lab_units_exit();
	}
	if (error)
		lab_source_exit();
	return error;
}
module_init(lab_init);

static void __exit lab_exit(void)
{
	lab_clock_exit();
	lab_units_exit();
	lab_source_exit();
}
module_exit(lab_exit);

MODULE_LICENSE("GPL");
MODULE_DESCRIPTION("Emulated trace hardware, for QEMU guests only");
