/* SPDX-License-Identifier: GPL-2.0-only */
/* Put ahead of a driver, so that two of its calls into perf's core pass through core_hooks.c. */
#ifndef AUX_LAB_CORE_HOOKS_H
#define AUX_LAB_CORE_HOOKS_H

#include <linux/perf_event.h>

int lab_pmu_register(struct pmu *pmu, const char *name, int type);
void lab_aux_output_end(struct perf_output_handle *handle, unsigned long size);

#ifndef DEFINES_CORE_HOOKS
#define perf_pmu_register lab_pmu_register
#define perf_aux_output_end lab_aux_output_end
#endif

#endif
