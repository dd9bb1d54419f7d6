// SPDX-License-Identifier: GPL-2.0-only
/* A trace memory controller, as an ETR or an ETF. It circles in its buffer, and has no interrupt. */
#include <linux/io.h>
#include "arm.h"

enum {
	RSZ = 0x04, STS = 0x0c, RRD = 0x10, RRP = 0x14, RWP = 0x18, CTL = 0x20,
	AXICTL = 0x110, DBALO = 0x118, FFCR = 0x304, AUTHSTATUS = 0xfb8, DEVID = 0xfc8,
};
#define STS_FULL BIT(0)
#define STS_READY BIT(2)
#define AXICTL_SCATTER BIT(7)
#define FFCR_FLUSH BIT(6)
#define FFCR_STOP_ON_FLUSH BIT(12)
#define REG(name) registers[(name) / 4]

static bool scatter;
module_param(scatter, bool, 0444);
MODULE_PARM_DESC(scatter, "Whether the ETR can follow a table of pages");

static u32 registers[SZ_4K / 4];
static u8 etf_memory[SZ_64K];
static bool capturing;
/* How far into the buffer the next frame goes. */
static u32 offset;
static DEFINE_RAW_SPINLOCK(lock);

static bool is_etf(void)
{
	return !strcmp(lab_sink, "etf");
}

static u32 size(void)
{
	return is_etf() ? sizeof(etf_memory) : REG(RSZ) * 4;
}

/* What the pointer registers hold for a place in the buffer. The guest's RAM is below 4 GiB. */
static u32 address_of(u32 place)
{
	const u32 entries_before_link = SZ_4K / 4 - 1;
	u32 *table, page = place / SZ_4K;

	if (is_etf())
		return place;
	if (!(REG(AXICTL) & AXICTL_SCATTER))
		return REG(DBALO) + place;
	/* The last page of all has its entry where a link would be. */
	for (table = phys_to_virt(REG(DBALO)); page >= entries_before_link && (table[entries_before_link] & 3) == 3;
	     page -= entries_before_link)
		table = phys_to_virt(table[entries_before_link] >> 4 << 12);
	return (table[page] >> 4 << 12) + place % SZ_4K;
}

void lab_tmc_put(const u8 *frames, size_t len)
{
	const u8 *end = frames + len;

	guard(raw_spinlock)(&lock);
	atomic64_add(len, &lab_counters.written);
	for (; capturing && frames < end; frames += 16) {
		memcpy(is_etf() ? etf_memory + offset : phys_to_virt(REG(RWP)), frames, 16);
		offset = (offset + 16) % size();
		REG(RWP) = address_of(offset);
		if (!offset)
			REG(STS) |= STS_FULL;
		if (REG(STS) & STS_FULL)
			REG(RRP) = REG(RWP);
	}
}

static u32 read_etf_word(void)
{
	u32 word;

	if (REG(RRP) == REG(RWP) && !(REG(STS) & STS_FULL))
		return U32_MAX;
	memcpy(&word, etf_memory + REG(RRP) % size(), 4);
	REG(RRP) = (REG(RRP) + 4) % size();
	REG(STS) &= ~STS_FULL;
	return word;
}

u32 lab_tmc_read(u32 reg)
{
	const u32 width_64_bits = 3 << 8, no_scatter = BIT(24), etr = 1 << 6, etf = 2 << 6;

	guard(raw_spinlock_irqsave)(&lock);
	switch (reg) {
	case RSZ:
		return size() / 4;
	case STS:
		return REG(STS) | (capturing ? 0 : STS_READY);
	case RRD:
		return read_etf_word();
	case AUTHSTATUS:
		return 0xf;
	case DEVID:
		return width_64_bits | (is_etf() ? etf : etr) | (scatter ? 0 : no_scatter);
	}
	return REG(reg);
}

void lab_tmc_write(u32 reg, u32 value)
{
	guard(raw_spinlock_irqsave)(&lock);
	if (lab_write_claim(registers, reg, value))
		return;
	if (reg == CTL && value & 1 && !(REG(CTL) & 1)) {
		offset = REG(STS) = 0;
		REG(RRP) = REG(RWP) = address_of(0);
		capturing = true;
	}
	if ((reg == CTL && !(value & 1)) || (reg == FFCR && value & FFCR_FLUSH && value & FFCR_STOP_ON_FLUSH))
		capturing = false;
	REG(reg) = reg == FFCR ? value & ~FFCR_FLUSH : value;
}
