// SPDX-License-Identifier: GPL-2.0-only
/* A TRBE in fill mode: it writes up to its limit, even in mid-packet, then stops and interrupts. */
#include "arm.h"

static unsigned int no_trbe;
module_param(no_trbe, uint, 0444);
MODULE_PARM_DESC(no_trbe, "A mask of the CPUs whose TRBE the firmware keeps to itself");

u64 lab_trbe_id(void)
{
	const u64 aligned_to_64 = 6;

	return TRBIDR_EL1_F | aligned_to_64 | (no_trbe & BIT(smp_processor_id()) ? TRBIDR_EL1_P : 0);
}

enum lab_state lab_trbe_state(void)
{
	if (!(SYSREG(TRBLIMITR) & TRBLIMITR_EL1_E))
		return LAB_OFF;
	return SYSREG(TRBSR) & TRBSR_EL1_S ? LAB_INTERRUPTING : LAB_RUNNING;
}

size_t lab_trbe_put(const u8 *bytes, size_t len)
{
	u8 *at = (u8 *)SYSREG(TRBPTR), *limit = (u8 *)(SYSREG(TRBLIMITR) & ~(SZ_4K - 1ULL));

	if (lab_trbe_state() != LAB_RUNNING)
		return 0;
	len = min_t(size_t, len, limit - at);
	memcpy(at, bytes, len);
	atomic64_add(len, &lab_counters.written);
	SYSREG(TRBPTR) += len;
	if (at + len == limit) {
		SYSREG(TRBPTR) = SYSREG(TRBBASER);
		SYSREG(TRBSR) = BUFFER_FULL | TRBSR_EL1_WRAP | TRBSR_EL1_IRQ;
		lab_set_interrupt("/trbe", true);
	}
	return len;
}
