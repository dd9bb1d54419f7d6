/* SPDX-License-Identifier: GPL-2.0-only */
/* What the Arm drivers reach the lab's hardware through. */
#ifndef AUX_LAB_ARM_BUS_H
#define AUX_LAB_ARM_BUS_H

u64 lab_read_sysreg(u32 reg);
void lab_write_sysreg(u32 reg, u64 value);
void __iomem *lab_map_mmio(phys_addr_t start);
u32 lab_read_mmio(const volatile void __iomem *address);
void lab_write_mmio(volatile void __iomem *address, u32 value);
bool lab_has_erratum(unsigned int capability);
const struct cpumask *lab_cpus_of_irq(int irq);

extern unsigned int lab_first_trace_id, lab_trace_ids;
extern bool lab_default_sink;

#endif
