// SPDX-License-Identifier: GPL-2.0-only
/* The Arm board's system registers, memory-mapped registers and interrupts. */
#include <linux/interrupt.h>
#include <linux/of_irq.h>
#include "arm.h"
#include "arm_bus.h"

/* As in board.dts. The funnel follows the TMC. */
#define TMC_ADDRESS 0x0b000000
#define DEVICE_BYTES SZ_4K

char *lab_sink = "both";
module_param_named(sink, lab_sink, charp, 0444);
MODULE_PARM_DESC(sink, "trbe, etr, etf, both (a TRBE and an ETR), none, or off for no cs_etm");

static unsigned int errata;
module_param(errata, uint, 0444);
MODULE_PARM_DESC(errata, "TRBE's errata to admit to: 1 overwrite in fill mode, 2 write out of range");

unsigned int lab_first_trace_id = 0x10, lab_trace_ids = 0x6f;
module_param_named(first_trace_id, lab_first_trace_id, uint, 0444);
MODULE_PARM_DESC(first_trace_id, "The trace id that the kernel prefers for CPU 0");
EXPORT_SYMBOL_GPL(lab_first_trace_id);
module_param_named(trace_ids, lab_trace_ids, uint, 0444);
MODULE_PARM_DESC(trace_ids, "How many trace ids the kernel has for a sink");
EXPORT_SYMBOL_GPL(lab_trace_ids);

bool lab_default_sink = true;
module_param_named(default_sink, lab_default_sink, bool, 0444);
MODULE_PARM_DESC(default_sink, "Whether the kernel chooses a sink by itself, as it has since 5.9");
EXPORT_SYMBOL_GPL(lab_default_sink);

const struct lab_unit *const lab_units[] = { &lab_tracer, &lab_spe, NULL };

static struct interrupt {
	const char *device;
	int irq;
	struct cpumask cpus;
} interrupts[] = { { "/trbe" }, { "/spe0" }, { "/spe1" } };

/* TRFCR has CRn 1, and the registers of TRBE and SPE have CRn 9. */
static u64 sysregs[LAB_CPUS][2][16][8];
static u32 funnel[DEVICE_BYTES / 4];
/* Its addresses stand for the two devices' registers. */
static u8 window[2 * DEVICE_BYTES];

u64 *lab_sysreg(u32 reg)
{
	return &sysregs[raw_smp_processor_id()][sys_reg_CRn(reg) == 9][sys_reg_CRm(reg)][sys_reg_Op2(reg)];
}

static bool is_tracers(u32 reg)
{
	return sys_reg_Op0(reg) == 2 && sys_reg_Op1(reg) == 1;
}

static u32 tracer_offset(u32 reg)
{
	return sys_reg_CRn(reg) << 9 | sys_reg_Op2(reg) << 6 | sys_reg_CRm(reg) << 2;
}

u64 lab_read_sysreg(u32 reg)
{
	switch (reg) {
	case SYS_ID_AA64DFR0_EL1:
		/* A trace buffer, trace filtering, SPE 1.2, and a tracer with system registers. */
		return 1ULL << 44 | 1ULL << 40 | 3ULL << 32 | 1 << 4;
	case SYS_MIDR_EL1:
		return read_cpuid_id();
	case SYS_TRBIDR_EL1:
		return lab_trbe_id();
	case SYS_PMBIDR_EL1:
		return BIT(5) | 4;	/* Aligned to 16 bytes */
	case SYS_PMSIDR_EL1:
		return lab_spe_id();
	}
	return is_tracers(reg) ? lab_tracer_read(tracer_offset(reg)) : *lab_sysreg(reg);
}
EXPORT_SYMBOL_GPL(lab_read_sysreg);

void lab_write_sysreg(u32 reg, u64 value)
{
	const u64 user_and_kernel = 3;

	if (is_tracers(reg))
		return lab_tracer_write(tracer_offset(reg), value);
	switch (reg) {
	case SYS_TRFCR_EL1:
		if (!(value & user_and_kernel))
			lab_source_last_block(&lab_tracer);
		break;
	case SYS_PMSCR_EL1:
		if (!(value & user_and_kernel))
			lab_source_last_block(&lab_spe);
		break;
	case SYS_TRBLIMITR_EL1:
		if (value & ~SYSREG(TRBLIMITR) & TRBLIMITR_EL1_E)
			lab_tracer_synchronise();
		break;
	case SYS_TRBSR_EL1:
		lab_set_interrupt("/trbe", value & TRBSR_EL1_IRQ);
		break;
	case SYS_PMBSR_EL1:
		lab_set_interrupt(lab_spe_device(raw_smp_processor_id()), value & PMBSR_EL1_S);
	}
	*lab_sysreg(reg) = value;
}
EXPORT_SYMBOL_GPL(lab_write_sysreg);

void __iomem *lab_map_mmio(phys_addr_t start)
{
	return (void __iomem *)&window[start - TMC_ADDRESS];
}
EXPORT_SYMBOL_GPL(lab_map_mmio);

u32 lab_read_mmio(const volatile void __iomem *address)
{
	size_t offset = (const u8 *)address - window;

	return offset < DEVICE_BYTES ? lab_tmc_read(offset) : funnel[offset % DEVICE_BYTES / 4];
}
EXPORT_SYMBOL_GPL(lab_read_mmio);

void lab_write_mmio(volatile void __iomem *address, u32 value)
{
	size_t offset = (const u8 *)address - window;

	if (offset < DEVICE_BYTES)
		lab_tmc_write(offset, value);
	else if (!lab_write_claim(funnel, offset % DEVICE_BYTES, value))
		funnel[offset % DEVICE_BYTES / 4] = value;
}
EXPORT_SYMBOL_GPL(lab_write_mmio);

bool lab_funnel_admits_this_cpu(void)
{
	return READ_ONCE(funnel[0]) & BIT(smp_processor_id());
}

bool lab_has_erratum(unsigned int capability)
{
	return (errata & 1 && capability == ARM64_WORKAROUND_TRBE_OVERWRITE_FILL_MODE) ||
	       (errata & 2 && capability == ARM64_WORKAROUND_TRBE_WRITE_OUT_OF_RANGE);
}
EXPORT_SYMBOL_GPL(lab_has_erratum);

const struct cpumask *lab_cpus_of_irq(int irq)
{
	struct interrupt *line = interrupts;

	while (line->irq != irq)
		line++;
	return &line->cpus;
}
EXPORT_SYMBOL_GPL(lab_cpus_of_irq);

void lab_set_interrupt(const char *device, bool pending)
{
	struct interrupt *line = interrupts;

	while (strcmp(line->device, device))
		line++;
	atomic64_add(pending, &lab_counters.interrupts);
	irq_set_irqchip_state(line->irq, IRQCHIP_STATE_PENDING, pending);
}

int __init lab_units_init(void)
{
	struct interrupt *line;
	int cpu;

	for (line = interrupts; line < interrupts + ARRAY_SIZE(interrupts); line++) {
		struct device_node *node = of_find_node_by_path(line->device);

		line->irq = of_irq_get(node, 0);
		of_node_put(node);
		if (line->irq <= 0)
			return -ENODEV;
		for_each_possible_cpu(cpu)
			if (line == interrupts || !strcmp(line->device, lab_spe_device(cpu)))
				cpumask_set_cpu(cpu, &line->cpus);
	}
	return 0;
}

void lab_units_exit(void)
{
}
