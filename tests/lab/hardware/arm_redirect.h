/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * Put ahead of each Arm driver, so that its registers are the lab's. The headers that other
 * code shares come first, and so keep the real ones.
 */
#include <linux/acpi.h>
#include <linux/amba/bus.h>
#include <linux/coresight-pmu.h>
#include <linux/dma-mapping.h>
#include <linux/interrupt.h>
#include <linux/io.h>
#include <linux/irq.h>
#include <linux/kvm_host.h>
#include <linux/perf/arm_pmu.h>
#include <linux/platform_device.h>
#include "arm_bus.h"
#include "core_hooks.h"

#undef read_sysreg
#undef read_sysreg_s
#undef write_sysreg_s
#undef read_cpuid
#define read_sysreg(name) lab_read_sysreg(LAB_SYS_##name)
#define LAB_SYS_id_aa64dfr0_el1 SYS_ID_AA64DFR0_EL1
#define read_sysreg_s(reg) lab_read_sysreg(reg)
#define write_sysreg_s(value, reg) lab_write_sysreg(reg, value)
#define read_cpuid(name) lab_read_sysreg(SYS_##name)
#define this_cpu_has_cap lab_has_erratum

#undef readl
#undef readl_relaxed
#undef writel
#undef writel_relaxed
#define readl(address) lab_read_mmio(address)
#define readl_relaxed readl
#define writel(value, address) lab_write_mmio(address, value)
#define writel_relaxed writel
#define devm_ioremap_resource(device, resource) lab_map_mmio((resource)->start)

/* Firmware would say which CPUs each SPE serves, in a tree that could not then change. */
#define irq_get_percpu_devid_partition(irq, cpus) (cpumask_copy(cpus, lab_cpus_of_irq(irq)), 0)
#define platform_get_irq_affinity(device, index, cpus) ({	\
	int irq_ = platform_get_irq(device, index);		\
	*(cpus) = lab_cpus_of_irq(irq_);			\
	irq_;							\
})

/* Two faults that take more CPUs, or an older kernel, than the lab has. */
#include <linux/coresight.h>
#include "linux/drivers/hwtracing/coresight/coresight-trace-id.h"
#undef CORESIGHT_LEGACY_CPU_TRACE_ID
#undef CORESIGHT_TRACE_ID_RES_TOP
#define CORESIGHT_LEGACY_CPU_TRACE_ID(cpu) (lab_first_trace_id + 2 * (cpu))
#define CORESIGHT_TRACE_ID_RES_TOP (1 + lab_trace_ids)

#ifdef CHOOSES_SINK
#include "linux/drivers/hwtracing/coresight/coresight-priv.h"
#define coresight_find_default_sink(source) (lab_default_sink ? coresight_find_default_sink(source) : NULL)
#endif

#ifdef DEFINES_PR_FMT
#undef pr_fmt
#endif
