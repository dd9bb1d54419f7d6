// SPDX-License-Identifier: GPL-2.0-only
/* Loading and unloading. */
#include "arm.h"

static void lab_exit(void)
{
	lab_files_remove();
	lab_unregister_all();
	lab_clock_exit();
	lab_source_exit();
#ifdef CONFIG_ARM64
	lab_etr_exit();
#endif
}

static int __init lab_init(void)
{
	int error = lab_clock_init();

	if (error)
		return error;
#ifdef CONFIG_X86
	error = lab_source_init() ?: lab_pt_init();
#else
	error = lab_source_init() ?: lab_etm_init() ?: lab_spe_init();
#endif
	if (error)
		lab_exit();
	return error;
}

module_init(lab_init);
module_exit(lab_exit);
MODULE_DESCRIPTION("Simulated trace PMUs for testing AUX recorders");
MODULE_LICENSE("GPL");
